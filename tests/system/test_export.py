"""Exports, judged by the programs that read them: Perfetto's trace processor and babeltrace2."""
import os
import pty
import re
import resource
import signal
import subprocess
from collections import Counter, defaultdict, namedtuple

from compiled import compiled, line_of
from harness import PATIENCE, SOURCE, TRACEBUS, BusTest, parse_json, program, wait_for
from scripted import ScriptedTest
from tiers import may_watch_itself

EXHIBITS = program('exhibits')
TOOLS = SOURCE / 'tests' / 'tools'
UNSHARE = ['unshare', '--user', '--map-root-user']

Slice = namedtuple('Slice', 'name ts dur parent process thread args')

QUERIES = {
    'slices': '''select s.id, hex(s.name), s.ts, s.dur, ifnull(p.name, ''),
                        ifnull(process.name, ''), ifnull(thread.name, ''), s.arg_set_id
                 from slice s left join slice p on p.id = s.parent_id
                 left join thread_track tt on tt.id = s.track_id left join thread using (utid)
                 left join process_track pt on pt.id = s.track_id
                 left join process on process.upid = ifnull(thread.upid, pt.upid)
                 order by s.ts, s.id''',
    'args': '''select arg_set_id, hex(key), hex(display_value) from args
               where arg_set_id in (select arg_set_id from slice)''',
    'flows': 'select slice_out, slice_in from flow',
    'counters': '''select t.name, process.name, ts, value from counter
                   join process_counter_track t on t.id = track_id join process using (upid)
                   order by ts''',
    'processes': 'select name, pid from process where name is not null',
    'states': 'select tid, ts, dur, state from thread_state join thread using (utid) where tid',
    'priorities': 'select distinct priority from sched join thread using (utid) where tid',
    'cpus': 'select tid, ts, dur, cpu from sched join thread using (utid) where tid',
}


def unhex(text):
    return bytes.fromhex(text).decode()


def source_line(name):
    lines = (SOURCE / 'tests' / 'programs' / 'exhibits.c').read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if f'("{name}"' in line)


class Picture:
    """What the trace processor made of a file. Arguments lose their format's prefix."""

    def __init__(self, text):
        self.rows = defaultdict(list)
        for line in text.splitlines():
            table, *cells = line.split('\t')
            self.rows[table].append(cells)
        args = defaultdict(dict)
        for arg_set, key, value in self.rows['args']:
            name = re.sub(r'^(debug|args)\.', '', unhex(key))
            # In its own format, Perfetto turns the dots of a name into underscores.
            args[arg_set][re.sub(r'(?<=^tracebus)_|(?<=^tracebus_end)_', '.', name)] = unhex(value)
        self.slices = {id: Slice(unhex(name), int(ts), int(dur), *names, args[arg_set])
                       for id, name, ts, dur, *names, arg_set in self.rows['slices']}

    def all(self, name):
        return [found for found in self.slices.values() if found.name == name]

    def one(self, name):
        found, = self.all(name)
        return found


class ExportTest(BusTest):
    def export(self, name, *arguments, **options):
        self.tracebus('export', '-o', self.tmp / name, *arguments, self.dir, **options)
        return self.tmp / name

    def require_perfetto(self):
        self.require('node')
        if self.execute(TOOLS / 'perfetto-home', status=None).returncode:
            self.skipTest("conda-forge's Perfetto is not installed; run ./dev readers")

    def load(self, path):
        """Fails if Perfetto counts any import error."""
        queries = [f"select '{table}', * from ({query})" for table, query in QUERIES.items()]
        return Picture(self.execute(TOOLS / 'perfetto-sql', path, *queries).stdout)

    def record_gallery(self):
        self.record(EXHIBITS, 'gallery')

    def record_loss(self):
        """Returns how many events were lost, in the middle of the span `flood`."""
        flood = self.spawn(EXHIBITS, 'flood', env={'TRACEBUS_RING_SIZE': '64K'})
        self.assertEqual(flood.stdout.readline(), 'full\n')
        self.drain_once()
        flood.communicate('\n', PATIENCE)
        self.drain_once()
        lost = self.verify()['lost']
        self.assertGreater(lost, 0)
        return lost

    def window(self):
        """The edges of the gallery's window, and the options that select it."""
        start, end = (event['ts'] for event in self.events('--name', 'window.*'))
        return start, end, ['--from', start, '--to', end]


class ViewerChecks:
    """Both timeline formats must give the same picture."""

    def setUp(self):
        super().setUp()
        self.require_perfetto()

    def test_gallery(self):
        self.record_gallery()
        self.lost = self.record_loss()
        self.emitted = self.events()
        self.picture = self.load(self.export(self.file))
        for check in (name for name in dir(self) if name.startswith('check_')):
            with self.subTest(check):
                getattr(self, check)()

    def check_every_span_and_instant_is_there_at_its_time(self):
        expected, open_spans = Counter(), defaultdict(list)
        for event in self.emitted:
            kind, name, ts = event['kind'], event.get('name', 'tracebus.lost'), event['ts']
            key = event['process'], name, event.get('id')
            if name in ('headless', 'endless') or name.startswith('odd') or kind == 'counter':
                continue
            if kind.endswith('begin') and kind != 'flow_begin':
                open_spans[key].append(ts)
            elif kind.endswith('end') and kind != 'flow_end':
                start = open_spans[key].pop()
                expected[name, start, ts - start] += 1
            elif kind == 'lost':
                expected[name, ts, 0] += 1
                expected['events lost', event['start'], ts - event['start']] += 1
            else:
                expected[name, event.get('start', ts), event.get('dur', 0)] += 1
        shown = Counter(found[:3] for found in self.picture.slices.values())
        self.assertEqual(expected - shown, Counter())
        self.assertEqual(sorted(name[:3] for name, _, _ in (shown - expected).elements()),
                         ['end', 'hea', 'odd'])

    def check_fields_keep_their_values(self):
        fields = {'least': str(-2**63), 'most': str(2**64 - 1), 'ratio': '0.25', 'flag': 'true',
                  'address': '0xbeef', 'text': 'a "é"\\\n', 'bytes': '00ff'}
        self.assertEqual({name: self.picture.one('fields').args[name] for name in fields}, fields)
        self.assertRegex(self.picture.one('long').args['text'], '^x{4000,4096}…$')
        both = self.picture.one('both').args
        self.assertEqual((both['size'], both['tracebus.end.size'], both['status']), ('1', '2', '3'))

    def check_source_locations(self):
        for name in 'long', 'host', 'past.child':
            self.assertRegex(self.place(self.picture.one(name).args),
                             rf'exhibits\.c:{source_line(name)}$')

    def check_counters(self):
        shown = [(name.removesuffix(' value'), process, int(ts), float(value))
                 for name, process, ts, value in self.picture.rows['counters']]
        self.assertCountEqual(shown, [(event['name'], 'gallery', event['ts'], float(event['value']))
                                      for event in self.emitted if event['kind'] == 'counter'])
        self.assertEqual(len(shown), 5)

    def check_deep_spans_nest(self):
        deep = sorted(self.picture.all('deep'), key=lambda found: int(found.args['level']))
        self.assertEqual([found.parent for found in deep],
                         ['deep' if level % 250 else '' for level in range(600)])
        self.assertEqual([found.dur for found in deep],
                         sorted((found.dur for found in deep), reverse=True))

    def check_backdated_spans_nest_where_they_can(self):
        self.assertEqual({found.name: found.parent for found in self.picture.slices.values()
                          if found.name.startswith('past.')},
                         {'past.child': 'past.parent', 'past.parent': 'host', 'past.empty': 'host',
                          'past.same_start': '', 'past.crossing': '', 'past.before_host': ''})
        self.assertEqual(self.picture.one('past.empty').dur, 0)

    def check_only_broken_spans_are_flagged(self):
        self.assertEqual({(found.name, found.parent, found.args['tracebus.incomplete'])
                          for found in self.picture.slices.values()
                          if 'tracebus.incomplete' in found.args},
                         {('headless', 'sound', 'no begin'), ('endless', 'sound', 'no end')})

    def check_async_spans_belong_to_their_process(self):
        self.assertEqual([(found.process, found.parent, found.args['tracebus.async_id'])
                          for found in self.picture.all('read')],
                         [('gallery', '', id) for id in '012012'])

    def check_arrows_join_the_right_events(self):
        slices = self.picture.slices
        self.assertCountEqual(
            [[int(slices[end].args['hop']) for end in ends] for ends in self.picture.rows['flows']],
            [[hop, hop + 1] for hop in (0, 1, 10, 11, 20, 21)])
        self.assertEqual([found.parent for found in self.picture.all('request')],
                         ['', 'serve', ''] * 3)

    def check_names(self):
        self.assertEqual(self.picture.one('host')[4:6], ('gallery', 'main'))
        pids = {event['pid'] for event in self.emitted if event.get('name') == 'serve'}
        self.assertLess(pids, {int(pid) for _, pid in self.picture.rows['processes']})

    def check_the_loss_is_in_its_span(self):
        losses = self.picture.all('tracebus.lost')
        self.assertEqual({(loss.parent, loss.args['reason']) for loss in losses},
                         {('flood', 'full')})
        self.assertEqual(sum(int(loss.args['count']) for loss in losses), self.lost)
        self.assertEqual(self.picture.one('flood').args['tracebus.holds_loss'], 'true')

    def test_spans_open_at_the_edges_of_a_window(self):
        self.record_gallery()
        start, end, options = self.window()
        picture = self.load(self.export(self.file, *options))
        self.assertCountEqual([found.name for found in picture.slices.values()],
                              ['outer', 'transfer', 'early', 'late', 'window.from', 'window.to'])
        for name in 'outer', 'transfer':
            self.assertEqual(picture.one(name)[1:3], (start, end - start))
        early, late = picture.one('early'), picture.one('late')
        self.assertEqual((early.ts, late.ts + late.dur), (start, end))
        for found in early, late:
            self.assertEqual((found.parent, found.args['tracebus.incomplete']),
                             ('outer', 'cut by the window'))

    def test_a_stack_has_a_line_for_each_frame(self):
        self.record(compiled('gcc', 'stacks.c', 'libbus'), 'through_libc')
        args = self.load(self.export(self.file)).one('here').args
        self.assertEqual(args['tracebus.frames'].splitlines()[:3],
                         [f'{name} (stacks.c:{line_of("stacks.c", name)})'
                          for name in ('inlined', 'innermost', 'compare')])
        self.assertEqual(args['answer'], '42')

    def test_fields_may_have_the_names_of_our_arguments(self):
        names = 'frames flow_id async_id incomplete source_location size_at_end size'.split()
        fields = ', '.join(f'TBUS_STR("{name}", "mine")' for name in names)
        source = self.tmp / 'clash.c'
        source.write_text(f"""#include <tracebus/bus.h>
            int main(void) {{
                tbus_open(NULL);
                TBUS_STACK("stack", {fields});
                TBUS_FLOW_BEGIN("flow", 1, {fields});
                TBUS_ASYNC_BEGIN("unended", 1, {fields});
                TBUS_BEGIN("span", {fields});
                TBUS_END("span", TBUS_U64("size", 2));
            }}""")
        self.record(compiled('gcc', source, 'libbus'))
        picture = self.load(self.export(self.file))
        for event in 'stack', 'flow', 'unended', 'span':
            self.assertEqual({picture.one(event).args[name] for name in names}, {'mine'})

    def test_equal_pids_of_namespaces_and_hosts_on_the_wall_clock(self):
        self.require('unshare', 'hostname')
        if self.execute(*UNSHARE, '--uts', 'hostname', 'a', status=None).returncode:
            self.skipTest('user namespaces are not allowed')
        for host in 'aab':
            self.execute(*UNSHARE, '--uts', 'sh', '-c', f'hostname {host} && exec "$@"', '-',
                         TRACEBUS, 'record', '-o', self.dir, '--',
                         'unshare', '--pid', '--fork', EXHIBITS, 'twin')
        emitted = self.events('--clock', 'real', '--name', 'twin')
        self.assertEqual([event['pid'] for event in emitted], [1, 1, 1])
        path = self.export(self.file, '--clock', 'real')
        twins = self.load(path).all('twin')
        self.assertEqual([twin.ts + self.origin(path) for twin in twins],
                         [event['ts'] for event in emitted])
        self.assertEqual([(twin.process, twin.thread) for twin in twins],
                         [('twin on a', 'main'), ('twin on a (pid 1)', 'main (tid 1)'),
                          ('twin on b (pid 1)', 'main (tid 1)')])


class Perfetto(ViewerChecks, ExportTest):
    file = 'out.pftrace'

    def place(self, args):
        return f'{args["source.file_name"]}:{args["source.line_number"]}'

    def origin(self, path):
        return 0

    def test_thread_states_and_cpu_tracks(self):
        if not may_watch_itself():
            self.skipTest('this kernel refuses perf_event_open')
        self.record(EXHIBITS, 'shifts', flags=['--sched'])
        # The export also has the switches that are only evidence, as those of a thread's start are.
        events = self.events('--kernel')
        switches = defaultdict(list)
        for event in events:
            if event['kind'].startswith('switch'):
                switches[event['tid']].append(event)
        # Without wake-ups, which would split each sleep in two.
        picture = self.load(self.export(self.file, '--name', '-kernel.*'))

        states, cpus = set(), set()
        for tid, own in switches.items():
            for before, after in zip(own, own[1:]):
                time = str(tid), str(before['ts']), str(after['ts'] - before['ts'])
                if before['kind'] == 'switch_in':
                    cpus.add((*time, str(before['cpu'])))
                states.add((*time, {None: 'Running', True: 'R+', False: 'S'}[
                    before.get('preempted')]))
        self.assertEqual({state for *_, state in states}, {'Running', 'R+', 'S'})
        for table, expected in ('states', states), ('cpus', cpus):
            shown = set(map(tuple, picture.rows[table]))
            self.assertEqual(expected - shown, set())
            # Beyond those, only what came before a thread's first switch and after its last.
            self.assertLessEqual(len(shown - expected), 3 * len(switches))
        self.assertEqual(picture.rows['priorities'], [['120']])
        self.assertEqual([(mark.ts, mark.args['by']) for mark in picture.all('tracebus.preempted')],
                         [(event['ts'], event['fields']['by']) for event in events
                          if event.get('preempted') and event.get('fields')])
        self.assertEqual({nap.thread for nap in picture.all('nap')}, {'first', 'second'})


class Chrome(ViewerChecks, ExportTest):
    file = 'out.json'

    def place(self, args):
        return args['tracebus.source_location']

    def origin(self, path):
        return parse_json(path.read_text())['otherData']['origin_seconds'] * 10**9

    def check_the_json_is_strict(self):
        events = parse_json((self.tmp / self.file).read_text())['traceEvents']
        odd, = (event for event in events if event.get('name', '').startswith('odd'))
        self.assertEqual(odd['name'], 'odd; "\\\x1b\ufffd')
        self.assertEqual([odd['args'][name] for name in ('struct', 'absent', 'a.b', 'a b')],
                         ['\ufffd\0z', None, 'NaN', '-Infinity'])


class FarFromTheWindow(ScriptedTest):
    def exported(self, lines, name):
        """The window's edges, and the events of that name in it."""
        self.play(lines)
        start, end = (event['ts'] for event in self.events('--name', 'edge'))
        text = self.tracebus('export', '--format', 'chrome', '-o', '-', '--from', start,
                             '--to', end, self.dir).stdout
        return start, end, [{**event, 'ts': round(event['ts'] * 1000)}
                            for event in parse_json(text)['traceEvents']
                            if event.get('name') == name]

    def test_a_span_that_is_reported_after_it(self):
        _, _, events = self.exported(
            'origin; mark edge; mark edge; sleep 1; span late 0 now; origin; span late 0 now',
            'late')
        self.assertEqual([event['ts'] for event in events if event['ph'] in 'Bb'],
                         [self.events('--name', 'late')[0]['start']])

    def test_an_async_span_that_began_long_before_is_cut_by_it(self):
        start, end, (begin, finish) = self.exported(
            'async_begin io 1; flood 16000000; mark edge; sleep 1; async_end io 1; mark edge', 'io')
        self.assertEqual((begin['ts'], finish['args']['tracebus.incomplete']),
                         (start, 'cut by the window'))
        self.assertTrue(start < finish['ts'] <= end)


class Ctf(ExportTest):
    LINE = re.compile(r'\[(\d+)\] (.*?): \{ process = .* pid = (\d+), tid = (\d+), .*?'
                      r'kind = \( "(\w+)".*? \}, \{ ?(.*?) ?\}$')

    def setUp(self):
        super().setUp()
        self.require('babeltrace2')

    def read(self, path):
        """Returns (ts, name, pid, tid, kind, fields) for each event, and the warnings."""
        done = self.execute('babeltrace2', '--clock-cycles', '--no-delta', path)
        self.assertNotIn('\x1b', done.stdout)
        rows = [self.LINE.match(line).groups() for line in done.stdout.splitlines()]
        return [(int(ts), name, int(pid), int(tid), kind, fields)
                for ts, name, pid, tid, kind, fields in rows], done.stderr

    def test_gallery(self):
        self.record_gallery()
        lost = self.record_loss()
        path = self.export('out.ctf')
        events, warnings = self.read(path)
        self.assertEqual(
            Counter((ts, name[:3], pid, tid, kind) for ts, name, pid, tid, kind, _ in events),
            Counter((event['ts'], event.get('name', 'tracebus.lost')[:3], event['pid'],
                     event['tid'], event['kind']) for event in self.events()))
        self.assertEqual(sum(map(int, re.findall(r'discarded (\d+) event', warnings))), lost)

        fields = {name: fields for _, name, _, _, _, fields in events}
        self.assertEqual(fields['fields'], (
            f'least = {-2**63}, most = {2**64 - 1}, ratio = 0.25, '
            'flag = ( "true" : container = 1 ), address = 0xBEEF, text = "a \\"é\\"\\\\\\n", '
            'bytes_length = 2, bytes = [ [0] = 0x0, [1] = 0xFF ]'))
        self.assertIn('absent = "", a_b = nan, a_b_2 = -inf', fields['odd; "\\\\x1b\\xff'])
        self.assertEqual(fields['request'], 'id = 7, hop = 22')
        self.assertEqual(fields['load'], 'value = 1.5')
        child = self.events('--name', 'past.child')[0]
        self.assertEqual(fields['past.child'], f'start = {child["start"]}, dur = {child["dur"]}')

        wall = self.events('--name', 'long', '--clock', 'real')[0]
        text = self.execute('babeltrace2', '--clock-seconds', '--fields=emf', path).stdout
        seconds, line = re.search(r'\[([\d.]+)\].*exhibits\.c:(\d+).* long:', text).groups()
        self.assertAlmostEqual(float(seconds), wall['ts'] / 1e9, delta=0.1)
        self.assertEqual(int(line), source_line('long'))
        self.assertIn(', '.join(f'{key} = "{wall[key]}"' for key in
                                ('thread', 'host', 'process_name', 'thread_name')), text)

    def test_spans_open_at_the_edges_of_a_window(self):
        self.record_gallery()
        start, end, options = self.window()
        events, _ = self.read(self.export('out.ctf', *options))
        self.assertCountEqual(
            [(ts, name, kind) for ts, name, _, _, kind, fields in events if 'cut_by' in fields],
            [(start, 'outer', 'begin'), (start, 'early', 'begin'),
             (start, 'transfer', 'async_begin'), (end, 'late', 'end'), (end, 'outer', 'end'),
             (end, 'transfer', 'async_end')])


class Folded(ExportTest):
    def stacks(self, *arguments):
        lines = self.export('out.folded', *arguments).read_text().splitlines()
        return {stack: int(weight) for stack, weight in (line.rsplit(' ', 1) for line in lines)}

    def test_weights_add_up_to_the_outermost_span(self):
        self.record_gallery()
        stacks = self.stacks()
        times = [event['ts'] for event in self.events('--name', 'deep')]
        deep = {stack: weight for stack, weight in stacks.items() if ';deep' in stack}
        self.assertAlmostEqual(sum(deep.values()), times[-1] - times[0],
                               delta=(times[-1] - times[0]) / 1000 + 2)
        self.assertIn('gallery' + ';deep' * 600, deep)

    def test_a_backdated_span_holds_those_reported_before_it(self):
        self.record_gallery()
        stacks = self.stacks('--name', 'host,past.child,past.parent')
        child, parent = self.events('--name', 'past.child,past.parent')
        self.assertEqual(stacks['gallery;host;past.parent;past.child'], child['dur'])
        self.assertEqual(stacks['gallery;host;past.parent'], parent['dur'] - child['dur'])

    def test_doubtful_time_has_frames_of_its_own(self):
        self.record_gallery()
        self.record_loss()
        self.assertEqual(list(self.stacks('--name', 'flood,headless')),
                         ['flood;flood;[events lost]', 'gallery;headless;[no begin]'])


class Destination(ExportTest):
    def setUp(self):
        super().setUp()
        self.record(EXHIBITS, 'bulk', 100)

    def refused(self, *arguments, **options):
        done = self.tracebus('export', *arguments, self.dir, **{'status': 2, **options})
        self.assertEqual(done.stderr.count('\n'), 1, done.stderr)
        return done.stderr

    def listing(self):
        return {path: path.is_file() and path.read_bytes() for path in self.tmp.rglob('*')}

    def test_stdout_gets_the_same_bytes(self):
        for format in 'perfetto', 'chrome':
            piped = self.tracebus('export', '--format', format, '-o', '-', self.dir, text=False)
            self.assertEqual(piped.stdout, self.export('out', '--format', format).read_bytes())

    def test_mistakes_change_nothing(self):
        renamed = self.dir / 'renamed.json'
        self.segments()[0].rename(renamed)
        (self.tmp / 'link.json').symlink_to(renamed)
        before = self.listing()
        self.assertIn('add -o', self.refused())
        self.assertIn('--format', self.refused('-o', self.tmp / 'out.txt'))
        self.assertIn('folder', self.refused('--format', 'ctf', '-o', '-'))
        self.assertIn('is a folder', self.refused('--format', 'chrome', '-o', self.tmp))
        self.assertIn('no part of an export',
                      self.refused('--format', 'ctf', '-o', self.tmp, status=1))
        self.assertIn('No such file', self.refused('-o', self.tmp / 'no' / 'out.json', status=1))
        for path in renamed, self.tmp / 'link.json', self.dir, self.dir / 'new.tbs':
            self.assertIn('is an input', self.refused('--format', 'chrome', '-o', path))
        self.assertEqual(self.listing(), before)

    def test_binary_is_kept_off_a_terminal(self):
        terminal = pty.openpty()
        for fd in terminal:
            self.addCleanup(os.close, fd)
        self.assertIn('terminal', self.refused('--format', 'perfetto', '-o', '-',
                                               capture_output=False, stdout=terminal[1],
                                               stderr=subprocess.PIPE))

    def test_a_failed_export_keeps_the_earlier_one(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        for name in 'out.pftrace', 'out.json', 'out.ctf':
            self.export(name)
            before = self.listing()
            message = self.refused('-o', self.tmp / name, status=1, preexec_fn=limit_file_size)
            self.assertIn(f'{name}: File too large', message)
            self.assertEqual(self.listing(), before)

    def test_a_new_export_replaces_the_earlier_one(self):
        for name in 'out.json', 'out.ctf':
            self.export(name, '--name', 'nothing')
            first = self.listing()
            self.export(name).chmod(0o700)
            self.assertNotEqual(self.listing(), first)
            self.assertEqual(self.export(name, '--name', 'nothing').stat().st_mode & 0o777, 0o700)
            self.assertEqual(self.listing(), first)

    def test_an_interrupted_export_leaves_nothing(self):
        # It cannot finish while its message that nothing matched waits on a full pipe.
        unread, full = os.pipe2(os.O_NONBLOCK)
        self.addCleanup(os.close, unread)
        self.addCleanup(os.close, full)
        os.write(full, bytes(1 << 20))
        os.set_blocking(full, True)
        before = self.listing()
        export = self.spawn(TRACEBUS, 'export', '--name', 'nothing', '-o', self.tmp / 'out.ctf',
                            self.dir, stderr=full)
        wait_for(lambda: list(self.tmp.glob('.*/metadata')), 'the draft')
        export.terminate()
        self.assertEqual(export.wait(PATIENCE), -signal.SIGTERM)
        self.assertEqual(self.listing(), before)

    def test_a_large_export_is_warned_of_once(self):
        command = 'export', '--format', 'chrome', '-o', os.devnull, self.dir
        self.assertEqual(self.tracebus(*command).stderr, '')
        self.record(EXHIBITS, 'bulk', 24000)
        self.assertRegex(self.tracebus(*command).stderr, r'\A.*browser.*--last.*\n\Z')

    def test_damaged_input_is_exported_with_status_3(self):
        segment, = self.segments()
        content = bytearray(segment.read_bytes())
        content[len(content) // 2] ^= 1
        segment.write_bytes(content)
        self.record(EXHIBITS, 'twin')
        events = parse_json(self.export('out.json', status=3).read_text())['traceEvents']
        names = Counter(event.get('name') for event in events)
        self.assertEqual(names['twin'], 1)
        self.assertLess(names['bulk'], 100)
