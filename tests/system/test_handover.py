"""--on-rotate: each sealed segment reaches the command, whatever fails on the way."""
import os
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, TRACEBUS, WRITERD, BusTest, program, wait_for

API = program('api')
COPY = 'cp "$1" "$OUT"'


def has_ended(pid):
    try:
        return Path(f'/proc/{pid}/stat').read_text().rpartition(') ')[2][0] == 'Z'
    except (FileNotFoundError, ProcessLookupError):
        return True


class Handover(BusTest):
    def setUp(self):
        super().setUp()
        self.out = self.tmp / 'out'
        self.out.mkdir()
        self.env.update(OUT=str(self.out), TMP=str(self.tmp))

    def seal_one(self, daemon):
        before = set(self.segments())
        self.execute(API, 'count', 10)
        daemon.send_signal(signal.SIGHUP)
        return wait_for(lambda: set(self.segments()) - before, 'a sealed segment').pop()

    def pending(self):
        return sorted(path.name[1:-len('.pending')] for path in self.dir.glob('.*.pending'))

    def arrived(self):
        return sorted(path.name for path in self.out.iterdir())

    def note(self, name):
        """The line that a command writes to $TMP/name."""
        path = self.tmp / name
        wait_for(lambda: path.exists() and path.read_text().endswith('\n'), f'the note {name}')
        return path.read_text().strip()

    def test_each_segment_goes_once_and_in_order(self):
        self.record(API, 'count', 5000,
                    flags=['--segment-size', '4K', '--ring-size', '32K',
                           '--on-rotate', f'{COPY} && echo "$1" >>"$TMP/log"'])
        self.assertGreater(len(self.segments()), 2)
        self.assertEqual(self.note('log').split('\n'), list(map(str, self.segments())))
        self.assertEqual(self.verify(self.out)['events'], 5000)
        self.assertEqual(sorted(self.dir.iterdir()), self.segments())

    def test_the_command_may_move_the_segment(self):
        done = self.record(API, 'count', 10, flags=['--on-rotate', 'mv "$1" "$OUT"'])
        self.assertIn('--on-rotate moved them', done.stderr)
        self.assertEqual(self.verify(self.out)['events'], 10)
        self.assertEqual(list(self.dir.iterdir()), [])

    def test_the_path_is_one_argument_and_never_shell_text(self):
        self.dir = self.tmp / '''a b;touch x;$(touch x)`touch x`'"*é'''
        for command, expected in [
            ('printf "<%s>"', '<@>'),
            ('printf "<%s>" \n', '<@>'),
            ('printf "<%s>" "$1" last', '<@><last>'),
            ('printf "<%s>" "${1}" "$@"', '<@><@>'),
            ('''printf "<%s>" '$1' \\$1''', '<$1><$1><@>'),
            ('''printf "<%s>" "it's $1"''', "<it's @>"),
        ]:
            with self.subTest(command=command):
                self.execute(API, 'count', 1)
                done = self.drain_once('--on-rotate', command, cwd=self.tmp)
                self.assertEqual(done.stdout, expected.replace('@', str(self.segments()[-1])))
        self.assertFalse((self.tmp / 'x').exists())

    def test_the_command_inherits_no_descriptor_and_no_signal_setting(self):
        self.execute(API, 'count', 1)
        with open(self.tmp / 'inherited', 'w') as extra:
            done = self.drain_once(
                '--on-rotate', 'ls /proc/self/fd; exec grep ^Sig /proc/self/status # $1',
                pass_fds=[extra.fileno()],
                preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
        self.assertRegex(done.stdout, r'\A0\n1\n2\n3\nSig')  # 3 is the listing itself
        self.assertRegex(done.stdout, r'SigBlk:\s+0+\nSigIgn:\s+0+(18)?0{7}\n')  # glibc's own two

    def test_a_failing_segment_is_retried_and_holds_up_no_other(self):
        daemon = self.start_writerd(
            '--on-rotate', f'case $1 in */00000001-*) test -e "$TMP/mended" ;; esac && {COPY}')
        first, second = self.seal_one(daemon), self.seal_one(daemon)
        wait_for(lambda: self.pending() == [first.name], 'the second to go')
        self.assertEqual(self.arrived(), [second.name])
        self.assertIn(f'--on-rotate exited with status 1 for {first}', self.writerd_log())
        self.assertEqual(self.tracebus('verify', self.dir).stderr, '')
        (self.tmp / 'mended').touch()
        wait_for(lambda: not self.pending(), 'the retry')
        self.assertEqual(self.arrived(), [first.name, second.name])

    def test_a_restart_hands_over_what_was_pending_or_open(self):
        daemon = self.start_writerd('--on-rotate', 'false')
        self.seal_one(daemon)
        self.seal_one(daemon).unlink()
        self.execute(API, 'count', 10)
        wait_for(lambda: list(self.dir.glob('*.open')), 'an open segment')
        daemon.kill()
        daemon.wait()
        done = self.drain_once('--on-rotate', 'false', status=1)
        self.assertIn('segments were not handed over', done.stderr)
        self.drain_once('--on-rotate', COPY)
        self.assertEqual(self.verify(self.out)['events'], 20)
        self.assertEqual(sorted(self.dir.iterdir()), self.segments())

    def test_retention_names_what_it_deletes_too_early(self):
        daemon = self.start_writerd('--on-rotate', 'false')
        old = self.seal_one(daemon)
        self.stop_writerd(daemon)
        self.assertIn('1 segment was not handed over', self.writerd_log())
        self.execute(API, 'count', 10)
        self.drain_once()
        for path in self.segments():
            os.utime(path, (0, 0))
        said = self.drain_once('--keep-age', '1h').stderr
        self.assertEqual(said.count('before it was handed over'), 1)
        self.assertIn(f'deleted {old} before', said)
        self.assertEqual(list(self.dir.iterdir()), [])

    def test_a_hung_command_holds_up_neither_draining_nor_stopping(self):
        hang = 'trap "" TERM; sleep 1000 & echo $! >"$TMP/$NOTE"; wait # $1'
        daemon = self.start_writerd('--on-rotate', hang, env={'NOTE': 'daemon'})
        record = self.spawn(TRACEBUS, 'record', '-o', self.out, '--on-rotate', hang, API, 'count',
                            1, env={'NOTE': 'record'}, stderr=subprocess.PIPE)
        self.seal_one(daemon)
        sleepers = [self.note('daemon'), self.note('record')]
        self.seal_one(daemon)
        self.assertIsNone(record.poll())
        record.send_signal(signal.SIGINT)
        self.stop_writerd(daemon)
        self.assertEqual(record.wait(PATIENCE), 1)
        self.assertIn('1 segment was not handed over', record.stderr.read())
        self.assertEqual(len(self.pending()), 2)
        wait_for(lambda: all(map(has_ended, sleepers)), 'the commands to end')

    def test_an_empty_command_is_refused(self):
        done = self.execute(WRITERD, '--dir', self.dir, '--on-rotate', ' ', status=2)
        self.assertIn('give a command', done.stderr)
