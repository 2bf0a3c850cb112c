"""tracebus dump, and the options that every reading command shares."""
import csv
import datetime
import io
import os
import pty
import re
import signal
import socket
import subprocess
import time
import unicodedata

from harness import PATIENCE, SOURCE, TRACEBUS, BusTest, parse_json, program

SPECIMENS = program('specimens')
BIG_ID = 2**64 - 2
OWN = ('--name', '-tracebus.*')  # the program's events, without notices


class DumpTest(BusTest):
    def dump(self, *arguments, **options):
        return self.tracebus('dump', *OWN, *arguments, self.dir, **options).stdout

    def rows(self):
        return list(csv.DictReader(io.StringIO(self.dump('--format', 'csv')), strict=True))

    def on_terminal(self, **env):
        """What dump writes to a terminal."""
        ours, theirs = pty.openpty()
        with open(ours, 'rb', buffering=0) as screen:
            process = self.spawn(TRACEBUS, 'dump', *OWN, self.dir, stdout=theirs,
                                 env={'TERM': 'xterm', 'NO_COLOR': '', **env})
            os.close(theirs)
            shown = b''
            try:
                while chunk := screen.read(4096):
                    shown += chunk
            except OSError:  # how a terminal says that its other end has closed
                pass
        self.assertEqual(process.wait(PATIENCE), 0)
        return shown.decode().replace('\r\n', '\n')

    def assert_harmless(self, text, allowed='\n'):
        found = {c for c in text if unicodedata.category(c) in ('Cc', 'Cf') and c not in allowed}
        self.assertEqual(found, set())


class Formats(DumpTest):
    def test_jsonl_has_the_keys_of_each_kind(self):
        self.record(SPECIMENS, 'kinds')
        events = self.events(*OWN)
        first, span = events[0], events[3]
        self.assertEqual(list(first), ['ts', 'host', 'process', 'thread', 'pid', 'tid', 'cpu',
                                       'kind', 'name', 'fields', 'process_name', 'thread_name'])
        self.assertEqual((first['host'], first['process_name'], first['tid']),
                         (socket.gethostname(), 'specimens', first['pid']))
        self.assertRegex(first['thread'], rf'^{first["process"]}\.\d+$')
        self.assertTrue(first['ts'] <= span['start'] <= events[1]['ts'])
        self.assertGreaterEqual(span['dur'], 0)
        common = set(first) - {'kind', 'name', 'fields'} | {'start', 'dur'}
        self.assertEqual([[e[key] for key in e if key not in common] for e in events], [
            ['mark', 'net.retry', {'attempt': 2, 'peer': 'db1'}],
            ['begin', 'parse', {}],
            ['end', 'parse', {'ratio': 0.25}],
            ['span', 'gc', {'full': True}],
            ['counter', 'depth', -3, {}],
            ['counter', 'load', '-Infinity', {}],
            ['async_begin', 'io', 7, {}],
            ['async_end', 'io', 7, {}],
            ['flow_begin', 'request', BIG_ID, str(BIG_ID), f'x{BIG_ID:016x}', {}],
            ['flow_step', 'request', BIG_ID, str(BIG_ID), f'x{BIG_ID:016x}', {}],
            ['flow_end', 'request', BIG_ID, str(BIG_ID), f'x{BIG_ID:016x}', {}],
        ])

    def test_csv_says_what_jsonl_says(self):
        self.record(SPECIMENS, 'kinds')
        for row, event in zip(self.rows(), self.events(*OWN), strict=True):
            self.assertEqual(parse_json(row.pop('fields')), event.pop('fields'))
            if 'id' in event:
                event['id_key'] = f'x{event["id"]:016x}'
            self.assertEqual({key: cell.lstrip("'") for key, cell in row.items() if cell != ''},
                             {key: str(value) for key, value in event.items() if key != 'id_text'})

    def test_csv_marks_triggers(self):
        self.dir = SOURCE / 'tests' / 'compat' / 'specimen.tbs'
        self.assertEqual([(row['name'], row['trigger']) for row in self.rows() if row['trigger']],
                         [('deadline', 'true')])

    def test_text_is_a_line_for_each_event(self):
        self.record(SPECIMENS, 'kinds')
        lines, first = self.dump().splitlines(), self.events(*OWN)[0]
        self.assertEqual(lines[0].split(), [
            f'{first["ts"] // 10**9}.{first["ts"] % 10**9:09}', 'specimens',
            f'{first["pid"]}/{first["tid"]}', f'cpu{first["cpu"]}', 'mark', 'net.retry',
            'attempt=2', 'peer="db1"'])
        self.assertRegex(lines[1], r' begin +parse$')
        self.assertRegex(lines[3], r' span +gc +dur=[\d.]+[num]?s start=\d+\.\d{9} full=true$')
        self.assertRegex(lines[4], r' counter +depth +value=-3$')
        self.assertRegex(lines[10], rf' flow_end +request +id={BIG_ID}$')
        field_columns = {re.search(r' \w+=', line).start() for line in lines if '=' in line}
        self.assertEqual(len(field_columns), 1)

    def test_each_thread_shows_its_own_name(self):
        self.record(SPECIMENS, 'threads')
        self.assertEqual([(e['thread_name'], e['fields']['as']) for e in self.events(*OWN)],
                         [(name, name) for name in ('first', 'second', '日本')])
        _, narrow, wide = self.dump().splitlines()
        self.assertEqual(re.search(r' \d+/', narrow).start(), re.search(r' \d+/', wide).start() + 2)

    def test_colour_only_on_a_terminal_that_wants_it(self):
        self.record(SPECIMENS, 'kinds')
        plain, coloured = self.dump(), self.on_terminal()
        self.assertNotIn('\033', plain)
        self.assertIn('\033[', coloured)
        self.assertEqual(re.sub(r'\033\[\d*m', '', coloured), plain)
        self.assertEqual(self.on_terminal(NO_COLOR='1'), plain)
        self.assertEqual(self.on_terminal(TERM='dumb'), plain)

    def test_a_loss_shows_in_every_format_whatever_the_filter(self):
        self.execute(SPECIMENS, 'count', 10000, env={'TRACEBUS_RING_SIZE': '64K'})
        self.drain_once()
        stored = len(self.events('--name', 'tick')) - 1
        loss, = self.events('--name', 'other')
        self.assertEqual((loss['kind'], loss['count'], loss['reason']),
                         ('lost', 10000 - stored, 'full'))
        self.assertNotIn('name', loss)
        row = self.rows()[-1]
        self.assertEqual((row['count'], row['reason']), (str(loss['count']), 'full'))
        self.assertRegex(self.dump(), rf' lost +{loss["count"]:,} events: the ring was full')
        refusal = self.tracebus('dump', '--strict', self.dir, status=3).stderr
        self.assertIn(f'{loss["count"]:,} events were lost', refusal)


class HostileText(DumpTest):
    def setUp(self):
        super().setUp()
        self.record(SPECIMENS, 'hostile')

    def test_jsonl(self):
        self.assert_harmless(self.dump('--format', 'jsonl'))
        every_byte, *cut, extremes, odd = self.events(*OWN)
        self.assertEqual(every_byte['fields'], {
            'text': ''.join(map(chr, range(1, 128))) + '\ufffd' * 128,
            'raw': bytes(range(1, 256)).hex() + '00'})
        self.assertEqual(len(cut), 3)
        for event in cut:
            self.assertRegex(event['fields']['text'], '^€{1000,}…$')
            self.assertEqual(event['cut'], ['text'])
        self.assertEqual(extremes['fields'], {
            'least': -2**63, 'most': 2**64 - 1, 'nan': 'NaN', 'up': 'Infinity', 'down': '-Infinity',
            'pointer': '0xbeef', 'absent': None, 'empty': ''})
        self.assertEqual((odd['name'], odd['fields'], odd['thread_name']),
                         ('=cmd|\033]0;x\a\n\x9b\u202e\u202c\ufffd', {'"\033\\': 1}, '@\033[31m,"'))

    def test_csv(self):
        self.assert_harmless(self.dump('--format', 'csv'))
        for row, event in zip(self.rows(), self.events(*OWN), strict=True):
            self.assertEqual(parse_json(row['fields']), event['fields'])
            self.assertEqual([cell for cell in row.values() if re.match(r'\s*[-=+@]', cell)], [])

    def test_text(self):
        text = self.dump()
        self.assert_harmless(text)
        self.assertEqual(text.count('\n'), 6)
        self.assertEqual(text.count('€"…\n'), 3)


class Filters(DumpTest):
    def test_names(self):
        self.record(SPECIMENS, 'kinds')

        def names(*arguments):
            return {event['name'] for event in self.events(*arguments)}

        self.assertEqual(names('--name', '*e*,-re*,-tracebus.*'), {'net.retry', 'parse', 'depth'})
        self.assertEqual(names('--name', 'gc', '--name=i?'), {'gc', 'io'})
        done = self.tracebus('dump', '--name', 'nothing', self.dir)
        self.assertEqual(done.stdout, '')
        self.assertRegex(done.stderr, r'^tracebus: none of 11 events passes the filters; .*\n$')

    def test_processes_threads_and_hosts(self):
        self.record('sh', '-c', '"$0" threads && "$0" kinds', SPECIMENS)
        events = self.events(*OWN)
        self.assertEqual(self.events(*OWN, '--pid', events[0]['pid']), events[:3])
        self.assertEqual(self.events(*OWN, '--tid', f'{events[0]["tid"]},{events[2]["tid"]}'),
                         [events[0], events[2]])
        self.assertEqual(self.events(*OWN, '--host', socket.gethostname()), events)
        self.assertEqual(self.events('--host', f'-{socket.gethostname()}'), [])

    def test_windows_in_every_form_of_time(self):
        self.record(SPECIMENS, 'count', 3000)
        events = self.events(*OWN)
        start, end = events[1000]['ts'], events[2000]['ts']
        inside = [event for event in events if start <= event['ts'] <= end]
        printed = [line.split()[0] for line in self.dump().splitlines()]
        self.assertEqual(self.events(*OWN, '--from', start, '--to', end), inside)
        self.assertEqual(self.events(*OWN, '--from', printed[1000], '--to', printed[2000]), inside)
        self.assertEqual(self.events(*OWN, '--last', f'{end - start}ns', '--to', end), inside)
        self.assertEqual(self.events(*OWN, '--from', '+0', '--to', '-0'), events)
        self.assertEqual(self.events(*OWN, '--last', '1h'), events)

        wall = self.dump('--clock', 'real').splitlines()
        one = self.dump('--clock', 'real', '--from', wall[7].split()[0], '--to', wall[7].split()[0])
        self.assertIn(wall[7], one.splitlines())
        self.assertLess(len(one.splitlines()), 100)

    def test_a_date_with_no_zone_is_local(self):
        self.record(SPECIMENS, 'kinds')
        in_an_hour = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(hours=1)
        text = in_an_hour.strftime('%Y-%m-%d %H:%M')
        self.assertEqual(len(self.events(*OWN, '--to', text, env={'TZ': 'UTC'})), 11)
        self.assertEqual(self.events(*OWN, '--to', text, env={'TZ': 'EAST-2'}), [])

    def test_a_window_that_misses_says_what_the_trace_covers(self):
        self.record(SPECIMENS, 'kinds')
        done = self.tracebus('dump', '--from', '+1h', self.dir)
        self.assertEqual(done.stdout, '')
        self.assertRegex(done.stderr, r'no events in that window; the trace runs from \d+\.\d+ to ')
        refusal = self.tracebus('dump', '--from', '+2s', '--to', '+1s', self.dir, status=2)
        self.assertIn('--from +2s is later than --to +1s', refusal.stderr)

    def test_a_time_of_the_wall_clock_is_known_by_its_size(self):
        self.dir = SOURCE / 'tests' / 'compat' / 'specimen.tbs'
        wall = [event['ts'] for event in self.events('--clock', 'real')]
        self.assertEqual(self.events('--clock', 'mono', '--to', (wall[1] + wall[2]) // 2),
                         self.events()[:2])

    def test_likely_slips_get_a_warning(self):
        self.record(SPECIMENS, 'kinds')
        seconds = self.events()[-1]['ts'] // 10**9
        for arguments, warning in [(['--from', seconds], f'for seconds, write {seconds}.0'),
                                   (['--offset', 'absent=1s'], "'absent' matches no host")]:
            self.assertIn(warning, self.tracebus('dump', *arguments, self.dir).stderr)
        self.assertEqual(self.tracebus('dump', '--from', f'{seconds}.0', self.dir).stderr, '')

    def test_clocks_and_offsets(self):
        clocks = {'mono': time.CLOCK_MONOTONIC, 'raw': time.CLOCK_MONOTONIC_RAW,
                  'boot': time.CLOCK_BOOTTIME, 'real': time.CLOCK_REALTIME}
        before = {name: time.clock_gettime_ns(clock) for name, clock in clocks.items()}
        self.record(SPECIMENS, 'kinds')
        for name, clock in clocks.items():
            after = time.clock_gettime_ns(clock)
            ts = self.events(*OWN, '--clock', name)[0]['ts']
            self.assertTrue(before[name] < ts < after, name)
        for spelling in 'realtime', 'CLOCK_REALTIME':
            self.assertEqual(self.events(*OWN, '--clock', spelling)[0]['ts'], ts)
        offset = f'{socket.gethostname()}=-1.5s'
        corrected = self.events(*OWN, '--clock', 'real', '--offset', offset)
        self.assertEqual(corrected[0]['ts'], ts - 1_500_000_000)


class Streams(DumpTest):
    def test_a_closed_pipe_is_quiet(self):
        self.record(SPECIMENS, 'count', 50000)
        for restore_signals in True, False:  # Python ignores SIGPIPE
            dump = self.spawn(TRACEBUS, 'dump', self.dir, stderr=subprocess.PIPE,
                              restore_signals=restore_signals)
            dump.stdout.readline()
            dump.stdout.close()
            self.assertEqual(dump.stderr.read(), '')
            self.assertIn(dump.wait(PATIENCE), (-signal.SIGPIPE, 128 + signal.SIGPIPE))

    def test_a_full_disk_is_a_failure(self):
        self.record(SPECIMENS, 'kinds')
        for arguments in ['dump', self.dir], ['--version'], ['dump', '--help']:
            done = self.execute('sh', '-c', '"$@" >/dev/full', '-', TRACEBUS, *arguments, status=1)
            self.assertRegex(done.stderr, r'^tracebus: cannot write .*No space left.*\n$')

    def test_damage_costs_status_3_and_the_rest_is_printed(self):
        self.record(SPECIMENS, 'count', 200000)
        segment, = self.segments()
        os.truncate(segment, segment.stat().st_size * 2 // 3)
        done = self.tracebus('dump', '--name', 'tick', self.dir, status=3)
        self.assertIn(segment.name, done.stderr)
        self.assertIn(' i=0\n', done.stdout[:200])

    def test_follow_goes_on_across_rotation_and_restart(self):
        daemon = self.start_writerd()
        producer = self.spawn(SPECIMENS, 'echo')
        follower = self.spawn('timeout', PATIENCE, TRACEBUS, 'dump', '--follow',
                              '--format', 'jsonl', *OWN, self.dir)

        def expect(text):
            print(text, file=producer.stdin, flush=True)
            self.assertEqual(parse_json(follower.stdout.readline())['fields'], {'text': text})

        expect('first')
        daemon.send_signal(signal.SIGHUP)
        expect('rotated')
        self.stop_writerd(daemon)
        self.start_writerd()
        expect('restarted')
        follower.stdout.close()
        self.assertEqual(follower.wait(PATIENCE), 128 + signal.SIGPIPE)
