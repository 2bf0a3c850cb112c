"""stats, spans, explain and report give the same on all cores as on one."""
import os
import random

from composed import COMPOSE, ComposedTest
from harness import BUILD, TRACEBUS, parse_json

SHARED_OUT = 1 << 20  # bytes; a smaller input is read on one core
THREADS = '1.1', '1.2', '1.3', '2.1'


def random_lines(*extra):
    """Nested and recursive spans, flows between threads, counters, marks and losses."""
    choose, stacks = random.Random(3), {thread: [] for thread in THREADS}
    for n in range(1, 20001):
        thread = choose.choice(THREADS)
        stack, at, key = stacks[thread], f'{10 * n} {thread}', f'key={choose.randrange(4)}'
        line = choose.choice([
            'begin', 'begin', 'end', 'end', f'mark m {key}', f'counter level {n % 97}',
            f'span gc {10 * n - choose.randrange(9)} {10 * n}', f'flow_begin call {n % 50} {key}',
            f'flow_end call {n % 50}', f'async_begin io {n % 9}', f'async_end io {n % 9}'])
        if line == 'begin':
            stack.append(choose.choice('abc'))
            line = f'begin {stack[-1]} {key}'
        elif line == 'end':
            line = f'end {stack.pop() if stack else "d"}'
        yield f'{at} {line}'
        if n % 3000 == 0:
            yield f'{10 * n + 5} {thread if n % 6000 else "1.0"} lost {10 * n + 1}'
    yield from extra


def served_requests(*extra):
    """On four threads at once, with many ties. A janitor holds up each 50th."""
    choose, lines = random.Random(4), []
    for n in range(6000):
        at, thread = 500 * n, THREADS[n % 4]
        end = at + 100 + choose.randrange(3) + 900 * (n % 50 == 7) + 300 * (n % 70 == 9)
        lines += [(at, f'{thread} begin request key={choose.randrange(4)}'),
                  (at + 1, f'{thread} begin query'), (end, f'{thread} end query'),
                  (end + 1, f'{thread} end request')]
        if n % 50 == 7:
            lines += [(at + 2, '3.1 in 3'), (at + 3, '3.1 begin tidy'),
                      (at + 5, f'{thread} out 0'), (at + 899, '3.1 end tidy'),
                      (at + 900, f'{thread} kernel.wakeup task 3 301 janitor'),
                      (at + 901, f'{thread} in 0'), (at + 902, '3.1 out 3')]
    return [f'{time} {rest}' for time, rest in sorted(lines)] + list(extra)


class AllCores(ComposedTest):
    def setUp(self):
        super().setUp()
        if len(os.sched_getaffinity(0)) < 2:
            self.skipTest('this CPU has one core')

    def compose(self, lines):
        super().compose(lines)
        self.assertGreater(self.segments()[0].stat().st_size, SHARED_OUT)

    def damage(self):
        with open(self.segments()[0], 'r+b') as segment:
            segment.seek(SHARED_OUT // 2)
            segment.write(b'damage')

    def check_same(self, *arguments, status=0, subcommand='stats'):
        command = TRACEBUS, subcommand, *arguments, self.dir
        alone = self.execute('taskset', '-c', min(os.sched_getaffinity(0)), *command, status=status)
        shared = self.execute(*command, status=status)
        self.assertEqual((shared.stdout, shared.stderr), (alone.stdout, alone.stderr))
        return shared.stdout

    def test_every_figure_and_grouping(self):
        self.compose(random_lines())
        stats = parse_json(self.check_same('--format', 'json'))
        self.assertEqual([len(stats[kind])
                          for kind in ('spans', 'async', 'flows', 'counters', 'marks')],
                         [5, 1, 1, 1, 1])
        self.assertEqual(stats['lost'], 42)
        for arguments in (['--format', 'json', '--by', 'key', '--from', '+50ms', '--to', '+90ms'],
                          ['--format', 'prometheus'], ['--by', 'thread', '--baseline', self.dir],
                          ['--name', 'a,call', '--histogram', '*'], ['--name', 'none']):
            self.check_same(*arguments)
        self.check_same('--strict', status=3)
        for kind, name in ('marks', 'm'), ('flows', 'call'), ('spans', 'b'):
            alone = parse_json(self.check_same('--format', 'json', '--name', name))
            self.assertEqual(alone[kind], [row for row in stats[kind] if row['name'] == name])

    def test_spans_that_move_between_threads(self):
        for moves in ('300000 1.1 begin job; 300100 1.2 leave job 300000',
                      '300000 1.1 task 5; 300000 1.1 begin job;'
                      '300100 1.2 task 5; 300100 1.2 end job'):
            self.compose(random_lines(moves))
            self.assertRegex(self.check_same('--format', 'csv'), r'\nspan,job,1,0,,100000,')

    def test_threads_that_exit_in_the_window_without_an_event_in_it(self):
        self.compose(random_lines(
            '300000 4.1 begin left; 300001 4.2 begin left; 300002 4.3 begin left; 301000 4.3 exit;'
            '320000 1.1 mark m; 400000 4.1 exit; 400001 4.2 exit; 500000 1.1 mark m'))
        for start in '+310ms', '+330ms':
            self.assertRegex(self.check_same('--format', 'csv', '--from', start),
                             r'\nspan,left,0,2,')

    def test_spans_that_cover_a_window_without_an_event_in_it(self):
        self.compose(random_lines(
            '300000 1.1 async_begin load 1; 300000 1.2 flow_begin trip 1; 300000 1.3 begin wait;'
            '400000 2.1 mark m; 500000 1.2 async_end load 1; 500000 1.1 flow_end trip 1;'
            '500000 1.3 end wait'))
        window = '--format', 'csv', '--from', '+350ms', '--to', '+450ms'
        for kind, name in ('async', 'load'), ('flow', 'trip'), ('span', 'wait'):
            self.assertIn(f'\n{kind},{name},0,1,', self.check_same(*window))
            self.assertIn(f'\n{kind},{name},0,1,', self.check_same(*window, '--name', f'm,{name}'))
        self.check_same('--from', '+350ms', '--to', '+351ms')
        self.check_same(*window, '--name', 'wait')

    def test_a_low_limit_on_open_files(self):
        self.dir.mkdir()
        for pid in range(1, 13):
            self.execute(COMPOSE, self.dir / f'{pid}.tbs', input=';'.join(
                f'{10 * n + 7 * pid} {pid}.1 {"end" if n % 2 else "begin"} a' for n in range(8000)))
        self.assertGreater(sum(path.stat().st_size for path in self.segments()), SHARED_OUT)
        rows = self.execute('prlimit', '--nofile=22', TRACEBUS, 'spans', '--format', 'csv',
                            self.dir).stdout.splitlines()
        self.assertEqual(len(rows), 1 + 12 * 4000)

    def test_tails_and_reports(self):
        def explain(*arguments, **options):
            return self.check_same('--name', 'request', '--format', 'json', *arguments,
                                   subcommand='explain', **options)
        self.compose(served_requests())
        tail, = parse_json(explain('--tail', '2%'))['tails']
        self.assertEqual((tail['count'], tail['causes'][0]['count']), (6000, 120))
        self.assertRegex(tail['causes'][0]['summary'], 'woken by .* in tidy')
        explain('--tail', '40%', '--by', 'key')
        explain('--worst', 30, '--where', 'key=1')
        self.check_same('-o', '-', subcommand='report')

        self.compose(served_requests('4000000 1.2 lost 3900000'))
        self.assertIn('"lost":7,', self.check_same('-o', '-', '--strict', subcommand='report',
                                                   status=3))
        self.damage()
        explain('--tail', '2%', status=3)

    def test_rows_of_spans(self):
        self.compose(random_lines())
        window = '--from', '+50ms', '--to', '+90ms'
        for arguments in (['--format', 'jsonl'], ['--name', 'none'], ['--min-duration', '1h'],
                          ['--format', 'csv', '--where', 'key=1', *window]):
            self.check_same(*arguments, subcommand='spans')
        self.check_same('--strict', subcommand='spans', status=3)
        self.damage()
        self.check_same(subcommand='spans', status=3)

    def test_rows_of_a_real_program(self):
        self.record(BUILD / 'benchmarks' / 'requests', 'scope', 160000,
                    flags=['--sched'], env={'TRACEBUS_ON_FULL': 'wait'})
        self.assertGreater(self.segments()[0].stat().st_size, SHARED_OUT)
        rows = self.check_same('--format', 'csv', subcommand='spans').splitlines()
        self.assertEqual(len(rows), 1 + 3 * 160000)

    def test_one_thread_is_shared_out_by_time(self):
        self.record(BUILD / 'tests' / 'programs' / 'recursing', 18,
                    env={'TRACEBUS_ON_FULL': 'wait'})
        self.assertGreater(self.segments()[0].stat().st_size, SHARED_OUT)
        stats = parse_json(self.check_same('--format', 'json'))
        main, walk, leaf = stats['spans']
        self.assertEqual((walk['count'], leaf['count'], stats['marks'][0]['count']),
                         (2**19 - 1, 2**18, 2**19 - 1))
        self.assertEqual(walk['total'], main['total'] - main['self'])
        self.check_same('--format', 'prometheus', '--from', '+5ms')
        self.check_same('--name', 'walk,main', '--baseline', self.dir)
        self.check_same('--name', 'walk', '--min-duration', '1ms', subcommand='spans')
        self.damage()
        self.check_same(status=3)

    def test_the_requests_of_one_thread_are_shared_out_by_time(self):
        self.record(BUILD / 'benchmarks' / 'requests', 'serial', 400000,
                    env={'TRACEBUS_ON_FULL': 'wait'})
        self.assertGreater(self.segments()[0].stat().st_size, 2 * SHARED_OUT)
        for name in 'request', 'query':
            tail, = parse_json(self.check_same('--name', name, '--tail', '1%', '--format', 'json',
                                               subcommand='explain'))['tails']
            self.assertEqual(tail['count'], 400000)
        self.check_same('--name', 'request', '--worst', 5, '--from', '+5ms', subcommand='explain')
        self.check_same('-o', '-', subcommand='report')
        self.damage()
        self.check_same('--name', 'request', '--tail', '1%', subcommand='explain', status=3)

    def test_damage_is_reported_once(self):
        self.compose(random_lines())
        self.damage()
        self.check_same(status=3)
