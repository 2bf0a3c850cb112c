"""tracebus record: the command runs as it would alone, and the trace is whole."""
import collections
import fcntl
import glob
import os
import pty
import shlex
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

from harness import BUILD, PATIENCE, TRACEBUS, WRITERD, BusTest, program, wait_for

SPECIMENS = program('specimens')

# Prints the signals that it gets, until SIGTERM.
LISTENER = '''
import signal
heard = signal.valid_signals()
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while (number := signal.sigwait(heard)) != signal.SIGTERM:
    print(int(number), flush=True)
'''


def default_signals():
    """A test runner in the background may have left some ignored."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


def state_of(pid):
    try:
        return Path(f'/proc/{pid}/stat').read_text().rpartition(') ')[2][0]
    except OSError:
        return 'Z'


class RecordTest(BusTest):
    causes = True

    def start_recording(self, *command, **options):
        options = {'stderr': subprocess.PIPE, 'preexec_fn': default_signals, **options}
        return self.spawn(TRACEBUS, 'record', '-o', self.dir, '--', *command, **options)

    def start_echo(self):
        """Returns a recording whose command has emitted one event, and the pid of its writerd."""
        recording = self.start_recording(
            'sh', '-c', 'echo "$TRACEBUS_BUS" $$; exec "$0" echo', SPECIMENS)
        self.bus, command = recording.stdout.readline().split()
        self.emit(recording, 'one')
        children = self.execute('sh', '-c', 'grep -ls "^PPid:.$0$" /proc/[0-9]*/status',
                                recording.pid, status=None).stdout.split()
        writerd, = {path.split('/')[2] for path in children} - {command}
        return recording, int(writerd)

    def emit(self, recording, text):
        print(text, file=recording.stdin, flush=True)
        self.assertEqual(recording.stdout.readline(), text + '\n')

    def lines(self):
        return [event['fields']['text'] for event in self.events('--name', 'line')]


class Statuses(RecordTest):
    def test_the_commands_own(self):
        self.record('sh', '-c', 'exit 7', status=7)
        self.record('sh', '-c', 'kill -KILL $$', status=137)

    def test_a_command_that_cannot_run(self):
        self.assertRegex(self.record('no-such-command', status=127).stderr,
                         r'(?m)^tracebus: cannot run no-such-command: not found; .*\n\Z')
        (self.tmp / 'data').write_text('')
        self.assertIn('Permission denied', self.record(self.tmp / 'data', status=126).stderr)

    def test_a_script_with_no_interpreter_line(self):
        script = self.tmp / 'script'
        script.write_text('exit 5\n')
        script.chmod(0o755)
        self.record(script, status=5)

    def test_a_folder_that_cannot_be_made_runs_nothing(self):
        self.dir.write_text('')
        done = self.record('echo', 'ran', status=1)
        self.assertEqual(done.stdout, '')
        self.assertIn(str(self.dir), done.stderr)

    def test_writerd_is_found_beside_tracebus_or_on_the_path(self):
        copy = shutil.copy(TRACEBUS, self.tmp)
        command = copy, 'record', '-o', self.dir, SPECIMENS, 'kinds'
        self.assertIn('cannot start writerd',
                      self.execute(*command, env={'PATH': str(self.tmp)}, status=1).stderr)
        self.execute(*command, env={'PATH': str(WRITERD.parent)})
        (self.tmp / 'writerd').symlink_to(WRITERD)
        self.execute(*command, env={'PATH': '/nowhere'})
        self.assertEqual(self.verify()['events'], 22)


class Command(RecordTest):
    def test_it_keeps_its_arguments_streams_and_signals(self):
        script = 'cat; echo "$@"; ls /proc/$$/fd; grep -E "^Sig(Blk|Ign)" /proc/self/status'
        command = 'sh', '-c', script, '-', '--help', '-o', 'a  b'
        recorded = self.tracebus('record', '-o', self.dir, *command, input='in\n')
        self.assertEqual(recorded.stdout, self.execute(*command, input='in\n').stdout)

    def test_closed_standard_streams(self):
        self.execute('sh', '-c', 'exec "$@" <&- >&- 2>&-', '-',
                     TRACEBUS, 'record', '-o', self.dir, SPECIMENS, 'kinds')
        self.assertEqual(self.verify()['events'], 11)

    def test_its_bus_is_private_and_removed(self):
        bus = self.record('sh', '-c', '"$0" kinds; echo $TRACEBUS_BUS', SPECIMENS).stdout.strip()
        self.assertRegex(bus, '^record-')
        self.assertEqual(glob.glob(f'/dev/shm/*{bus}*') + self.shared_memory(), [])

    def test_a_child_with_an_empty_environment_is_recorded(self):
        self.record('sh', '-c', 'env -i "$0" kinds; true', SPECIMENS)
        self.assertEqual(self.verify()['events'], 11)

    def test_and_so_is_one_whose_parent_has_gone(self):
        script = ('(sh -c \'read -r _ <"$1"; env -i "$0" kinds\' "$0" "$1" &) | '
                  '(echo >"$1"; cat)')
        os.mkfifo(self.tmp / 'go')
        self.record('sh', '-c', script, SPECIMENS, self.tmp / 'go')
        self.assertEqual(self.verify()['events'], 11)

    def test_a_child_of_another_user_is_reported(self):
        if os.geteuid() != 0:
            self.skipTest('only root can change its user')
        self.tmp.chmod(0o755)
        self.bus = f'user-{61000 + os.getpid() % 4000}'
        done = self.record('env', '-i', 'setpriv', f'--reuid={self.bus[5:]}',
                           shutil.copy(SPECIMENS, self.tmp), 'kinds')
        self.assertRegex(done.stderr, r'default bus, user-\d+, and is not recorded.*--group')

    def test_a_small_ring_makes_it_wait_and_lose_nothing(self):
        self.record(SPECIMENS, 'count', 100000, flags=['--ring-size', '64K'])
        totals = self.verify()
        self.assertEqual((totals['events'], totals['lost']), (100000, 0))

    def test_writerd_options_are_passed_on(self):
        self.record(SPECIMENS, 'kinds', flags=['--enable', '-*,gc', '--on-full=drop'])
        self.assertEqual([e['name'] for e in self.events('--name', '-tracebus.*')], ['gc'])

    def test_processes_that_outlive_it_are_named(self):
        release, hold = os.pipe()
        self.addCleanup(os.close, hold)
        script = ('(echo early; cat /dev/fd/$1) 2>&- | "$0" echo >"$2" 2>&- & echo $!; '
                  'until [ -s "$2" ]; do sleep 0.01; done')
        done = self.record('sh', '-c', script, SPECIMENS, release, self.tmp / 'out',
                           pass_fds=[release])
        os.close(release)
        self.assertIn(done.stdout.strip(), done.stderr)
        self.assertEqual(self.lines(), ['early'])


class Summary(RecordTest):
    def test_it_counts_this_run_and_gives_a_command_to_paste(self):
        self.dir = self.tmp / "it's a trace"
        self.record(SPECIMENS, 'kinds')
        summary = self.record(SPECIMENS, 'count', 1234).stderr.splitlines()[-1]
        self.assertRegex(summary, r'^tracebus: recorded 1,234 events in .*B, 0 lost, beside ')
        self.assertEqual(shlex.split(summary.partition('next: ')[2]),
                         ['tracebus', 'dump', str(self.dir)])

    def test_no_events_gets_a_cause(self):
        self.assertRegex(self.record('true').stderr, r'recorded no events; .*tbus_open')

    def test_no_snapshot_gets_a_cause(self):
        done = self.record(SPECIMENS, 'kinds', flags=['--flight'])
        self.assertIn('nothing asked for a snapshot', done.stderr)


class Signals(RecordTest):
    def test_they_reach_the_command(self):
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            with self.subTest(signal=number.name):
                self.dir = self.tmp / number.name
                recording, _ = self.start_echo()
                recording.send_signal(number)
                self.assertEqual(recording.wait(PATIENCE), 128 + number)
                self.assertEqual(list(self.dir.glob('*.tbs*')), self.segments())
                self.assertEqual(self.lines(), ['one'])

    def start_listener(self, **options):
        recording = self.start_recording(sys.executable, '-c', LISTENER, **options)
        self.assertEqual(recording.stdout.readline(), 'ready\n')
        return recording

    def test_every_one_that_can_be_caught_is_passed_on(self):
        recording = self.start_listener()
        for number in sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP,
                                                       signal.SIGCHLD, signal.SIGTERM}):
            recording.send_signal(number)
            self.assertEqual(recording.stdout.readline(), f'{number:d}\n')
        recording.terminate()
        self.assertEqual(recording.wait(PATIENCE), 0, recording.stderr.read())

    def test_one_that_the_command_sends_its_parent_does_not_come_back(self):
        recording = self.start_recording(
            sys.executable, '-c', 'import os; os.kill(os.getppid(), 10)\n' + LISTENER)
        self.assertEqual(recording.stdout.readline(), 'ready\n')
        recording.terminate()
        self.assertEqual((recording.stdout.read(), recording.wait(PATIENCE)), ('', 0))

    def test_job_control_stops_and_continues_both(self):
        recording = self.start_recording('sh', '-c', 'echo $$; exec cat', preexec_fn=os.setpgrp)
        command = recording.stdout.readline().strip()
        recording.send_signal(signal.SIGTSTP)
        self.assertEqual(os.waitid(os.P_PID, recording.pid, os.WSTOPPED).si_status, signal.SIGTSTP)
        self.assertEqual(state_of(command), 'T')
        recording.send_signal(signal.SIGCONT)
        self.emit(recording, 'running again')

    def test_a_shutdown_is_recorded_when_every_process_is_signalled(self):
        recording = self.start_recording('sh', '-c', 'trap "" TERM USR1; exec "$0" echo', SPECIMENS)
        self.emit(recording, 'before')
        children = Path(f'/proc/{recording.pid}/task/{recording.pid}/children').read_text().split()
        for number in signal.SIGUSR1, signal.SIGTERM:
            for pid in recording.pid, *map(int, children):
                os.kill(pid, number)
        for text in 'during', 'after':
            self.emit(recording, text)
            wait_for(lambda: text in self.tracebus('dump', self.dir, status=None).stdout, text)
        recording.stdin.close()
        self.assertEqual(recording.wait(PATIENCE), 0, recording.stderr.read())
        self.assertEqual(self.lines(), ['before', 'during', 'after'])

    def test_ctrl_c_reaches_the_command_once_and_spares_writerd(self):
        keyboard, terminal = pty.openpty()
        self.addCleanup(os.close, keyboard)
        recording = self.start_listener(
            stdin=terminal, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        os.close(terminal)
        # While record is stopped, a copy of its own could not merge with the terminal's.
        recording.send_signal(signal.SIGSTOP)
        os.write(keyboard, b'\x03')
        self.assertEqual(recording.stdout.readline(), f'{signal.SIGINT:d}\n')
        recording.send_signal(signal.SIGCONT)
        self.assertEqual(recording.stdout.readline(), f'{signal.SIGCONT:d}\n')
        recording.terminate()
        self.assertEqual(recording.stdout.read(), '')
        self.assertEqual(recording.wait(PATIENCE), 0, recording.stderr.read())

    def test_writerd_does_not_outlive_a_killed_record(self):
        recording, writerd = self.start_echo()
        recording.kill()
        wait_for(lambda: state_of(writerd) == 'Z', 'writerd to end')
        self.assertEqual(self.lines(), ['one'])
        self.assertEqual(self.shared_memory(), [])

    def test_a_killed_writerd_is_reported_and_its_rings_are_stored(self):
        recording, writerd = self.start_echo()
        os.kill(writerd, signal.SIGKILL)
        self.assertTrue(any('writerd ended early' in line for line in recording.stderr))
        self.emit(recording, 'two')
        recording.stdin.close()
        self.assertEqual(recording.wait(PATIENCE), 1)
        self.assertEqual(self.lines(), ['one', 'two'])
        self.assertEqual(self.shared_memory(), [])


class Examples(RecordTest):
    def test_hello(self):
        self.record(BUILD / 'examples' / 'hello')
        self.assertEqual([(e['kind'], e['name']) for e in self.events('--name', '-tracebus.*')],
                         2 * [('begin', 'greet'), ('mark', 'hello'), ('end', 'greet')])

    def test_every_request_of_the_demo_crosses_three_processes_and_comes_back(self):
        done = self.record(BUILD / 'examples' / 'demo', 5001)
        self.assertRegex(done.stdout, r'^5001 requests in \d+\.\d+ s')
        flows = collections.defaultdict(list)
        for event in self.events('--strict', '--name', 'request'):
            flows[event['id']].append(event['process_name'].partition('-')[0])
        self.assertEqual(list(flows.values()),
                         5001 * [['clients', 'frontend', 'worker', 'frontend', 'clients']])
        rebuilders = {event['process_name'] for event in self.events('--name', 'index.rebuild')}
        self.assertGreater(rebuilders, {'clients'})
