"""--span, --attach and `tracebus probes`, on programs that know nothing of tracebus."""
import collections
import os
import re
import shutil
import signal
from pathlib import Path

from compiled import compiled
from harness import BUILD, PATIENCE, TRACEBUS, WRITERD, BusTest, parse_json, program, wait_for
from probing import PROBED, ProbeTest, exits, outline, plain, throwing

ORDER = 'order=shop:order__start..order__done'


def children_of(pid):
    return [int(word) for word in Path(f'/proc/{pid}/task/{pid}/children').read_text().split()]


class SpanTest(ProbeTest):
    def probe(self, spans, *command, flags=(), **options):
        """Returns the events, having checked that the program prints what it does alone."""
        shutil.rmtree(self.dir, ignore_errors=True)
        done = self.record(*command, flags=[*flags, *self.span_flags(spans)],
                           **options)
        self.said = done.stderr
        self.assertEqual(done.stdout, self.execute(*command, **options).stdout)
        return self.events('--name', '-tracebus.*')

    def refusal(self, span, *command, status=2):
        done = self.record(*command, flags=['--span', span], status=status)
        self.assertEqual(done.stdout, '')
        self.assertFalse(self.dir.exists())
        return done.stderr

    def counts(self):
        stats = parse_json(self.tracebus('stats', '--format', 'json', self.dir).stdout)
        return {row['name']: (row['count'], row['incomplete']) for row in stats['spans']}

    def duration(self, events, name):
        begin, end = [event['ts'] for event in events if event['name'] == name]
        return end - begin


class Functions(SpanTest):
    def test_calls_nest_and_have_their_arguments_and_results(self):
        events = self.probe(['request=handle,id=arg0,text=arg1:str,ret', 'nap', 'descend'],
                            plain(), 'calls')
        self.assertEqual(outline(events), 'request{} request{} request{} nap{} '
                                          'descend{descend{descend{}}}')
        self.assertEqual([event['fields'] for event in events[:4]],
                         [{'id': -1, 'text': 'first'}, {'ret': -2},
                          {'id': 0, 'text': None}, {'ret': 0}])
        self.assertRegex(events[4]['fields']['text'], '^x{512}[^x]*$')
        self.assertGreaterEqual(self.duration(events, 'nap'), 20e6)
        self.assertEqual({event['process_name'] for event in events}, {'plain'})

    def test_stripped_static_and_fixed_programs(self):
        for flags in ('-rdynamic', '-s'), ('-no-pie', '-fcf-protection'), ('-static',):
            with self.subTest(flags=flags):
                events = self.probe(['handle', 'nap'], plain(*flags), 'calls')
                self.assertEqual(outline(events), 'handle{} handle{} handle{} nap{}')
                self.assertGreaterEqual(self.duration(events, 'nap'), 20e6)

    def test_a_library_s_function(self):
        events = self.probe(['nap', 'usleep,us=arg0:uint'], plain(), 'calls')
        self.assertEqual(outline(events), 'nap{usleep{}}')
        self.assertEqual(events[1]['fields'], {'us': 20002})

    def test_a_program_behind_a_wrapper_is_probed_from_its_first_call(self):
        script = self.tmp / 'start'
        script.write_text(f'#!/bin/sh\nexec {plain()} calls\n')
        script.chmod(0o755)
        for command in ['env', 'A=1', plain(), 'calls'], ['sh', '-c', f'{plain()} calls'], [script]:
            self.assertEqual(outline(self.probe(['handle'], *command)).split(), 3 * ['handle{}'])

    def test_a_plugin_is_found_when_it_is_loaded(self):
        self.env['PLUGIN'] = str(compiled('gcc', PROBED / 'plugin.c', None, '-shared', '-fPIC'))
        said = self.record(plain(), 'plugin', flags=['--span', 'plugged']).stderr
        self.assertIn(f'add --span-in {self.env["PLUGIN"]}', said)
        self.assertEqual(outline(self.events()), 'plugged{}')

    def test_siblings_that_exit_take_no_probe_with_them(self):
        events = self.probe(['handle,id=arg0'], plain(), 'siblings')
        calls = collections.Counter(e['fields']['id'] for e in events if e['kind'] == 'begin')
        self.assertEqual(calls, {child: 200 * child for child in range(1, 9)})

    def test_they_mix_with_the_program_s_own_events(self):
        events = self.probe(['main'], BUILD / 'examples' / 'hello')
        self.assertEqual(outline(events), 'main{greet{} greet{}}')
        self.assertEqual(len({(event['process'], event['tid']) for event in events}), 1)


class Unwinding(SpanTest):
    def test_longjmp_and_exit_leave_incomplete_spans(self):
        for flags in (), ('-static',):
            events = self.probe(['recover', 'fail'], plain(*flags), 'jumps')
            self.assertEqual(outline(events), 'recover{fail{}} recover{fail{!}} recover{fail{!}} '
                                              'recover{fail{}} recover{fail{')
            self.assertEqual(self.counts(), {'recover': (4, 1), 'fail': (2, 3)})

    def test_exceptions_pass_and_tail_calls_are_followed(self):
        for compiler in 'g++', 'clang++':
            with self.subTest(compiler=compiler):
                events = self.probe(['pay', 'forward', 'nap', 'flush'], throwing(compiler=compiler),
                                    'throw')
                self.assertEqual(outline(events), 'pay{} pay{!} pay{} forward{} forward{!} '
                                                  'forward{} nap{} flush{}')
                self.assertGreaterEqual(self.duration(events, 'nap'), 20e6)

    def test_coroutines_return_to_their_own_callers(self):
        self.assertEqual(outline(self.probe(['yield'], throwing(), 'fibers')), 'yield{!} yield{}')

    def test_stacks_that_are_switched_by_hand(self):
        self.assertEqual(outline(self.probe(['suspend'], exits(), 'fibers')),
                         'suspend{!} suspend{}')

    def test_a_late_plugin_throws_through_a_c_program(self):
        self.env['PLUGIN'] = str(compiled('g++', PROBED / 'thrower.cc', None, '-shared', '-fPIC'))
        self.assertEqual(outline(self.probe(['relay'], exits(), 'plugin')),
                         'relay{} relay{!} relay{}')

    def test_tail_calls_are_whole_or_flagged(self):
        events = self.probe(['dispatch', 'delegate', 'dispatch_too', 'release'], exits(), 'tails')
        self.assertEqual(outline(events),
                         'dispatch{} delegate{} dispatch_too{} dispatch_too{!} release{}')
        for name in 'dispatch', 'delegate':
            self.assertGreaterEqual(self.duration(events, name), 20e6)
        self.assertEqual(re.findall(r'(\w+) (?:can end|ends) in a jump', self.said),
                         ['dispatch_too', 'release'])

    def test_ends_are_seen_at_branches_but_not_in_loops(self):
        events = self.probe(['choose', 'inner', 'count_down'], exits(), 'branches', 'show')
        self.assertEqual(outline(events), 'choose{} choose{} choose{inner{}} '
                                          'choose{inner{} inner{}} count_down{}')

    def test_a_result_is_read_only_once_it_is_set(self):
        events = self.probe(['choose,ret'], exits(), 'branches')
        self.assertEqual([e['fields'] for e in events if e['kind'] == 'end'], 4 * [{'ret': 7}])

    def test_a_jump_to_anywhere_from_anywhere_is_refused(self):
        self.assertRegex(self.refusal('dispatch', throwing(), 'throw'), 'a jump.*its caller')

    def test_go_is_refused(self):
        self.require('go')
        self.execute('go', 'build', '-o', self.tmp / 'moving', PROBED / 'moving.go',
                     env={'CGO_ENABLED': '0', 'GOPROXY': 'off'})
        self.assertIn('Go moves its stacks', self.refusal('main.descend', self.tmp / 'moving'))


class Names(SpanTest):
    def test_cxx_names_as_people_write_them(self):
        spans = {'shop::Till::ring': 2, 'Till::ring(int)': 1, ' ring ( const std::string& ) ': 1,
                 'receipt()': 1, 'Till::operator==': 1, 'look_up': 2, 'look_up<int, long>': 1,
                 '_ZN4shop4Door4openEv': 1, 'shop::count': 2,
                 'bool count(const std::vector<Till *> &tills, size_t most)': 1}
        self.probe(spans, throwing(), 'names')
        self.assertEqual(self.counts(), {name.strip(): (count, 0) for name, count in spans.items()})

    def test_a_slip_gets_the_nearest_names(self):
        self.assertIn('the nearest: handle', self.refusal('hanlde', plain()))
        self.assertIn('nearest: shop::Till::ring(', self.refusal('Till::ring(bool)', throwing()))
        self.assertIn('the nearest: shop:order__done',
                      self.refusal('shop:order__start..order_done', plain()))

    def test_what_cannot_be_probed_gets_its_reason(self):
        for span, reason in [('strlen', 'several versions'), ('shop:order__start', 'two USDT'),
                             ('handle,arg6', 'arg0 to arg5'), ('handle,arg0:text', 'str, int'),
                             ('=handle', 'a name'), ('', 'name a function')]:
            self.assertIn(reason, self.refusal(span, plain()))
        self.assertIn('no argument 5', self.refusal(ORDER + ',arg5', plain(), status=1))

    def test_a_missing_privilege_gets_the_remedy(self):
        self.tmp.chmod(0o777)
        tracebus, _, target = (shutil.copy(path, self.tmp) for path in (TRACEBUS, WRITERD, plain()))
        for rest in ['--span', 'handle', target], ['--attach', os.getpid()]:
            done = self.execute('setpriv', '--reuid=61001', '--regid=61001', '--clear-groups',
                                tracebus, 'record', '-o', self.dir, *rest, status=1)
            self.assertIn('sudo', done.stderr)


class Usdt(SpanTest):
    def test_arguments_semaphores_and_spans_that_never_end_or_overlap(self):
        events = self.probe([ORDER, 'visit=shop:visit-start..shop:visit-done'], plain(), 'orders')
        self.assertGreater(events[0]['fields'].pop('arg0'), 0)
        self.assertEqual([event['fields'] for event in events[:2]],
                         [{'arg1': 1, 'arg2': 7, 'arg3': 2.5, 'arg4': 1}, {'end0': -1}])
        self.assertRegex(outline(events), r'^order\{\} order\{!\} order\{\} visit\{order\{')
        self.assertEqual(self.counts(), {'order': (3, 1), 'visit': (1, 0)})

    def test_chosen_arguments_get_names_and_types(self):
        events = self.probe([ORDER + ', item = arg0 : str, owed=end0'], plain(), 'orders')
        self.assertEqual([event['fields'] for event in events[:2]], [{'item': 'tea'}, {'owed': -1}])


class Attach(SpanTest):
    def serve(self, *prefix, mode='serve'):
        server = self.spawn(*prefix, plain(), mode)
        self.assertEqual(self.ask(server, 0), '0 0')
        return server

    def ask(self, server, number):
        """Returns whether it has a breakpoint, and its semaphore."""
        print(number, file=server.stdin, flush=True)
        return server.stdout.readline().strip()

    def handlers(self):
        return sorted((event['fields']['id'], event['fields']['by'])
                      for event in self.events('--name', 'handle') if event['kind'] == 'begin')

    def check_attach(self, server):
        stranger = self.serve()
        recording = self.attach(server.pid, '--span', 'handle,id=arg0,by=arg1:str', '--span', ORDER)
        self.assertEqual((self.ask(server, 1), self.ask(stranger, 2)), ('1 1', '0 0'))
        self.detach(recording)
        self.assertEqual(self.ask(server, 3), '0 0')
        self.assertEqual(self.handlers(), [(1, by) for by in 'child main old old thread'.split()])
        self.assertEqual(self.counts(), {'handle': (5, 0), 'order': (1, 0)})

    def test_old_and_new_threads_and_children_and_nobody_else(self):
        self.check_attach(self.serve())

    def test_in_a_container_whose_program_has_no_path_outside(self):
        self.check_attach(self.serve(
            'unshare', '--pid', '--kill-child', '--mount-proc', 'sh', '-c',
            f'mount -t tmpfs none {self.tmp} && cp "$0" {self.tmp} && exec {self.tmp}/plain "$1"'))

    def test_a_process_whose_main_thread_has_ended(self):
        server = self.serve(mode='serve without main')
        wait_for(lambda: not Path(f'/proc/{server.pid}/maps').read_text(), 'the main thread to end')
        self.check_attach(server)

    def test_a_program_that_has_no_path_is_kept_for_its_names(self):
        server = self.serve('sh', '-c', f'cp "$0" {self.tmp} && exec {self.tmp}/plain "$1"')
        (self.tmp / 'plain').unlink()
        recording = self.attach(server.pid)
        self.ask(server, -30_000_000)
        folder = re.search(r'copied to (\S+)', self.detach(recording))[1]
        self.assertEqual([path.read_bytes() for path in Path(folder).iterdir()],
                         [plain().read_bytes()])
        self.assertRegex(self.tracebus('dump', '--kernel', self.dir).stdout, r'\bhandle\b')

    def test_it_ends_after_a_time_or_with_the_process(self):
        server = self.serve()
        self.tracebus('record', '-o', self.dir, '--attach', server.pid, '--for', '50ms')
        recording = self.attach(server.pid)
        server.stdin.close()
        self.assertEqual(recording.wait(PATIENCE), 0)

    def test_without_spans_it_gives_stacks(self):
        server = self.serve()
        recording = self.attach(server.pid)
        self.ask(server, -30_000_000)
        self.detach(recording)
        stacks = self.tracebus('dump', '--kernel', self.dir).stdout
        self.assertRegex(stacks, r'kernel\.sample(.*\n){0,4}.*\bhandle\b')
        self.assertRegex(stacks, r'kernel\.wait(.*\n){0,4}.*\banswer_requests\b')

    def definitions(self):
        return set(re.findall(r'tracebus_\w+', self.execute(
            'unshare', '--mount', 'sh', '-c',
            'mount -t tracefs none /sys/kernel; cat /sys/kernel/uprobe_events',
        ).stdout))

    def test_the_program_is_as_it_was_after_sigkill(self):
        server = self.serve()
        recording = self.attach(server.pid, '--span', 'handle', '--span', ORDER)
        self.assertEqual(self.ask(server, 1), '1 1')
        writerd, = children_of(recording.pid)
        self.bus = re.search('--bus=([^\0]*)', Path(f'/proc/{writerd}/cmdline').read_text())[1]
        locks = self.execute('grep', '-rhs', 'OFDLCK', f'/proc/{writerd}/fdinfo',
                             status=None).stdout  # descriptors come and go meanwhile
        own = {f'tracebus_{int(byte):x}' for byte in re.findall(r'OFDLCK.* (\d+)\n', locks)}
        self.assertTrue(own & self.definitions())
        recording.send_signal(signal.SIGSTOP)
        os.kill(writerd, signal.SIGKILL)
        recording.kill()
        wait_for(lambda: self.ask(server, 2) == '0 0', 'the probes to go')
        wait_for(lambda: not list(Path(f'/proc/{writerd}').glob('task/*/fd/*')) and
                 self.probe(['handle'], plain(), 'calls') and not own & self.definitions(),
                 'the next run to delete the definitions')

    def test_a_flood_is_reported_and_its_drops_are_counted(self):
        server = self.serve()
        recording = self.attach(server.pid, '--no-causes', '--span', 'handle,arg1:str')
        writerd, = children_of(recording.pid)
        os.kill(writerd, signal.SIGSTOP)
        self.ask(server, -50_000)
        os.kill(writerd, signal.SIGCONT)
        self.assertRegex(self.detach(recording), r'handle fire about [\d,]+ times a second')
        events = self.events('--name', 'handle')
        hits = sum(e['kind'] != 'lost' and 'cut_short' not in e['fields'] for e in events)
        lost = self.verify()['lost']
        self.assertGreater(lost, 0)
        self.assertAlmostEqual(hits + lost, 2 * 50_005, delta=8)  # ends of lost begins are left out

    def test_mistakes(self):
        for flags, reason in [(['--attach', '1 2'], 'one process'),
                              (['--for', '1s', 'true'], 'needs --attach'),
                              (['--attach', '1', 'true'], 'no command')]:
            self.assertIn(reason, self.tracebus('record', '-o', self.dir, *flags, status=2).stderr)
        done = self.tracebus('record', '-o', self.dir, '--attach', 2**22 + 1, status=1)
        self.assertIn('no process', done.stderr)


class Daemon(SpanTest):
    def test_writerd_probes_the_processes_on_its_bus(self):
        daemon = self.start_writerd('--span', 'fflush')
        producer = self.spawn(program('specimens'), 'echo')

        def has_span():
            print('text', file=producer.stdin, flush=True)
            producer.stdout.readline()
            return 'fflush' in self.tracebus('dump', self.dir, status=None).stdout

        wait_for(has_span, 'a span')
        self.stop_writerd(daemon)
        self.assertEqual({e['pid'] for e in self.events('--name', 'fflush')}, {producer.pid})

    def test_a_flight_recorder_keeps_them_for_a_snapshot(self):
        daemon = self.start_writerd('--flight', '--span', 'fflush')
        producer = self.spawn(program('specimens'), 'echo')

        def has_span():
            print('text', file=producer.stdin, flush=True)
            producer.stdout.readline()
            self.tracebus('snapshot')
            return 'fflush' in self.tracebus('dump', self.dir, status=None).stdout

        wait_for(has_span, 'a span')
        self.stop_writerd(daemon)


class Listing(BusTest):
    def rows(self, *arguments):
        lines = self.tracebus('probes', *arguments).stdout.splitlines()
        return [(Path(path).name, kind, name) for path, kind, name in
                (line.split(None, 2) for line in lines)]

    def test_a_program_with_its_libraries_and_a_process(self):
        server = self.spawn(plain(), 'serve')
        print(0, file=server.stdin, flush=True)
        server.stdout.readline()
        for target in plain(), server.pid:
            self.assertEqual(self.rows('--name', 'order__*,handle,usleep', target), [
                ('plain', 'usdt', 'shop:order__done (arg0:i16)'),
                ('plain', 'usdt',
                 'shop:order__start (arg0:u64 arg1:i32 arg2:i32 arg3:f64 arg4:i32)'),
                ('plain', 'function', 'handle'), ('libc.so.6', 'function', 'usleep')])

    def test_cxx_names_are_readable(self):
        self.assertIn(('throwing', 'function', 'shop::Till::ring(int)'),
                      self.rows('--name', 'ring', throwing()))

    def test_a_slip_gets_the_nearest_names(self):
        said = self.tracebus('probes', '--name', 'hanlde', plain()).stderr
        self.assertIn('nearest: handle', said)

    def test_what_is_no_program_gets_a_cause(self):
        self.assertIn('not a script', self.tracebus('probes', __file__, status=1).stderr)
