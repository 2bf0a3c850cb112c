"""Stack events and generated code, from optimised programs without frame pointers."""
import csv
import re

from compiled import call_tree, compiled, line_of
from harness import BusTest, parse_json

HERE = ['inlined', 'innermost']


def functions(event):
    return [frame['function'] for frame in event['frames']]


def own_functions(event, source='stacks.c'):
    return [frame['function'] for frame in event['frames']
            if (frame['file'] or '').endswith(f'/{source}')]


class Walks:
    flags = ()

    def stacks(self, case):
        self.record(compiled(self.cc, 'stacks.c', 'libbus', '-fomit-frame-pointer', *self.flags),
                    case)
        return [event for event in self.events() if event['kind'] == 'stack']

    def check_whole(self, case, expected):
        event, = self.stacks(case)
        self.assertEqual(own_functions(event), [*expected, case, 'main'])
        self.assertEqual(functions(event)[-1], '_start')
        self.assertNotIn('cut', event)
        return event

    def test_through_libc_with_inlined_frames_and_lines(self):
        event = self.check_whole('through_libc', [*HERE, 'compare'])
        self.assertEqual(event['fields'], {'answer': 42, 'note': 'text'})
        self.assertEqual(
            [(frame['line'], frame.get('inlined', False)) for frame in event['frames'][:3]],
            [(line_of('stacks.c', name), name == 'inlined') for name in [*HERE, 'compare']])
        self.assertIn('qsort_r', functions(event))

    def test_huge_and_realigned_frames(self):
        self.check_whole('odd_frames', [*HERE, 'realigned'])

    def test_from_a_handler_on_its_own_stack(self):
        self.check_whole('in_handler', [*HERE, 'handler'])


class Clang(Walks, BusTest):
    cc, flags = 'clang', ('-no-pie', '-fno-pic')


class Gcc(Walks, BusTest):
    cc = 'gcc'

    def test_it_makes_no_system_call(self):
        self.check_whole('without_system_calls', [*HERE, 'compare', 'through_libc'])

    def test_a_static_program_needs_the_index_of_its_tables(self):
        self.flags = ('-static', '-Wl,--no-eh-frame-hdr')
        event, = self.stacks('through_libc')
        self.assertEqual((functions(event), event['cut']), (HERE, ['frames']))
        self.flags, self.dir = ('-static', '-Wl,--eh-frame-hdr'), self.tmp / 'indexed'
        self.check_whole('through_libc', [*HERE, 'compare'])

    def test_a_coroutine_s_stack_ends_with_it(self):
        self.flags = ('-fno-omit-frame-pointer',)
        event, = self.stacks('in_coroutine')
        self.assertEqual(own_functions(event), HERE)

    def test_a_stack_that_is_too_deep_is_marked_in_every_format(self):
        whole, cut = self.stacks('depths')
        self.assertEqual((functions(whole).count('recurse'), whole.get('cut')), (201, None))
        self.assertEqual((functions(cut), cut['cut']), (['recurse'] * 256, ['frames']))

        lines = self.tracebus('dump', '--name', 'deep', self.dir).stdout.splitlines()
        self.assertRegex(lines[0], r' at recurse \(stacks.c:\d+\) < recurse .* < _start$')
        self.assertTrue(lines[1].endswith(') < [stack cut]'))
        table = self.tracebus('dump', '--format', 'csv', '--name', 'deep', self.dir).stdout
        self.assertEqual([parse_json(row['frames']) for row in csv.DictReader(table.splitlines())],
                         [whole['frames'], cut['frames'] + [None]])
        folded = self.tracebus('export', '--format', 'folded', '-o', '-', self.dir).stdout
        self.assertEqual(folded.splitlines(),
                         [';'.join(['stacks', '[stack cut]', *functions(cut)]) + ' 1',
                          ';'.join(['stacks', *reversed(functions(whole))]) + ' 1'])

    def test_a_watchdog_gets_a_stuck_worker_s_stack(self):
        event, = self.stacks('watchdog')
        self.assertEqual(event['name'], 'stack.requested')
        self.assertNotEqual(event['tid'], event['pid'])
        self.assertEqual(own_functions(event), ['stuck', 'worker'])
        self.assertNotIn('cut', event)

    def test_generated_code_has_the_name_of_its_moment(self):
        def plain(name):
            return re.sub('0x[0-9a-f]+', 'address', name)

        stacks = self.stacks('generated')
        names = ['address', 'first', 'second "name"', 'second "name"', 'address']
        self.assertEqual([[plain(name) for name in functions(event)[:6]] for event in stacks],
                         [[*HERE, name, 'run_generated', 'generated', 'main'] for name in names])
        self.assertEqual(plain(call_tree(self.events())), ' '.join(names))

    def test_with_spans_too_stacks_are_folded_on_request(self):
        self.stacks('generated')
        command = 'export', '--format', 'folded', '-o', '-', self.dir
        spans = self.tracebus(*command)
        self.assertNotIn('innermost', spans.stdout)
        self.assertIn('--stacks', spans.stderr)
        self.assertIn(';run_generated;second "name";innermost;inlined 2\n',
                      self.tracebus(*command, '--stacks').stdout)
        self.tracebus('export', '--stacks', '-o', self.tmp / 'a.json', self.dir, status=2)


class Plugins(BusTest):
    def stacks(self, package, *flags):
        plugins = [compiled('gcc', 'stack_plugin.c', package, '-shared', '-fPIC',
                            f'-DFRAME_SIZE={size}', *flags) for size in (1000, 3000)]
        self.record(compiled('gcc', 'calls.c', None), 'plugins', 2, *plugins)
        stacks = [event for event in self.events() if event['kind'] == 'stack']
        for event in stacks:
            self.assertEqual((own_functions(event, 'calls.c'), event.get('cut')),
                             (['plugins', 'main'], None))
        return [event['name'] for event in stacks]

    def test_a_plugin_is_not_walked_by_the_rules_of_the_one_before_it(self):
        self.assertEqual(self.stacks('libbus'), ['here'] * 4)

    def test_a_plugin_takes_its_signal_handler_with_it(self):
        names = self.stacks('static libbus', '-DREQUEST')
        self.assertEqual(names, ['here', 'stack.requested'] * 4)
