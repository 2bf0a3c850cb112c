"""What a traced process may do, or suffer. SIGKILL at every step is in test_torture.py."""
import glob
import os
import random
import shutil
import signal
import struct

from faults import (HAZARDS, REGION_RING_COUNT, REGION_TABLE_SIZE, RING_HEAD, RING_RECORDS, TABLE,
                    FaultTest, first_ring, peek, poke)
from harness import PATIENCE, program, sanitizers, wait_for

SCALE = int(os.environ.get('TEST_SCALE', 1))  # multiplies the numbers of threads and processes


def distinct(events, key):
    return len({event[key] for event in events})


class ChildrenTest(FaultTest):
    def test_children_trace_under_their_own_pids(self):
        for how in ('fork', 'clone'):
            self.dir = self.tmp / how
            daemon = self.start_writerd('--on-full', 'wait', '--ring-size', '256K')
            emitted = self.hazard('forking', how, 20)
            self.stop_writerd(daemon)
            events = self.check(emitted)
            self.assertEqual([distinct(events, key) for key in ('process', 'pid', 'thread')],
                             [21, 21, 22])
            self.assertEqual(self.shared_memory(), [])

    def test_daemon(self):
        self.assertEqual(self.hazard('daemonizing'), 10)
        self.drain_once()
        self.assertEqual(distinct(self.check(10), 'pid'), 2)

    def test_an_orphan_with_every_site_disabled_can_be_enabled(self):
        daemon = self.start_writerd('--enable', '-*')
        parent = self.spawn(HAZARDS, 'daemonizing')
        parent.wait(PATIENCE)
        self.stop_writerd(daemon)  # which removes the parent's region
        self.start_writerd('--enable', 'count')
        self.assertEqual(parent.stdout.readline(), '5\n')
        self.await_accounted(5)
        self.assertNotEqual(self.check(5)[0]['pid'], parent.pid)

    def test_a_confined_worker_is_counted_or_stored(self):
        self.require_root()
        (self.tmp / 'empty').mkdir()
        (self.tmp / 'furnished/dev/shm').mkdir(parents=True)
        for how in ('setuid', self.tmp / 'empty', self.tmp / 'furnished'):
            for preparation, lost in (('none', 10), ('prepared', 0)):
                with self.subTest(how=how, preparation=preparation):
                    shutil.rmtree(self.dir, ignore_errors=True)
                    self.hazard('confined', how, preparation)
                    self.drain_once()
                    self.check(10, lost)
        self.assertEqual(os.listdir(self.tmp / 'furnished/dev/shm'), [])

    def test_exec(self):
        self.execute(HAZARDS, 'executing', program('api'), 'count', 3)
        self.drain_once()
        events = self.check(10)
        self.assertEqual([e['process_name'] for e in events], ['hazards'] * 7 + ['api'] * 3)
        self.assertEqual((distinct(events, 'pid'), distinct(events, 'process')), (1, 2))


class HabitsTest(FaultTest):
    def run_and_check(self, *arguments, lost=0):
        emitted = self.hazard(*arguments)
        self.drain_once()
        return self.check(emitted, lost)

    def test_closing_every_descriptor(self):
        own = self.tmp / 'own'
        own.write_text('untouched')
        self.assertEqual(len(self.run_and_check('closing', own)), 15)
        self.assertEqual(own.read_text(), 'untouched')

    def test_several_copies_of_libbus_are_one_process(self):
        second = shutil.copy(program('libplugin-own-copy.so'), self.tmp)
        self.hazard('loading', 2, 'work', program('libplugin-own-copy.so'), second)
        self.assertEqual(len(self.regions()), 5)  # the host, and each time that a copy is loaded
        self.drain_once()
        self.assertEqual(distinct(self.check(4), 'process'), 1)

    def test_a_plugin_that_comes_and_goes(self):
        plugin = shutil.copy(program('libplugin.so'), self.tmp)
        self.hazard('loading', 1000, 'work', plugin,
                    env={'LD_LIBRARY_PATH': str(program('../../libbus'))})
        os.unlink(plugin)
        for region in self.regions():
            with open(region, 'rb') as file:
                self.assertLessEqual(file.read(1 << 18).count(b'plugin.work'), 1)
        self.drain_once()
        self.assertEqual({event['name'] for event in self.check(1000)}, {'plugin.work'})

    def test_a_copy_that_is_never_opened_uses_up_no_thread_keys(self):
        self.hazard('loading', 1100, 'idle', program('libplugin-own-copy.so'))

    def test_constructors_destructors_and_atexit(self):
        self.assertEqual(distinct(self.run_and_check('edges'), 'thread'), 41)

    def test_racing_with_close_open_and_exit(self):
        self.hazard('reopening', 100, env={'TRACEBUS_RING_SIZE': '32K'})
        self.drain_once()
        events = self.events()
        self.assertEqual({event['name'] for event in events if 'name' in event}, {'racing'})
        self.assertNotIn(None, [event.get('count', 0) for event in events])

    def test_a_signal_handler_that_emits(self):
        daemon = self.start_writerd('--on-full', 'wait')
        emitted = self.hazard('signalled', 500)
        self.stop_writerd(daemon)
        totals = self.verify()
        self.assertEqual(totals['events'] + totals['lost'], emitted)
        self.assertLessEqual(totals['lost'], 510)  # only a handler's events

    def test_last_words_are_readable_with_no_flush(self):
        self.start_writerd()
        for emitted, how in enumerate(('sleep', '_exit', 'abort'), 1):
            self.spawn(HAZARDS, 'last-words', how)
            self.await_accounted(emitted)
        self.check(3)
        self.assertEqual(self.segments(), [])

    def test_stopped_inside_an_event(self):
        daemon = self.start_writerd()
        stopped = self.spawn(HAZARDS, 'interrupted', 'stop')
        os.waitid(os.P_PID, stopped.pid, os.WSTOPPED)
        self.await_accounted(1 + self.hazard('count', 100))
        self.end(daemon)
        self.drain_once()
        stopped.send_signal(signal.SIGCONT)
        self.assertEqual(stopped.wait(PATIENCE), 0)
        self.drain_once()
        self.check(107)

    def test_jumping_out_of_an_event(self):
        self.assertEqual(len(self.run_and_check('interrupted', 'jump', lost=2)), 5)


class CrowdsTest(FaultTest):
    def crowd(self, case, count, *options):
        daemon = self.start_writerd(*options)
        emitted = self.hazard(case, count)
        self.stop_writerd(daemon)
        self.assertEqual(self.shared_memory(), [])
        return emitted

    def test_short_threads_share_a_few_rings(self):
        count = 5000 * SCALE
        self.hazard('short-threads', count)
        self.assertLess(peek(self.regions()[0], REGION_RING_COUNT, 'I'), 40 + SCALE)
        self.drain_once()
        self.assertEqual(distinct(self.check(count), 'thread'), count)

    def test_a_reused_id_is_a_new_thread(self):
        if not os.path.exists('/proc/sys/kernel/ns_last_pid'):
            self.skipTest('this kernel does not let us choose an id')
        self.hazard('reused-id', prefix=self.unshare('--pid', '--fork', '--mount-proc'),
                    env={'ASAN_OPTIONS': 'detect_leaks=0'})
        self.drain_once()
        events = self.check(2)
        self.assertEqual((distinct(events, 'tid'), distinct(events, 'thread')), (1, 2))

    def test_a_thread_leaves_a_ring_that_stops_overwriting_as_it_is_taken(self):
        producer = self.spawn(HAZARDS, 'successive-threads', 5000, 7,
                              env={'TRACEBUS_RING_SIZE': '32K'})
        self.assertEqual(producer.stdout.readline(), '5000\n')
        collector = self.start_writerd('--collect', '--dir', self.tmp / 'collected')
        self.assertEqual(self.ask(producer, 0), 5001)
        self.stop_writerd(collector)
        self.assertEqual(self.ask(producer, 0), 5007)
        producer.wait()
        self.drain_once()
        events = self.check(5007, 5000 - 1004)
        self.assertEqual(sum(event['thread'] == events[-1]['thread'] for event in events), 7)

    def test_a_flood_starves_nobody(self):
        self.start_writerd('--on-full', 'wait', '--ring-size', '64K')
        flooder, quiet = self.producer(), self.producer()
        print(1 << 60, file=flooder.stdin, flush=True)
        self.ask(quiet, 10000)
        self.end(flooder)
        wait_for(lambda: len(self.events('--pid', quiet.pid)) == 10000, 'the quiet one')

    def test_two_thousand_live_threads(self):
        self.assertEqual(distinct(self.check(self.crowd('live-threads', 2000)), 'thread'), 2000)

    def test_threads_beyond_the_budget_are_counted(self):
        self.env['TRACEBUS_BUDGET'] = '256K'
        self.assertIn('lost', {e['kind'] for e in self.check(self.crowd('live-threads', 50), None)})

    def test_short_processes(self):
        count = 250 * SCALE
        emitted = self.crowd('short-processes', count, '--ring-size', '32K')
        self.assertEqual(distinct(self.check(emitted), 'process'), count)

    def test_a_hundred_thousand_sites(self):
        self.execute(program('api'), 'names', 100000, env={'TRACEBUS_RING_SIZE': '16M'})
        self.drain_once()
        totals = self.verify()
        self.assertEqual((totals['events'], totals['lost']), (200000, 0))


class ShortageTest(FaultTest):
    def refused(self, *prefix, **options):
        done = self.execute(*prefix, HAZARDS, 'forking', 'fork', 2, **options)
        self.assertEqual((done.stdout.split()[1:], done.stderr), (['0'], ''))
        return done.stdout.split()[0]

    def test_no_usable_shared_memory(self):
        small = 'mount -t tmpfs -o size=1m tmpfs /dev/shm'
        for error, script in [('ENOENT', 'mount -t tmpfs tmpfs /dev'),
                              ('EROFS', 'mount -t tmpfs -o ro tmpfs /dev/shm'),
                              ('ENOSPC', f'{small}; fallocate -l 1m /dev/shm/x'),
                              ('ENOSPC', f'{small}; fallocate -l 980k /dev/shm/x')]:
            self.assertEqual(self.refused(*self.private_mounts(script)[0]), error)

    def test_no_descriptor(self):
        self.assertEqual(self.refused(env={'NO_DESCRIPTORS': '1'}), 'EMFILE')

    def test_a_limit_on_file_size(self):
        self.assertEqual(self.refused('prlimit', '--fsize=4096'), 'EFBIG')
        self.hazard('count', 10, prefix=['prlimit', '--fsize=1000000'])
        self.drain_once()
        self.check(10)

    def test_an_empty_environment(self):
        inside, root = self.private_mounts('mount -t tmpfs tmpfs /dev/shm')
        self.hazard('count', 10, prefix=[*inside, 'env', '-i'])
        self.stop_writerd(self.start_writerd('--bus', '', prefix=inside))
        self.check(10)

    def test_a_container_s_64_mib(self):
        inside, root = self.private_mounts('mount -t tmpfs -o size=64m tmpfs /dev/shm')
        emitted = self.hazard('live-threads', 500, prefix=inside)
        self.stop_writerd(self.start_writerd(prefix=inside))
        self.check(emitted, None)
        self.assertEqual(os.listdir(f'{root}/dev/shm'), [])

    def test_leftovers_are_capped_and_counted(self):
        inside, root = self.private_mounts('mount -t tmpfs -o size=16m tmpfs /dev/shm')
        self.hazard('short-processes', 40, prefix=inside, env={'TRACEBUS_RING_SIZE': '256K'})
        self.assertLess(shutil.disk_usage(f'{root}/dev/shm').used, 6 << 20)
        self.stop_writerd(self.start_writerd(prefix=inside))
        self.assertEqual(self.check(40, None)[-1]['kind'], 'lost')

    def test_a_leftover_that_a_flight_recorder_trimmed_is_counted(self):
        if sanitizers():
            self.skipTest("a sanitizer's own data takes room in the table of sites")
        inside, root = self.private_mounts('mount -t tmpfs -o size=16m tmpfs /dev/shm')
        daemon = self.start_writerd('--flight', '--ring-size', '1M', prefix=inside)
        self.hazard('count', 1000, prefix=inside)
        region, = glob.glob(f'{root}/dev/shm/*.{"?" * 16}')
        wait_for(lambda: os.stat(region).st_blocks < 2048, 'its unused records to be freed')
        self.stop_writerd(daemon)
        for _ in range(8):
            self.hazard('count', 10, prefix=inside, env={'TRACEBUS_RING_SIZE': '1M'})
        self.assertFalse(os.path.exists(region))
        self.stop_writerd(self.start_writerd(prefix=inside))
        self.check(1080, None)

    def test_a_wrecked_leftover_does_not_hurt_who_evicts_it(self):
        inside, root = self.private_mounts('mount -t tmpfs -o size=16m tmpfs /dev/shm')
        self.hazard('count', 1, prefix=inside)
        region, = glob.glob(f'{root}/dev/shm/*.{"?" * 16}')
        poke(region, REGION_TABLE_SIZE, struct.pack('Q', 32 << 20))
        poke(region, 8 << 20, bytes(3 << 20))
        with open(f'{root}/dev/shm/ballast', 'w') as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(ballast.name).free)
        self.hazard('count', 1, prefix=inside)
        self.assertFalse(os.path.exists(region))


class WreckTest(FaultTest):
    def wreck(self, damage):
        """Returns the exit status of the process whose region it was."""
        daemon = self.start_writerd('--ring-size', '64K')
        wrecker = self.producer()
        region, = self.regions()
        bystander = self.producer()
        self.await_accounted(self.ask(wrecker, 10))
        daemon.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, daemon.pid, os.WSTOPPED)
        self.ask(wrecker, 10)
        damage(region)
        daemon.send_signal(signal.SIGCONT)
        self.await_message(f'process {wrecker.pid} (hazards) has corrupted its region')
        self.ask(bystander, 100)
        wrecker.communicate('5000\n')
        self.end(bystander)
        self.stop_writerd(daemon)
        self.assertEqual([e['fields']['n'] for e in self.events('--pid', bystander.pid)],
                         list(range(100)))
        self.assertIn(None, [e.get('count', 0) for e in self.events('--pid', wrecker.pid)])
        self.assertEqual(self.shared_memory(), [])
        return wrecker.returncode

    def scribble(self, offset_in, size):
        noise = random.Random(1).randbytes(size)
        self.assertEqual(self.wreck(lambda region: poke(region, offset_in(region), noise)), 0)

    def test_the_header_and_the_table(self):
        self.scribble(lambda region: 0, TABLE + 4096)

    def test_the_head(self):
        self.scribble(lambda region: first_ring(region) + RING_HEAD, 8)

    def test_the_records(self):
        self.scribble(lambda region: first_ring(region) + RING_RECORDS, 64 << 10)

    def test_the_whole_ring(self):
        self.scribble(first_ring, 64 << 10)

    def test_truncation(self):
        self.wreck(lambda region: os.truncate(region, 0))

    def test_the_bus_s_magic_is_put_back(self):
        self.start_writerd()
        control, = self.shared_memory()
        magic = peek(control, 0)
        poke(control, 0, b'wild')
        wait_for(lambda: peek(control, 0) == magic, 'the repair')
        self.await_accounted(self.hazard('count', 1))
