"""Names that mean something to the programs that read our exports, and tasks that cross."""
import re
from pathlib import Path

from composed import US, ComposedTest
from harness import parse_json, program
from test_export import ExportTest

FLAMEGRAPH = Path('/usr/share/perl5/Devel/NYTProf/flamegraph.pl')


class Names(ComposedTest, ExportTest):
    def test_babeltrace_reads_any_field_names_and_keeps_them_apart(self):
        self.require('babeltrace2')
        groups = [['_id', 'id'], ['id', '_id', '__id'], ['__id', '_id', 'id'], ['Bool', '_Bool'],
                  ['_Complex', 'Complex', 'Imaginary'], ['_int', 'int'], ['_u8', 'u8', 'kind'],
                  ['a.b', 'a_b', 'a_b_2', 'a-b'], ['_1', '1'], ['_', '__'], ['é', 'ü'],
                  ['struct', 'event', 'string', 'timestamp', 'v', 'x']]
        self.compose(f'{n + 1} 1 mark row ' + ' '.join(f'{name}={i}' for i,
                                                       name in enumerate(names))
                     for n, names in enumerate(groups))
        lines = self.execute('babeltrace2', self.export('out.ctf')).stdout.splitlines()
        read = [re.findall(r'(\w+) = (\d+)', line.rpartition('{')[2]) for line in lines]
        for names, fields in zip(groups, read, strict=True):
            self.assertEqual([int(value) for _, value in fields], [*range(len(names))])
            self.assertEqual(len(dict(fields)), len(names))
        self.assertEqual([[*dict(read[n])] for n in (0, 3, 11)],
                         [groups[0], ['Bool', '_Bool'], groups[11]])

    def test_flamegraph_draws_each_span_with_its_own_time(self):
        self.require('perl')
        if not FLAMEGRAPH.exists():
            self.skipTest('flamegraph.pl, from libdevel-nytprof-perl, is not installed')
        names = ['pass\u00a01', 'pass\u00a02.5', 'v\u20037.', '42', 'step\u30003']
        self.compose(f'{1000 * (n + 1)} 1 span {name} {1000 * n} {1000 * n + 10 * (n + 1)}'
                     for n, name in enumerate(names))
        graph = self.execute('perl', FLAMEGRAPH, self.export('out.folded')).stdout
        drawn = dict(re.findall(r'<title>(.*?) \(([\d,]+) samples', graph))
        self.assertEqual({name.replace('#', ''): time for name, time in drawn.items()},
                         {'all': '150,000', 'fabric': '150,000',
                          **{name: f'{10 * (n + 1)},000' for n, name in enumerate(names)}})

    def test_every_end_in_chrome_json_has_its_begins_name(self):
        """speedscope ignores any other."""
        self.record(program('exhibits'), 'gallery')
        stacks, ends = {}, 0
        events = parse_json(self.export('out.json').read_text())['traceEvents']
        for event in sorted((e for e in events if e['ph'] in 'BE'), key=lambda e: e['ts']):
            stack = stacks.setdefault((event['pid'], event.get('tid')), [])
            if event['ph'] == 'B':
                stack.append(event['name'])
            else:
                self.assertEqual(event['name'], stack.pop())
                ends += 1
        self.assertGreater(ends, 250)
        self.assertFalse(any(stacks.values()))

    def test_many_distinct_names_are_all_folded_under_their_parent(self):
        self.record(program('script'), 'app', input='begin all\n' + ''.join(
            f'origin 9\nspan q{n % 3000}x 0 1\n' for n in range(9000)),
                    env={'TRACEBUS_CLOCK': 'monotonic'})
        lines = self.export('out.folded').read_text().splitlines()
        self.assertCountEqual(lines[1:], [f'app;all;q{n}x 3' for n in range(3000)])


class Crossing(ComposedTest, ExportTest):
    def test_tasks_and_coroutines_are_slices_of_their_true_length(self):
        self.require_perfetto()
        self.compose('''
            10 1 begin first; 20 1 begin second; 30 1 leave first 10; 50 1 leave second
            100 1 task 7; 100 1 begin get; 110 1 task 8; 110 1 begin put; 120 1 task 0; 121 1 exit
            130 2 task 7; 135 2 begin parse; 140 2 end parse; 150 2 end get
            160 2 task 8; 170 2 end put''')
        for name in 'out.pftrace', 'out.json':
            slices = self.load(self.export(name)).slices.values()
            self.assertEqual(
                [(found.name, found.ts // US, found.dur // US, found.parent) for found in slices
                 if found.dur and 'tracebus.incomplete' not in found.args],
                [('first', 10, 20, ''), ('second', 20, 30, ''), ('get', 100, 50, ''),
                 ('put', 110, 60, ''), ('parse', 135, 5, 'get')])
        self.assertEqual(self.export('out.folded').read_text().splitlines(), [
            'fabric;first 10000', 'fabric;get 45000', 'fabric;get;parse 5000', 'fabric;put 60000',
            'fabric;second 30000'])
