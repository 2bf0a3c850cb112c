"""writerd leaves room on the disk, and counts what it leaves out."""
import shutil
import signal
from pathlib import Path

from faults import FaultTest
from harness import wait_for

KIB = 1024


class ReserveTest(FaultTest):
    def setUp(self):
        super().setUp()
        disk = self.tmp / 'disk'
        disk.mkdir()
        _, root = self.private_mounts(f'mount -t tmpfs -o size=4m tmpfs {disk}')
        self.disk = Path(f'{root}{disk}')
        self.dir, self.ballast = self.disk / 'trace', self.disk / 'ballast'

    def leave_free(self, size):
        self.ballast.write_bytes(b'')
        self.ballast.write_bytes(bytes(shutil.disk_usage(self.disk).free - size))

    def reasons(self):
        return {event['reason'] for event in self.events('--name', 'none')}

    def test_events_are_counted_until_there_is_room_again(self):
        self.leave_free(450 * KIB)
        daemon = self.start_writerd('--on-full', 'wait')
        producer = self.producer()
        emitted = self.ask(producer, 1_000_000)
        daemon.send_signal(signal.SIGHUP)
        self.await_accounted(emitted)
        self.assertGreater(shutil.disk_usage(self.disk).free, 330 * KIB)
        self.assertEqual(self.reasons(), {'disk_full'})

        self.ballast.unlink()
        stored = self.verify()['events']

        def stores_again():
            nonlocal emitted
            emitted = self.ask(producer, 1)
            return self.verify(status=None)['events'] > stored
        wait_for(stores_again, 'new events')
        self.stop_writerd(daemon)
        self.check(emitted, None)
        self.assertEqual(self.writerd_log().count('that writerd leaves free'), 1)

    def test_a_successor_counts_what_a_killed_writerd_left_out(self):
        self.leave_free(380 * KIB)
        daemon = self.start_writerd('--on-full', 'wait', '--ring-size', '32K')
        emitted = self.ask(self.producer(), 20_000)
        self.end(daemon)
        self.ballast.unlink()
        self.drain_once()
        self.check(emitted, None)
        self.assertEqual(self.reasons(), {'disk_full'})

    def test_once_leaves_in_the_rings_what_does_not_fit(self):
        emitted = self.hazard('count', 100_000)
        self.leave_free(1000 * KIB)
        self.assertIn('leaves free', self.drain_once('--keep-free', '990K', status=1).stderr)
        self.drain_once('--keep-free', '0')
        self.check(emitted)
