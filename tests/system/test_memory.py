"""Shared memory in proportion to use: growing rings, and the shares of /dev/shm and of a cgroup."""
import os
import shutil
import signal
import subprocess
from pathlib import Path

from faults import FaultTest, freeze
from harness import TRACEBUS, WRITERD, program, sanitizers, wait_for

CROWD = program('crowd')
MIB = 1 << 20


class CrowdTest(FaultTest):
    def crowd(self, *steps, prefix=(), **options):
        """Returns the process, and how many events it has emitted by its first break or its end."""
        process = self.spawn(*prefix, CROWD, *steps, **options)
        return process, int(process.stdout.readline())

    def go_on(self, process):
        print(file=process.stdin, flush=True)
        return int(process.stdout.readline())

    def finish(self, process):
        process.stdin.close()
        self.assertEqual(process.wait(), 0)

    def held(self):
        return sum(os.stat(path).st_blocks * 512 for path in self.regions())

    def totals(self):
        totals = self.verify(status=None)
        return totals['events'], totals['lost']

    def small_shm(self, size):
        """Returns a prefix for commands, and a function that tells how full their /dev/shm is."""
        inside, root = self.private_mounts(f'mount -t tmpfs -o size={size} tmpfs /dev/shm')

        def fullness():
            usage = shutil.disk_usage(f'{root}/dev/shm')
            return usage.used / usage.total
        return inside, fullness

    def require_plain_build(self):
        if sanitizers():
            self.skipTest("a sanitizer's own memory does not fit such limits")


class GrowthTest(CrowdTest):
    def test_idle_threads_and_children_hold_little(self):
        self.require_plain_build()
        daemon = self.start_writerd()
        process, emitted = self.crowd('idle-children', 200, 'idle-threads', 200)
        self.await_accounted(emitted)
        self.assertLess(self.held(), 100 * MIB)
        self.finish(process)
        self.stop_writerd(daemon)
        self.check(400)

    def test_the_bursts_that_need_no_writerd(self):
        for steps in (['emit', 130_000], ['thread', 120_000], ['child', 10_000],
                      ['idle-threads', 200, 'thread', 30_000]):
            with self.subTest(steps):
                process, emitted = self.crowd(*steps)
                self.finish(process)
                self.drain_once()
                totals = self.totals()
                shutil.rmtree(self.dir)
                self.assertEqual(totals, (emitted, 0))

    def test_writerd_makes_room_for_a_late_thread(self):
        daemon = self.start_writerd()
        process, _ = self.crowd('idle-threads', 200, 'break', 0, 'thread', 130_000)
        wait_for(lambda: self.held() > 20 * MIB, 'spare memory')
        freeze(daemon)
        emitted = self.go_on(process)
        daemon.send_signal(signal.SIGCONT)
        self.stop_writerd(daemon)
        self.assertEqual(self.totals(), (emitted, 0))

    def test_a_flight_recorder_keeps_a_whole_ring_of_each_busy_thread(self):
        self.start_writerd('--flight')
        process, _ = self.crowd('idle-threads', 3, 'break', 0, 'busy-threads', 3)
        wait_for(lambda: self.held() > 16 * MIB, 'spare memory')
        emitted = self.go_on(process)
        self.tracebus('snapshot')
        stored, lost = self.totals()
        self.assertEqual(stored + lost, emitted)
        self.assertGreater(stored, 3 * 122_000)  # all but one block of 4 MiB

    def test_a_chosen_size_is_reserved_at_once(self):
        self.require_plain_build()
        process, emitted = self.crowd('idle-threads', 3, env={'TRACEBUS_RING_SIZE': '2M'})
        self.assertAlmostEqual(self.held(), 4 * 2 * MIB, delta=MIB)

    def test_a_loss_begins_at_its_first_drop(self):
        producer = self.producer(env={'TRACEBUS_RING_SIZE': '32K'})
        self.ask(producer, 1004)  # exactly fills it
        self.hazard('count', 1)
        self.ask(producer, 1)
        self.hazard('count', 1)
        self.ask(producer, 1)
        self.drain_once()
        events = self.events()
        loss, = [event for event in events if event['kind'] == 'lost']
        before, within = [event for event in events if event['pid'] != producer.pid]
        self.assertEqual(loss['count'], 2)

        def kinds_at(event):
            return [e['kind'] for e in self.events('--from', event['ts'], '--to', event['ts'])]
        self.assertEqual(kinds_at(before), ['mark'])
        self.assertEqual(kinds_at(within), ['mark', 'lost'])


class ShareTest(CrowdTest):
    def test_most_of_dev_shm_is_left_however_many_join(self):
        inside, fullness = self.small_shm('32m')
        daemon = self.start_writerd(prefix=inside)
        process, emitted = self.crowd('busy-threads', 4, 'idle-children', 150, prefix=inside)
        self.assertLess(fullness(), 0.45)
        self.finish(process)
        self.stop_writerd(daemon)
        self.assertEqual(sum(self.totals()), emitted)

    def test_a_process_that_finds_the_bus_full_is_counted(self):
        inside, _ = self.small_shm('4m')
        process, emitted = self.crowd('idle-children', 80, prefix=inside)
        emitted += self.hazard('count', 7, prefix=inside)
        self.finish(process)
        self.execute(*inside, WRITERD, '--once', '--dir', self.dir)
        stored, lost = self.totals()
        self.assertEqual(stored + lost, emitted)
        self.assertGreater(lost, 7)

    def test_locked_memory_stays_within_the_share(self):
        self.require_plain_build()
        self.require_root()
        for steps in (['lock', 0, 'idle-threads', 16], ['idle-threads', 16, 'lock', 0]):
            inside, fullness = self.small_shm('32m')
            process, _ = self.crowd(*steps, prefix=inside)
            self.assertLess(fullness(), 0.25 if steps[0] == 'lock' else 0.45)
            self.finish(process)

    def test_a_limit_on_address_space_that_comes_after_opening(self):
        self.require_plain_build()
        process, emitted = self.crowd('limit', 48, 'idle-threads', 8, 'child', 5, 'use', 16)
        self.finish(process)
        self.drain_once()
        self.check(emitted)


class CgroupTest(CrowdTest):
    def limited_cgroup(self, limit):
        """The prefix of a command that is to run under this limit."""
        own = dict(line.split(':', 2)[1:] for line in Path('/proc/self/cgroup').read_text().split())
        folder, file = ((f'memory{own["memory"]}', 'memory.limit_in_bytes') if 'memory' in own
                        else ('', 'memory.max'))
        cgroup = Path('/sys/fs/cgroup', folder, self.bus)
        try:
            cgroup.mkdir()
            self.addCleanup(cgroup.rmdir)
            (cgroup / file).write_text(str(limit))
        except OSError as error:
            self.skipTest(f'cannot make a memory cgroup: {error}')
        return ['sh', '-c', f'echo $$ >{cgroup}/cgroup.procs; exec "$@"', 'sh']

    def test_neither_program_nor_writerd_passes_a_cgroups_limit(self):
        self.require_plain_build()
        limited = self.limited_cgroup(64 * MIB)
        daemon = self.start_writerd(prefix=limited)
        process, emitted = self.crowd('busy-threads', 20, 'use', 32, prefix=limited)
        self.assertLess(self.held(), 10 * MIB)
        self.finish(process)
        self.stop_writerd(daemon)
        self.assertEqual(sum(self.totals()), emitted)

    def test_writerd_backs_no_more_than_its_own_cgroup_allows(self):
        self.require_plain_build()
        daemon = self.start_writerd('--flight', prefix=self.limited_cgroup(32 * MIB))
        process, emitted = self.crowd('busy-threads', 20)
        self.tracebus('snapshot')
        self.stop_writerd(daemon)
        self.assertEqual(sum(self.totals()), emitted)


class LeftoverTest(CrowdTest):
    def test_beside_a_stopped_writerd(self):
        inside, fullness = self.small_shm('16m')
        daemon = self.start_writerd(prefix=inside)
        freeze(daemon)
        process, emitted = self.crowd('short-children', 60, prefix=inside)
        self.assertLess(fullness(), 0.45)
        self.finish(process)
        daemon.send_signal(signal.SIGCONT)
        self.stop_writerd(daemon)
        self.assertEqual(sum(self.totals()), emitted)
        self.assertIn('evicted', {event['reason'] for event in self.events('--name', 'none')})

    def test_a_daemon_that_outlives_record_leaves_nothing_more(self):
        inside, fullness = self.small_shm('64m')
        started = self.tmp / 'started'
        script = f'exec 3<&0; {CROWD} break 0 short-children 20 <&3 | (head -1 >{started}; cat) &' \
                 f' until [ -s {started} ]; do sleep 0.01; done'
        record = self.spawn(*inside, TRACEBUS, 'record', '--no-causes', '-o', self.dir, '--',
                            'sh', '-c', script, stderr=subprocess.DEVNULL)
        self.assertEqual(record.wait(), 0)
        before = fullness()
        self.assertEqual(self.go_on(record), 200_000)
        self.assertEqual(fullness(), before)

    def test_killed_records_are_kept_only_within_a_cap(self):
        inside, fullness = self.small_shm('32m')
        for _ in range(12):
            bus = f'record-{os.urandom(8).hex()}'
            process, _ = self.crowd('emit', 30_000, prefix=inside, env={'TRACEBUS_BUS': bus})
            self.finish(process)
        said = self.execute(*inside, TRACEBUS, 'record', '-o', self.dir, '--', 'true').stderr
        self.assertRegex(said, r'earlier records that were killed, with \d\d0,000 events')
        self.assertLess(fullness(), 0.15)
        self.execute(*inside, WRITERD, '--once', '--bus', bus,
                     '--dir', self.dir)
        self.assertEqual(sum(self.totals()), 30_000)
