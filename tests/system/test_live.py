"""enable, disable, collect, status, top and dump --follow, on running processes."""
import fcntl
import os
import pty
import re
import shutil
import signal
import struct
import subprocess
import termios
import unicodedata
from pathlib import Path

from compiled import compiled
from harness import PATIENCE, TRACEBUS, WRITERD, parse_json, program, wait_for
from piloting import PILOT, PilotTest
from test_api import sanitizers

HOSTILE = 'a"b\\c\033[2J\u202e' + '\u6f22' * 12


class Switching(PilotTest):
    def names(self):
        return [event['fields'].get('change', event['name']) for event in self.events()]

    def test_a_change_is_immediate_applies_to_later_ones_and_shows(self):
        daemon = self.start_writerd()
        pilot = self.pilot()
        self.tell(pilot, 'db.a', 'net.a')
        self.assertEqual(self.tracebus('disable', 'db.*').stderr, '')
        self.tell(pilot, 'db.a', 'db.later', 'net.b')
        self.tell(self.pilot(), 'db.a', 'net.c')
        self.tracebus('enable', 'db.*,-db.later')
        self.tell(pilot, 'db.a', 'db.later')
        self.stop_writerd(daemon)
        self.assertEqual(self.names(), ['db.a', 'net.a', 'disable db.*', 'net.b', 'net.c',
                                        'enable db.*,-db.later', 'db.a'])

    def test_it_amends_a_process_s_own_filter_with_no_writerd(self):
        self.tracebus('enable', 'db.*')
        pilot = self.pilot(env={'TRACEBUS_ENABLE': 'net.*'})
        self.tell(pilot, 'db.a', 'net.a', 'other')
        self.tracebus('enable', '--reset')
        self.tell(pilot, 'db.a', 'net.b')
        self.drain_once()
        self.drain_once()
        self.assertEqual(self.names(), ['enable db.*', 'db.a', 'net.a', 'enable --reset', 'net.b'])

    def test_no_half_span(self):
        pilot = self.pilot()
        self.tell(pilot, 'scope')
        self.tracebus('disable', 'outer')
        self.tell(pilot, 'leave', 'scope')
        self.tracebus('enable', 'outer')
        self.tell(pilot, 'leave')
        self.drain_once()
        self.assertEqual([e['kind'] for e in self.events('--name', 'outer')], ['begin', 'end'])

    def test_a_glob_with_a_dash_is_no_option(self):
        self.tracebus('enable', '-x', '-db.*')
        self.assertEqual(self.status()['filter']['live'], '-x,-db.*')

    def test_a_repeated_enable_option_adds_up(self):
        self.record(PILOT, flags=['--enable', 'a', '--enable', 'c'], input='a\nb\nc\n')
        self.assertEqual(self.names(), ['a', 'c'])

    def test_a_miss_gets_a_warning(self):
        self.tell(self.pilot(), 'db.a')
        self.assertRegex(self.tracebus('enable', 'db.*', 'bd.*').stderr,
                         r"\Atracebus: warning: 'bd\.\*' matches no site.*\n\Z")

    def test_the_filter_stays_small(self):
        for command, globs, live in [
            ('disable', 'db.a,db.b*,net.?', '-db.a,-db.b*,-net.?'),
            ('enable', 'db.b?', '-db.a,-db.b*,-net.?,db.b?'),
            ('enable', 'net.?', '-db.a,-db.b*,db.b?,net.?'),
            ('disable', 'db.*,-db.c', 'net.?,-db.*,db.c'),
            ('enable', '*', '*'),
        ]:
            self.tracebus(command, globs)
            self.assertEqual(self.status()['filter']['live'], live)
        self.tracebus('disable', 'a' * 1500)
        self.assertIn('--reset', self.tracebus('disable', 'b' * 1500, status=1).stderr)
        self.tracebus('disable', '--reset', 'b' * 1500)
        for mistake in [], [','], ['a,-'], ['c' * 3000]:
            self.tracebus('enable', *mistake, status=2)
        self.assertEqual(self.status()['filter']['live'], '-' + 'b' * 1500)


class Collecting(PilotTest):
    tool = TRACEBUS

    def collect(self, *arguments):
        """Returns once the overlay shows, which is the last step of starting."""
        self.window = self.tmp / 'window'
        command = self.spawn(self.tool, 'collect', '-o', self.window, '--enable', 'extra',
                             *arguments, stderr=subprocess.PIPE)
        wait_for(lambda: self.status()['filter']['collect'], 'collect to start')
        return command

    def collector_of(self, command):
        return int(Path(f'/proc/{command.pid}/task/{command.pid}/children').read_text())

    def finish(self, command):
        command.send_signal(signal.SIGINT)
        self.assertEqual(command.wait(PATIENCE), 0, command.stderr.read())

    def check_window(self):
        pilot = self.pilot(env={'TRACEBUS_ENABLE': '-extra'})
        self.tell(pilot, 'tick 100', 'extra')
        self.execute(PILOT, input='before\n')
        command = self.collect()
        self.tell(pilot, 'tick 100', 'extra')
        for _ in range(5):
            self.execute(PILOT, input='brief\n')
        self.finish(command)
        self.tell(pilot, 'tick 100', 'extra')
        self.assertEqual(self.ticks(path=self.window), list(range(100, 200)))
        self.assertEqual(
            [e['name'] for e in self.events(path=self.window) if e['name'] != 'tick'],
            ['tracebus.filter', 'extra', *['brief'] * 5, 'tracebus.filter'])

    def check_nothing_was_stolen(self):
        self.assertEqual(self.ticks(), list(range(300)))
        self.assertEqual([len(self.fields(name)) for name in ('extra', 'before', 'brief')],
                         [1, 1, 5])

    def test_with_no_writerd(self):
        self.check_window()
        self.drain_once()
        self.check_nothing_was_stolen()

    def test_what_a_killed_collect_stored_hides_nothing_from_recovery(self):
        pilot = self.pilot()
        self.tell(pilot, 'tick 100')
        collector = self.start_writerd('--collect')
        self.tell(pilot, 'tick 10')
        wait_for(lambda: self.ticks(status=None), 'the collected events')
        collector.kill()
        collector.wait()
        self.tell(pilot, 'tick 5')
        self.drain_once()
        self.assertEqual(self.ticks(), list(range(115)))

    def test_beside_a_draining_writerd(self):
        daemon = self.start_writerd()
        self.check_window()
        wait_for(lambda: len(self.regions()) == 1, 'the dead to be freed')
        self.stop_writerd(daemon)
        self.check_nothing_was_stolen()

    def test_a_brief_process_that_writerd_drains_first(self):
        self.start_writerd()
        command = self.collect()
        os.kill(self.collector_of(command), signal.SIGSTOP)
        self.execute(PILOT, input='tick 10\n')
        wait_for(lambda: len(self.ticks(status=None)) == 10, 'writerd to store it')
        os.kill(self.collector_of(command), signal.SIGCONT)
        self.finish(command)
        self.assertEqual(self.ticks(path=self.window), list(range(10)))

    def test_beside_a_flight_recorder(self):
        self.start_writerd('--flight')
        self.check_window()
        self.assertEqual(self.segments(), [])
        self.snapshot()
        self.check_nothing_was_stolen()

    def test_a_ring_that_was_long_full_and_the_size_limit(self):
        pilot = self.pilot(env={'TRACEBUS_RING_SIZE': '256K'})
        self.tell(pilot, 'tick 100000')
        command = self.collect('--max-size', '64K')
        for _ in range(12):
            last = self.tell(pilot, 'tick 4000') - 1
            wait_for(lambda: f'"n":{last},' in self.tracebus(
                'dump', '--format=jsonl', '--last=1ms', self.window, status=None).stdout, 'a tick')
        self.finish(command)
        self.assertLessEqual(sum(path.stat().st_size for path in self.window.iterdir()), 64 << 10)
        ticks = self.ticks(path=self.window)
        self.assertGreater(ticks[0], 100000)
        self.assertEqual(ticks, list(range(ticks[0], 148000)))
        self.assertEqual(self.verify(self.window)['lost'], 0)

    def test_it_ends_by_itself_and_leaves_nothing(self):
        done = self.tracebus('collect', '--for', '50ms', '-o', self.dir)
        self.assertIn('recorded no events', done.stderr)
        self.assertEqual(self.shared_memory(), [])

    def test_mistakes(self):
        for arguments, message in [
            ([], 'add -o DIR'),
            (['-o', self.dir, '--for', '5'], 'with its unit'),
            (['-o', self.dir, '--for', '0'], 'above zero'),
            (['-o', self.dir, '--max-size', '1K'], 'at least 16K'),
            (['-o', self.dir, 'sleep'], 'tracebus record'),
            (['-o', self.dir, '--bus', 'a/b'], 'cannot name a bus'),
        ]:
            with self.subTest(arguments=arguments):
                self.assertIn(message, self.tracebus('collect', *arguments, status=2).stderr)

    def test_a_second_is_refused(self):
        self.collect()
        self.assertIn('another collect', self.tracebus('collect', '-o', self.dir, status=1).stderr)

    def kill_collect(self, kill):
        """Returns a process that has emitted one `extra`, for a collect that was then killed."""
        pilot = self.pilot(env={'TRACEBUS_ENABLE': '-extra'})
        command = self.collect()
        self.tell(pilot, 'extra')
        kill(command, self.collector_of(command))
        command.stderr.read()  # until both have ended
        return pilot

    def check_restored(self, pilot):
        self.tell(pilot, 'extra')
        self.assertEqual(self.status()['processes'][0]['events'], 1)

    def test_the_settings_come_back_when_the_command_is_killed(self):
        self.check_restored(self.kill_collect(lambda command, _: command.kill()))
        self.assertEqual(len(self.fields('extra', path=self.window)), 1)

    def test_the_settings_come_back_when_its_collector_is_killed(self):
        self.check_restored(self.kill_collect(lambda _, pid: os.kill(pid, signal.SIGKILL)))

    def test_the_settings_come_back_when_its_collector_is_killed_before_it_is_ready(self):
        self.tool = shutil.copy(TRACEBUS, self.tmp)
        mute = self.tmp / 'writerd'
        mute.write_text(f'#!/bin/sh\nexec "{WRITERD}" "$@" --ready-fd 9 9>/dev/null\n')
        mute.chmod(0o700)
        self.check_restored(self.kill_collect(lambda _, pid: os.kill(pid, signal.SIGKILL)))

    def test_the_next_command_cleans_up_when_both_are_killed(self):
        def kill(command, collector):
            command.send_signal(signal.SIGSTOP)
            os.kill(collector, signal.SIGKILL)
            command.kill()
        pilot = self.kill_collect(kill)
        wait_for(lambda: not self.status()['filter']['collect'], 'the filter to be cleared')
        self.check_restored(pilot)


class Watching(PilotTest):
    def test_status_says_why_nothing_is_recorded(self):
        def check(reason):
            self.assertIn(reason, self.status()['reason'])
            self.assertIn(reason, self.tracebus('status').stdout)
        check('no writerd and no process')
        self.assertEqual(self.shared_memory(), [])
        daemon = self.start_writerd('--enable', 'none', '--io', 'pwrite', '--clock', 'monotonic')
        check('no process is on this bus')
        pilot = self.pilot()
        check('no process has reached an event')
        self.tell(pilot, 'tick 1')
        check('every site is disabled')
        self.tracebus('enable', 'tick')
        status = self.status()
        self.assertEqual((status['recording'], status['reason']), (True, None))
        self.assertEqual([status['writerd'][key] for key in ('pid', 'mode', 'clock', 'io', 'dir')],
                         [daemon.pid, 'drop', 'monotonic', 'pwrite', str(self.dir)])
        daemon.kill()
        daemon.wait(PATIENCE)
        check('no writerd is running')

    def test_status_counts_exactly(self):
        pilot = self.pilot(env={'TRACEBUS_RING_SIZE': '32K', 'TRACEBUS_ENABLE': '-off'})
        self.tell(pilot, 'tick 5000', 'off')
        status = self.status('--sites')
        [process] = status['processes']
        [thread] = process['threads']
        self.assertEqual((thread['tid'], thread['ring_size'], thread['ring_fill']),
                         (pilot.pid, 32768, 1))
        self.assertEqual({(site['name'], site['enabled']) for site in status['sites']},
                         {('tick', True), ('off', False)})
        self.drain_once()
        totals = self.verify()
        for counts in process, thread:
            self.assertEqual((counts['events'], counts['lost']), (totals['events'], totals['lost']))
        for key in 'thread', 'thread_name':
            self.assertEqual(self.events()[0][key], thread[key])
        self.assertEqual(self.status()['processes'][0]['threads'][0]['ring_fill'], 0)

    def test_names_stay_text(self):
        self.start_writerd()
        self.tell(self.pilot(HOSTILE), HOSTILE)
        status = self.status('--sites')
        self.assertEqual(status['processes'][0]['process_name'], HOSTILE)
        self.assertEqual(status['sites'][0]['name'], HOSTILE)
        self.assertNotRegex(self.tracebus('status', '--sites').stdout, '[\033\u202e]')
        page = self.tracebus('status', '--sites', '--format', 'prometheus').stdout
        label = r'\w+="([^"\\\x00-\x1f]|\\["\\n])*"'
        sample = rf'\w+\{{{label}(,{label})*\}} [\d.e-]+'
        for line in page.splitlines():
            self.assertRegex(line, rf'^(# (HELP|TYPE) \w+ .+|{sample})$')
        self.assertRegex(page, r'(?m)^tracebus_events_total\{.*\} 1$')

    def test_top_in_a_pipe(self):
        self.start_writerd('--flight')
        self.tell(self.pilot('racer'), 'race 0')
        top = self.spawn(TRACEBUS, 'top', '--interval', '100ms')
        for row in r'^ +[1-9][\d,]* +0 +0 +\d+% +2 +\d+  racer$', r'^ +[1-9][\d,]*  tick$':
            wait_for(lambda: re.match(row, top.stdout.readline()), row)
        self.assertEqual(self.tracebus('top', '-n2', '--interval=10ms').stdout.count('events/s'), 2)

    def test_copies_of_libbus_are_one_process(self):
        first = program('libplugin-own-copy.so')
        source = self.tmp / 'host.c'
        source.write_text("""#include <dlfcn.h>
            #include <stdio.h>
            int main(int argc, char **argv) {
                while (*++argv)
                    ((int (*)(void))dlsym(dlopen(*argv, RTLD_NOW), "work"))();
                fclose(stdout);
                return getchar();
            }""")
        host = compiled('gcc', source, None, *sanitizers())
        self.spawn(host, first, shutil.copy(first, self.tmp)).stdout.read()
        self.assertEqual(len(self.regions()), 2)
        self.assertIn(' 1 process on ', self.tracebus('top', '-n1', '--interval=10ms').stdout)
        status = self.status('--sites')
        self.assertEqual([process['events'] for process in status['processes']], [2])
        self.assertEqual([site['processes'] for site in status['sites']], [1])

    def test_top_in_a_terminal(self):
        pilot = self.pilot(HOSTILE)
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        self.addCleanup(os.close, theirs)
        mode = termios.tcgetattr(theirs)
        top = self.spawn(TRACEBUS, 'top', '--interval', '20ms', stdin=theirs, stdout=theirs,
                         env={'TERM': 'xterm', 'NO_COLOR': '1'})

        def read_until(pattern):
            seen = b''

            def found():
                nonlocal seen
                self.tell(pilot, HOSTILE)
                seen += os.read(ours, 65536)
                return re.search(pattern, seen.decode(errors='replace'), re.DOTALL)
            return wait_for(found, pattern)[0]

        self.assertNotRegex(read_until(r'^.*NAME.*\\x1b\[2J'), '\033\\[2J|\u202e')
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack('4H', 8, 40, 0, 0))
        top.send_signal(signal.SIGWINCH)
        frame = read_until('\033\\[1H\033\\[K[^\033]{39}\u2026.*?(?=\033\\[1H)')
        rows = re.findall('\033\\[K([^\033]*)', frame)
        self.assertLessEqual(len(rows), 8)
        for row in rows:
            self.assertLessEqual(sum(1 + (unicodedata.east_asian_width(c) == 'W') for c in row), 40)
        os.write(ours, b'q')
        read_until('\033\\[\\?1049l')
        self.assertEqual(top.wait(PATIENCE), 0)
        self.assertEqual(termios.tcgetattr(theirs), mode)


class Following(PilotTest):
    def test_across_rotation_and_restarts(self):
        daemon = self.start_writerd('--segment-size', '4K')
        pilot = self.pilot()
        self.tell(pilot, 'tick 1')
        wait_for(lambda: list(self.dir.glob('*.tbs*')), 'a segment')
        follower = self.spawn(TRACEBUS, 'dump', '--follow', '--format=jsonl', self.dir)
        seen = []
        for upset in signal.SIGHUP, signal.SIGKILL, signal.SIGTERM, None:
            emitted = self.tell(pilot, 'tick 1000')
            if upset:
                daemon.send_signal(upset)
            if upset in (signal.SIGKILL, signal.SIGTERM):
                daemon.wait(PATIENCE)
                daemon = self.start_writerd('--segment-size', '4K')
            while len(seen) < emitted:
                seen.append(parse_json(follower.stdout.readline()))
        self.assertEqual(self.account(seen), [4001])
        self.assertEqual([e['ts'] for e in seen], sorted(e['ts'] for e in seen))
