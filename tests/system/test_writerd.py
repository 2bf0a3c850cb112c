"""writerd's ordinary work, through both ways of writing."""
import os
import signal
from collections import defaultdict

import tbs
from harness import PATIENCE, WRITERD, BusTest, parse_json, program, wait_for

API = program('api')


class Draining:
    """The tests that each way of writing must pass."""

    def start(self, *arguments):
        return self.start_writerd(*self.flags, *arguments)

    def setUp(self):
        super().setUp()
        probe = self.drain_once(*self.flags, status=None)
        if 'refused' in probe.stderr:
            self.skipTest(probe.stderr.strip())

    def ask(self, producer, count):
        print(count, file=producer.stdin, flush=True)
        return int(producer.stdout.readline())

    def check_every_value(self, processes, count):
        """Each is there once and in order, or counted at its place. Returns how many were lost."""
        expected = defaultdict(int)
        lost = 0
        events = self.events()
        for event in events:
            if event['kind'] == 'lost':
                lost += event['count']
            else:
                self.assertEqual(event['fields']['n'], expected[event['thread']])
            expected[event['thread']] += event.get('count', 1)
        self.assertEqual(list(expected.values()), [count] * processes)
        self.assertEqual([e['ts'] for e in events], sorted(e['ts'] for e in events))
        return lost

    def run_producers(self, processes, count):
        for producer in [self.spawn(API, 'count', count) for _ in range(processes)]:
            self.assertEqual(producer.wait(PATIENCE), 0)

    def test_waiting_loses_nothing_across_rotation(self):
        daemon = self.start('--on-full', 'wait', '--ring-size', '32K', '--segment-size', '32K')
        self.run_producers(4, 10000)
        self.stop_writerd(daemon)
        self.assertEqual(self.check_every_value(4, 10000), 0)
        self.assertGreater(len(self.segments()), 3)
        self.assertLess(max(path.stat().st_size for path in self.segments()), 34 << 10)
        self.assertEqual(self.shared_memory(), [])
        self.assertEqual(sorted(self.dir.iterdir()), self.segments())

    def test_dropping_counts_exactly(self):
        daemon = self.start('--ring-size', '32K')
        producer = self.spawn(API, 'on-demand')
        for _ in range(3):
            daemon.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
            emitted = self.ask(producer, 5000)
            daemon.send_signal(signal.SIGCONT)
            # The loss shows although the thread says no more.
            wait_for(lambda: self.accounted() == emitted, 'the loss')
        self.stop_writerd(daemon)
        self.assertGreater(self.check_every_value(1, emitted), 10000)

    def accounted(self):
        done = self.tracebus('verify', '--format', 'json', self.dir, status=None)
        return done.stdout and sum(parse_json(done.stdout)[key] for key in ('events', 'lost'))

    def test_sighup_seals_what_has_been_emitted(self):
        daemon = self.start()
        producer = self.spawn(API, 'on-demand')
        for sealed in (1, 2):
            self.ask(producer, 10)
            daemon.send_signal(signal.SIGHUP)
            wait_for(lambda: len(self.segments()) == sealed, 'a sealed segment')
        alone = self.events(path=self.segments()[1])
        self.assertEqual([(e['process_name'], e['name'], e['fields']['n']) for e in alone],
                         [('api', 'count', n) for n in range(10, 20)])

    def test_rotation_by_age(self):
        self.start('--segment-age', '50ms')
        self.ask(self.spawn(API, 'on-demand'), 1)
        wait_for(self.segments, 'a sealed segment')
        self.assertEqual(self.verify()['events'], 1)

    def test_a_restart_goes_on_where_the_last_stopped(self):
        producer = self.spawn(API, 'on-demand')
        for stop in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
            daemon = self.start()
            emitted = self.ask(producer, 100)
            wait_for(lambda: self.accounted() == emitted, 'the events')
            daemon.send_signal(stop)
            self.assertEqual(daemon.wait(PATIENCE), -stop if stop == signal.SIGKILL else 0)
        self.assertEqual([self.verify(path)['events'] for path in self.segments()], [100] * 3)


class UringTest(Draining, BusTest):
    flags = ('--io', 'uring')


class PwriteTest(Draining, BusTest):
    flags = ('--io', 'pwrite')


class ThreadsAndZstdTest(Draining, BusTest):
    flags = ('--threads', '3', '--compress', 'zstd')

    def test_waiting_loses_nothing_across_rotation(self):
        daemon = self.start('--on-full', 'wait', '--ring-size', '32K', '--segment-size', '8K')
        self.run_producers(4, 10000)
        self.stop_writerd(daemon)
        self.assertEqual(self.check_every_value(4, 10000), 0)
        self.assertGreater(len(self.segments()), 3)


class OptionsTest(BusTest):
    def size_on_disk(self):
        return sum(path.stat().st_size for path in self.segments())

    def test_zstd_makes_segments_smaller(self):
        """Each file is compared with its own bodies, because their timestamps vary in size."""
        saved = {}
        for compression in ('none', 'zstd'):
            self.dir = self.tmp / compression
            self.execute(API, 'count', 50000)
            self.drain_once('--compress', compression)
            self.assertEqual(self.verify()['events'], 50000)
            bodies = sum(batch['body_size'] for path in self.segments()
                         for batch in tbs.Segment(path).batches)
            saved[compression] = bodies - self.size_on_disk()
        self.assertLess(saved['none'], 0)
        self.assertGreater(saved['zstd'], 10000)

    def test_retention_by_size_keeps_the_newest(self):
        self.execute(API, 'count', 50000)
        self.drain_once('--keep-size', '64K')
        self.assertTrue(0 < self.size_on_disk() <= 64 << 10)
        kept = [e['fields']['n'] for e in self.events()]
        self.assertEqual(kept, list(range(kept[0], 50000)))
        self.assertGreater(kept[0], 0)

    def test_retention_by_age(self):
        for _ in range(2):
            self.execute(API, 'count', 1)
            self.drain_once()
        old, new = self.segments()
        os.utime(old, (0, 0))
        self.drain_once('--keep-age', '1h30m')
        self.assertEqual(self.segments(), [new])
        self.start_writerd('--keep-age', '300ms')
        wait_for(lambda: not self.segments(), 'an idle writerd to delete it')

    def test_cpus_binds_every_thread(self):
        cpu = max(os.sched_getaffinity(0))
        daemon = self.start_writerd('--cpus', f'{cpu}-{cpu}', '--threads', '2')
        tasks = os.listdir(f'/proc/{daemon.pid}/task')
        self.assertGreaterEqual(len(tasks), 3)
        for task in tasks:
            self.assertEqual(os.sched_getaffinity(int(task)), {cpu})

    def test_mistakes_get_one_line_with_the_remedy(self):
        for arguments, status, remedy in [
                ([], 2, '--dir DIR'),
                (['traces'], 2, 'use --dir'),
                (['--dir', self.dir, '--segment-size', 'huge'], 2, 'such as'),
                (['--dir', self.dir, '--segment-size', '10'], 2, 'at least 4K'),
                (['--dir', self.dir, '--segment-size', '2M', '--keep-size', '1M'], 2, 'raise it'),
                (['--dir', self.dir, '--keep-size', '0'], 2, 'leave'),
                (['--dir', self.dir, '--keep-age', '5'], 2, 'with its unit'),
                (['--dir', self.dir, '--ring-size', '1K'], 2, '32K to 1G'),
                (['--dir', self.dir, '--on-full', 'spin'], 2, 'drop|wait'),
                (['--dir', self.dir, '--bus', 'a/b'], 2, 'letters'),
                (['--dir', self.dir, '--group', 'no such group'], 2, 'groupadd'),
                (['--dir', self.dir, '--ready-fd', '99'], 2, 'open descriptor'),
                (['--dir', self.dir, '--cpus', '3-1'], 2, 'such as'),
                (['--dir', self.dir, '--threads', '0'], 2, 'leave'),
                (['--dir', '/dev/null/x'], 1, 'choose a folder')]:
            done = self.execute(WRITERD, '--once', *arguments, status=status)
            self.assertEqual(done.stderr.count('\n'), 1, done.stderr)
            self.assertIn(remedy, done.stderr)
        self.assertEqual(self.shared_memory(), [])
