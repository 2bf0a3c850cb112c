"""What writerd and its machine may suffer. Hundreds of kills are in test_torture.py."""
import errno
import fcntl
import os
import re
import resource
import shutil
import signal
from pathlib import Path

from faults import (HAZARDS, LOCK_READING, REGION_BEING_WRITTEN, RING_HEAD, RING_TAIL, FaultTest,
                    first_ring, freeze, peek, poke)
from harness import PATIENCE, WRITERD, program, wait_for
from tbs import Segment

UNDER_PTRACE = {'ASAN_OPTIONS': 'detect_leaks=0'}


class StartTest(FaultTest):
    def crowd(self):
        self.env['TRACEBUS_RING_SIZE'] = '64K'
        for process in [self.spawn(HAZARDS, 'count', 50) for _ in range(100)]:
            self.assertEqual(process.communicate(timeout=PATIENCE)[0], '50\n')

    def test_a_hundred_at_once_before_writerd_with_few_descriptors(self):
        self.crowd()
        self.execute('prlimit', '--nofile=40', WRITERD, '--dir', self.dir, '--once')
        self.check(5000)
        self.assertEqual(self.shared_memory(), [])

    def test_a_hundred_at_once_beside_writerd(self):
        daemon = self.start_writerd()
        self.crowd()
        self.stop_writerd(daemon)
        self.check(5000)

    def test_a_second_writerd_is_refused(self):
        first = self.start_writerd()
        seconds = [self.spawn(WRITERD, *arguments, stderr=-1) for arguments in (
            ['--dir', self.tmp / 'other'], ['--dir', self.dir, '--bus', f'{self.bus}.b'])]
        for second in seconds:
            self.assertIn(f'another writerd (pid {first.pid})', second.communicate()[1])
            self.assertEqual(second.returncode, 1)
        self.await_accounted(self.hazard('count', 1))

    def test_with_its_standard_descriptors_closed(self):
        self.hazard('count', 5)
        Path(f'/dev/shm/tracebus.{self.bus}.{"1" * 16}').write_bytes(b'something to speak of')
        held = self.producer()
        self.execute('sh', '-c', 'exec "$@" >&- 2>&-', 'sh', WRITERD, '--once', '--io',
                     'pwrite', '--dir', self.dir)
        self.assertEqual(self.verify()['events'], 5)
        self.assertEqual(self.hazard('count', 1) + self.ask(held, 1), 2)


class RestartTest(FaultTest):
    def test_restarts_under_load_leave_old_segments_alone(self):
        producer = self.producer(env={'TRACEBUS_ON_FULL': 'wait', 'TRACEBUS_RING_SIZE': '32K'})
        sealed = {}
        for _ in range(20):
            daemon = self.start_writerd()  # the last one may still be dying
            sealed = {**{path: path.read_bytes() for path in self.segments()}, **sealed}
            self.ask(producer, 1500)
            print(1500, file=producer.stdin, flush=True)
            daemon.kill()
            emitted = int(producer.stdout.readline())
        self.drain_once()
        self.check(emitted, None)
        self.assertEqual({path: path.read_bytes() for path in sealed}, sealed)

    def test_waiting_ends_with_writerd(self):
        daemon = self.start_writerd('--on-full', 'wait', '--ring-size', '32K')
        producer = self.producer()
        region, = self.regions()
        freeze(daemon)
        print(5000, file=producer.stdin, flush=True)
        wait_for(lambda: peek(region, first_ring(region) + RING_HEAD) == 1024, 'a full ring')
        daemon.kill()
        self.assertEqual(producer.stdout.readline(), '5000\n')
        self.drain_once()
        self.check(5000, 5000 - 1004)

    def test_recovery_frees_what_was_written_but_not_released(self):
        daemon = self.start_writerd('--ring-size', '32K')
        producer = self.producer()
        region, = self.regions()
        ring = first_ring(region)
        self.await_accounted(self.ask(producer, 1000))
        self.end(daemon)
        poke(region, ring + RING_TAIL, bytes(24))
        self.start_writerd()
        wait_for(lambda: peek(region, ring + RING_TAIL) == peek(region, ring + RING_HEAD),
                 'the ring to be released')
        self.check(1000)

    def test_recovery_reaches_a_region_that_is_locked_for_a_moment(self):
        daemon = self.start_writerd()
        producer = self.producer()
        region, = self.regions()
        self.await_accounted(self.ask(producer, 1000))
        self.end(daemon)
        self.end(producer)
        poke(region, first_ring(region) + RING_TAIL, bytes(24))
        poke(region, REGION_BEING_WRITTEN, b'\1')
        with open(region, 'r+b') as file:
            # As any process holds it while it lists the leftovers.
            fcntl.lockf(file, fcntl.LOCK_EX, 1, LOCK_READING)
            self.drain_once()
        self.drain_once()
        self.assertEqual(self.regions(), [])
        self.assertEqual(sum(len(Segment(path).events) for path in self.segments()), 1000)

    def test_recovery_keeps_what_follows_damage(self):
        daemon = self.start_writerd()
        for emitted in range(1, 4):
            self.hazard('zeros')
            self.await_accounted(emitted)
        self.end(daemon)
        segment, = self.dir.glob('*.open')
        data = segment.read_bytes()
        # Zeros from the start of a sector are what a write leaves that stopped there.
        at = next(found.start() for found in re.finditer(b'marker', data)
                  if (found.end() - 1) // 512 == (found.end() + 2) // 512)
        poke(segment, at, b'M')
        self.assertIn('is damaged', self.drain_once().stderr)
        self.assertEqual(self.verify(status=3)['events'], 2)

    def test_a_folder_that_another_writerd_has_taken_is_left_alone(self):
        first = self.start_writerd()
        producer = self.producer()
        self.await_accounted(self.ask(producer, 1))
        freeze(first)
        shutil.rmtree(self.dir)
        second = self.start_writerd('--bus', f'{self.bus}.b')
        self.await_accounted(self.hazard('count', 1, env={'TRACEBUS_BUS': f'{self.bus}.b'}))
        self.ask(producer, 1)
        first.send_signal(signal.SIGCONT)
        first.terminate()
        self.assertEqual(first.wait(PATIENCE), 1)
        self.assertEqual(self.segments(), [])
        self.stop_writerd(second)

    def test_names_that_every_segment_repeats_do_not_make_it_rotate(self):
        daemon = self.start_writerd('--segment-size', '64K')
        producer = self.spawn(HAZARDS, 'naming-code', 2000)
        for _ in range(5):
            self.await_accounted(self.ask(producer, 1))
        self.stop_writerd(daemon)
        self.assertEqual(len(self.segments()), 2)


class DebrisTest(FaultTest):
    def plant(self, suffix, data):
        path = Path(f'/dev/shm/tracebus.{self.bus}.{suffix}')
        path.write_bytes(data)
        return path

    def test_a_bad_control_object_is_replaced(self):
        for count, data in enumerate((b'', b'\0\0\0', b'abc', b'garbage!' * 9000), 1):
            self.plant('control', data)
            daemon = self.start_writerd()
            self.hazard('count', 1)
            self.stop_writerd(daemon)
            self.check(count)

    def test_a_producer_says_that_the_bus_is_garbage(self):
        self.plant('control', b'garbage!')
        self.assertEqual(self.execute(HAZARDS, 'count', 1).stdout, 'EPROTO\n0\n')

    def test_bad_regions_are_removed(self):
        for number, data in enumerate((b'', bytes(9000), b'abc', b'tbusrgn\2', b'junk' * 9000), 1):
            self.plant(f'{number:016x}', data)
        self.hazard('count', 1)
        self.assertIn('corrupted', self.drain_once().stderr)
        self.assertEqual(sorted(str(e.get('count', 1)) for e in self.events()),
                         ['1', 'None', 'None', 'None'])
        self.assertEqual(self.shared_memory(), [])

    def test_names_removed_under_load(self):
        daemon = self.start_writerd('--on-full', 'wait', '--ring-size', '32K')
        old = self.producer()
        self.await_accounted(self.ask(old, 10))
        print(5000, file=old.stdin, flush=True)
        self.remove_shared_memory()
        self.hazard('count', 10)
        self.await_message('made again')
        self.hazard('count', 5000)
        old.communicate('5000\n')
        self.stop_writerd(daemon)
        self.check(15020)
        self.assertEqual(self.shared_memory(), [])

    def test_a_process_that_no_successor_could_find_is_a_loss(self):
        daemon = self.start_writerd()
        producer = self.producer()
        self.await_accounted(self.ask(producer, 10))
        self.remove_shared_memory()
        self.stop_writerd(daemon)
        self.assertIn(f'process {producer.pid} (hazards) was removed', self.writerd_log())
        self.assertEqual([e.get('count', 1) for e in self.events()], [1] * 10 + [None])

    def test_retention_spares_what_is_not_its_own(self):
        self.hazard('count', 1)
        self.drain_once()
        own, = self.segments()
        others = [self.dir / name for name in ('notes.txt', 'kept.tbs', f'{own.name}.bak')]
        for path in others:
            shutil.copy(own, path)
        others.append(self.dir / '00000000-20200101T000000Z-00000000.tbs')
        others[-1].symlink_to('kept.tbs')
        for path in (own, *others):
            os.utime(path, (0, 0), follow_symlinks=False)
        self.drain_once('--keep-age', '1h', '--keep-size', '4K')
        self.assertCountEqual(self.dir.iterdir(), others)


class Writing:
    """Faults of the disk, for each way of writing."""

    def start(self, **options):
        if 'refused' in self.drain_once('--io', self.io, status=None).stderr:
            self.skipTest('io_uring is refused here')
        return self.start_writerd('--io', self.io, '--ring-size', '64K', **options)

    def suffer(self, daemon, begin, mend):
        producer = self.producer()
        self.ask(producer, 1000)
        daemon.send_signal(signal.SIGHUP)
        wait_for(self.segments, 'a sealed segment')
        self.await_accounted(self.ask(producer, 100))
        begin()
        wait_for(lambda: self.ask(producer, 500) and 'cannot write' in self.writerd_log(), 'it')
        self.ask(producer, 20000)
        self.assertGreaterEqual(self.verify()['events'], 1100)
        mend()
        self.await_accounted(self.ask(producer, 0))
        emitted = self.ask(producer, 10)
        self.stop_writerd(daemon)
        self.assertIn('lost', {event['kind'] for event in self.check(emitted, None)})
        self.assertEqual(list(self.dir.glob('*.open')), [])

    def test_a_full_disk_that_later_has_room(self):
        disk = self.tmp / 'disk'
        disk.mkdir()
        inside, root = self.private_mounts(f'mount -t tmpfs -o size=1m tmpfs {disk}')
        self.dir = Path(f'{root}{disk}/trace')
        ballast = self.dir.parent / 'ballast'

        def fill():
            with open(ballast, 'wb', buffering=0) as file:
                file.write(bytes(1 << 20))
        self.suffer(self.start(), fill, ballast.unlink)

    def test_short_writes(self):
        daemon = self.start()

        def limit(size):
            return lambda: resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (size, -1))
        self.suffer(daemon, limit(1500), limit(-1))

    def test_the_folder_is_removed(self):
        daemon = self.start()
        producer = self.producer()
        self.await_accounted(self.ask(producer, 100))
        freeze(daemon)
        shutil.rmtree(self.dir)
        daemon.send_signal(signal.SIGCONT)
        self.await_accounted(self.ask(producer, 50))
        self.stop_writerd(daemon)
        self.assertEqual([e.get('count') or e['fields']['n'] for e in self.events()],
                         [100, *range(100, 150)])
        self.assertIn('it was removed', self.writerd_log())


class UringTest(Writing, FaultTest):
    io = 'uring'

    def test_a_refusal_falls_back_to_pwrite(self):
        for count, (call, error) in enumerate([('setup', errno.EPERM), ('setup', errno.ENOSYS),
                                               ('setup', errno.ENOMEM), ('enter', errno.EPERM)], 1):
            self.hazard('count', 100)
            command = [program('refuse_uring'), call, error, WRITERD, '--once', '--dir', self.dir]
            done = self.execute(*command, '--io', 'uring', status=None)
            if done.returncode == 77:
                self.skipTest('seccomp is not available')
            self.assertEqual(done.returncode, 1)
            self.assertRegex(self.execute(*command).stderr, r'\A[^\n]*with pwrite instead\n\Z')
            self.check(100 * count)


class PwriteTest(Writing, FaultTest):
    io = 'pwrite'

    def strace(self, *options):
        self.require('strace')
        if self.execute('strace', 'true', status=None).returncode != 0:
            self.skipTest('ptrace is refused here')
        return ['strace', '-f', '-y', '-o', self.tmp / 'calls', *options]

    def test_an_io_error(self):
        self.hazard('count', 50000)
        done = self.execute(*self.strace('-e', 'inject=pwrite64:error=EIO:when=2'), WRITERD,
                            '--dir', self.dir, '--once', '--io', 'pwrite', '--segment-size', '32K',
                            env=UNDER_PTRACE)
        self.assertIn('Input/output error', done.stderr)
        self.check(50000)

    def test_repeated_errors_get_one_message(self):
        self.hazard('count', 10)
        done = self.execute(*self.strace('-e', 'inject=pwrite64:error=EIO'), WRITERD, '--dir',
                            self.dir, '--once', '--io', 'pwrite', env=UNDER_PTRACE, status=1)
        self.assertGreater(len(re.findall(r'open>.*INJECTED', (self.tmp / 'calls').read_text())), 1)
        self.assertEqual(done.stderr.count('cannot write to'), 1)
        self.drain_once()
        self.check(10)

    def test_what_is_synced(self):
        def calls():
            found = re.findall(r'(f\w*sync)\(\d+<[^>]*(open|trace)>|(rename)',
                               (self.tmp / 'calls').read_text())
            return [' '.join(filter(None, call)) for call in found]
        self.hazard('count', 1)
        # It ends with strace, which is its parent.
        tracer = self.start_writerd('--sync-interval', '10ms', '--transient', env=UNDER_PTRACE,
                                    prefix=self.strace('-e', 'fsync,fdatasync,/^rename'))
        wait_for(lambda: calls() == ['fdatasync open', 'fsync trace'], 'the open segment')
        os.kill(int(Path(f'/proc/{tracer.pid}/task/{tracer.pid}/children').read_text()),
                signal.SIGHUP)
        wait_for(lambda: calls()[2:] == ['fsync open', 'rename', 'fsync trace'], 'the seal')

    def test_a_full_disk_does_not_fill_the_memory(self):
        inside, root = self.private_mounts('mount -t tmpfs -o size=32m tmpfs /dev/shm')
        daemon = self.start_writerd('--io', 'pwrite', '--ring-size', '256K', prefix=inside)
        self.dir.rename(self.tmp / 'elsewhere')
        self.dir.write_text('a file in the way')
        self.hazard('short-processes', 40, prefix=inside)
        wait_for(lambda: shutil.disk_usage(f'{root}/dev/shm').used < 9 << 20, 'evictions')
        self.dir.unlink()
        self.stop_writerd(daemon)
        self.check(40, None)


class NamespaceTest(FaultTest):
    def test_two_producers_that_are_both_pid_1(self):
        for _ in range(2):
            self.hazard('count', 5, prefix=self.unshare('--pid', '--fork'), env=UNDER_PTRACE)
        self.drain_once()
        events = self.check(10)
        self.assertEqual({event['pid'] for event in events}, {1})
        self.assertEqual(len({event['process'] for event in events}), 2)
        self.tracebus('export', '--format', 'chrome', '-o', self.tmp / 'out.json', self.dir)
        marks = re.findall(r'.*"count".*', (self.tmp / 'out.json').read_text())
        self.assertEqual(len({re.search(r'"pid": ?(\d+)', mark)[1] for mark in marks}), 2)
