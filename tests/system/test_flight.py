"""The flight recorder: what triggers it, and what a snapshot holds."""
import contextlib
import os
import shutil
import signal
import time

from harness import PATIENCE, TRACEBUS, WRITERD, wait_for
from piloting import PILOT, PilotTest

RECORDS = 1024  # in a ring of 32K


class Flight(PilotTest):
    def start(self, *arguments):
        return self.start_writerd('--flight', '--ring-size', '32K', *arguments)

    def reasons(self):
        return [notice['reason'] for notice in self.fields('tracebus.snapshot')]

    def await_serving(self):
        """writerd reports what it has written only after it has served the triggers for it."""
        def is_reported():
            with contextlib.suppress(FileNotFoundError):  # a segment was sealed meanwhile
                sizes = [path.stat().st_size for path in self.dir.glob('*.tbs*')]
                return self.status()['writerd']['bytes_written'] >= sum(sizes)
        wait_for(is_reported, 'writerd to report')

    def test_nothing_is_written_until_asked(self):
        daemon = self.start()
        pilot = self.pilot()
        self.tell(pilot, 'tick 50000', 'leave')
        daemon.send_signal(signal.SIGHUP)
        self.stop_writerd(daemon)
        self.assertEqual(list(self.dir.iterdir()), [])

    def test_a_snapshot_holds_every_process_and_says_where_its_history_begins(self):
        self.start()
        busy, quiet, gone = self.pilot(), self.pilot(), self.pilot()
        self.tell(busy, 'tick 50000')
        self.tell(quiet, 'tick 10')
        self.tell(gone, 'tick 20', 'leave')
        gone.wait(PATIENCE)
        self.assertEqual(self.snapshot(), [str(path) for path in self.segments()])
        events = self.events()
        self.assertEqual(self.account(events), [10, 20, 50000])
        history = [event for event in events if event['pid'] == busy.pid]
        self.assertEqual((history[0]['kind'], history[0]['reason']), ('lost', 'overwritten'))
        self.assertGreater(len(history), RECORDS / 2)
        self.assertEqual(self.fields('tracebus.snapshot'),
                         [{'reason': 'tracebus snapshot', 'triggers': 1}])
        wait_for(lambda: len(self.regions()) == 2, 'the dead process to be freed')

    def test_overlapping_snapshots_stand_alone_and_read_as_one(self):
        self.start()
        pilot = self.pilot()
        self.tell(pilot, 'tick 5000')
        self.snapshot()
        self.tell(pilot, 'tick 100')
        [second] = self.snapshot()
        self.assertEqual(self.account(self.events()), [5100])
        self.assertEqual(self.account(self.events(path=second)), [5100])
        self.assertLess(self.ticks(path=second)[0], 4700)
        self.assertEqual(len(self.fields('tracebus.snapshot', path=second)), 1)

    def check_lead_up(self, events, trigger):
        stored = {event['fields'].get('n') for event in events if 'fields' in event}
        self.assertLessEqual(set(range(trigger - RECORDS // 4, trigger + 1)), stored)

    def test_the_lead_up_survives_a_busy_ring_and_a_late_writerd(self):
        daemon = self.start()
        pilot = self.pilot()
        daemon.send_signal(signal.SIGSTOP)
        self.tell(pilot, 'rush 100000')
        daemon.send_signal(signal.SIGCONT)
        self.await_segments()
        self.check_lead_up(self.events(), 100000)
        self.assertEqual(self.reasons(), [f'trigger alarm in pilot (pid {pilot.pid})'])

        # Within the second these two are coalesced, and each still has its own lead-up.
        for trigger in 300001, 500002:
            self.tell(pilot, 'rush 100000')
            wait_for(lambda: {'n': trigger} in self.fields('alarm'), 'the trigger to be stored')
            self.check_lead_up(self.events(), trigger)
            self.await_serving()
        self.snapshot()
        self.assertEqual(self.account(self.events()), [600003])

    def test_a_ring_s_first_lap_does_not_erase_an_early_trigger(self):
        daemon = self.start()
        pilot = self.pilot()
        daemon.send_signal(signal.SIGSTOP)
        self.tell(pilot, 'tick 10', 'trigger 1', 'tick 100000')
        daemon.send_signal(signal.SIGCONT)
        self.await_segments()
        self.assertEqual((self.ticks()[:10], self.fields('alarm')), (list(range(10)), [{'n': 10}]))

    def test_a_storm_is_coalesced_and_counted(self):
        started = time.monotonic()
        daemon = self.start()
        pilot = self.pilot()
        for _ in range(200):
            self.tell(pilot, 'trigger 500')
            time.sleep(0.001)
        self.stop_writerd(daemon)
        notices = self.fields('tracebus.snapshot')
        self.assertEqual(sum(notice['triggers'] for notice in notices), 100000)
        self.assertLessEqual(len(notices), time.monotonic() - started + 2)
        self.assertEqual(self.account(self.events()), [100000])

    def test_many_commands_at_once_each_get_an_answer(self):
        self.start()
        self.tell(self.pilot(), 'tick 10')
        for command in [self.spawn(TRACEBUS, 'snapshot') for _ in range(10)]:
            [path] = command.stdout.read().splitlines()
            self.assertEqual(command.wait(PATIENCE), 0)
            self.assertEqual(self.ticks(path=path), list(range(10)))

    def test_only_a_slow_span_triggers(self):
        for clock in 'auto', 'monotonic':
            with self.subTest(clock=clock):
                daemon = self.start('--trigger-slow', 'net.*>1us,db.*>1h', '--clock', clock)
                self.tell(self.pilot(), 'query 3000', 'leave')
                self.stop_writerd(daemon)
                self.assertEqual(self.segments(), [])
                daemon = self.start('--trigger-slow', 'a>1h', '--trigger-slow', 'db.query > 2ms',
                                    '--clock', clock)
                pilot = self.pilot()
                self.tell(pilot, 'query 3000')
                self.stop_writerd(daemon)
                self.assertEqual(self.reasons(), [f'slow span db.query in pilot (pid {pilot.pid})'])
                self.tell(pilot, 'leave')
                shutil.rmtree(self.dir)

    def test_what_follows_is_kept_beyond_one_ring(self):
        daemon = self.start('--trigger-after', '1h')
        pilot = self.pilot()
        self.tell(pilot, 'trigger 1')
        wait_for(lambda: list(self.dir.glob('*.tbs*')), 'the snapshot to open')
        for _ in range(4):
            last = self.tell(pilot, 'tick 500') - 1
            wait_for(lambda: last in self.ticks(status=None), 'the events that follow')
        self.assertEqual(self.segments(), [])
        self.stop_writerd(daemon)
        self.assertEqual(self.ticks(), list(range(1, 2001)))

    def test_what_follows_ends(self):
        daemon = self.start('--trigger-after', '100ms')
        pilot = self.pilot()
        self.tell(pilot, 'tick 5')
        self.snapshot()
        self.tell(pilot, 'tick 5')
        self.stop_writerd(daemon)
        self.assertEqual(self.ticks(), list(range(5)))

    def test_a_crash_triggers(self):
        self.start()
        survivor, victim = self.pilot(), self.pilot('victim')
        self.tell(survivor, 'tick 7')
        self.tell(victim, 'tick 5000', f'raise {signal.SIGKILL:d}')
        self.await_segments()
        self.assertEqual(self.account(self.events()), [7, 5000])
        self.assertEqual(self.reasons(), [f'victim (pid {victim.pid}) died of signal 9 (Killed)'])

    def test_a_forked_worker_that_crashes_triggers(self):
        self.start()
        self.tell(self.pilot(), 'fork', 'tick 30', f'raise {signal.SIGKILL:d}')
        self.await_segments()
        self.assertEqual(self.ticks(), list(range(30)))
        self.assertRegex(self.reasons()[0], r'^pilot \(pid \d+\) died')

    def test_helpers_do_not_flood_the_disk(self):
        daemon = self.start()
        self.tell(self.pilot(), 'helpers 200')
        self.stop_writerd(daemon)
        # Some end before writerd can ask the kernel how: the first of those counts as a crash.
        notices = self.fields('tracebus.snapshot') if self.segments() else []
        self.assertLessEqual(sum(notice['triggers'] for notice in notices), 1)

    def test_an_exec_and_a_plain_exit_are_no_crashes(self):
        daemon = self.start()
        replaced, brisk = self.pilot(), self.pilot()
        print('exec', file=replaced.stdin, flush=True)
        wait_for(lambda: 'cat' in os.readlink(f'/proc/{replaced.pid}/exe'), 'the exec')
        self.tell(brisk, '_exit 0')
        self.stop_writerd(daemon)
        self.assertEqual(self.segments(), [])

    def test_the_dead_are_capped_and_counted(self):
        self.start_writerd('--flight', prefix=['sh', '-c', 'ulimit -n 160 && exec "$@"', 'sh'])
        for _ in range(40):
            self.execute(PILOT, input='tick 10\n')
        wait_for(lambda: len(self.regions()) <= 24, 'the oldest to go')
        self.snapshot()
        totals = self.verify()
        self.assertEqual(totals['events'] + totals['lost'], 400)
        self.assertGreater(min(totals['events'], totals['lost']), 0)
        wait_for(lambda: not self.regions(), 'the rest to be freed')

    def test_once_finds_the_last_moments_after_writerd_has_gone(self):
        self.stop_writerd(self.start())
        self.tell(self.pilot(), 'trigger 1', 'tick 50000', f'raise {signal.SIGKILL:d}')
        self.drain_once()
        self.assertEqual(self.account(self.events()), [50001])
        self.assertEqual(self.ticks()[-1], 50000)

    def test_rings_do_not_stay_frozen_for_a_dead_or_a_draining_writerd(self):
        daemon = self.start()
        pilot = self.pilot(env={'TRACEBUS_ON_FULL': 'overwrite'})
        daemon.kill()
        daemon.wait(PATIENCE)
        self.tell(pilot, 'rush 20000')
        self.assertEqual(self.status()['processes'][0]['lost'], 0)
        daemon = self.start_writerd()
        wait_for(lambda: 40000 in self.ticks(status=None), 'the ring to be drained')
        self.await_serving()
        daemon.send_signal(signal.SIGSTOP)
        self.tell(pilot, 'tick 20000')
        self.assertEqual(self.status()['processes'][0]['lost'], 0)

    def test_record_keeps_a_trigger_just_before_the_exit(self):
        self.record(PILOT, flags=['--flight'], input='tick 9\ntrigger 1\n')
        self.assertEqual(self.account(self.events()), [10])

    def test_record_keeps_a_crash_and_nothing_else(self):
        done = self.record(PILOT, flags=['--flight'], input='tick 9\n')
        self.assertIn('nothing asked', done.stderr)
        self.assertEqual(self.segments(), [])
        self.record(PILOT, flags=['--flight'], input='tick 9\nraise 9\n', status=137)
        self.assertEqual(self.account(self.events()), [9])

    def test_a_failed_snapshot_is_reported_and_tried_again(self):
        self.start()
        self.tell(self.pilot(), 'tick 10')
        shutil.rmtree(self.dir)
        self.dir.touch()
        self.assertIn('cannot write', self.tracebus('snapshot', status=1).stderr)
        wait_for(lambda: 'cannot write' in (self.status()['reason'] or ''), 'status to say why')
        self.dir.unlink()
        self.await_segments()
        self.assertEqual(self.ticks(), list(range(10)))
        self.assertEqual(self.reasons(), ['tracebus snapshot'])

    def test_triggers_and_changes_reach_a_process_whose_bus_was_removed(self):
        self.start()
        pilot = self.pilot()
        self.tell(pilot, 'tick 1')
        self.tracebus('disable', 'kept.off')
        self.snapshot()
        self.remove_shared_memory()
        wait_for(lambda: self.status()['writerd'], 'the bus to be made again')
        self.assertEqual(self.status()['filter']['live'], '-kept.off')
        self.tracebus('disable', 'tick')
        self.snapshot()
        self.tell(pilot, 'tick 5', 'trigger 1')
        self.await_segments(3)
        self.assertEqual((self.ticks(), self.fields('alarm')), ([0], [{'n': 6}]))

    def test_mistakes(self):
        for arguments, message in [
            (['--trigger-slow', 'a>1ms'], 'add --flight'),
            (['--trigger-after', '1s'], 'add --flight'),
            (['--flight', '--on-full', 'wait'], 'leave out --on-full'),
            *((['--flight', '--trigger-slow', rule], "'db.query>5ms'")
              for rule in ('', 'db', 'db>', '>5ms', 'db>5', 'db>0', 'a>1s,', 'a>' + '1' * 99)),
            (['--flight', '--trigger-slow', ','.join(['a>1s'] * 17)], 'at most 16'),
            (['--flight', '--trigger-slow', 'a' * 256 + '>1s'], 'at most 16'),
        ]:
            with self.subTest(arguments=arguments):
                done = self.execute(WRITERD, '--dir', self.dir, *arguments, status=2)
                self.assertIn(message, done.stderr)
        self.assertIn('no writerd', self.tracebus('snapshot', status=1).stderr)
        self.start_writerd()
        self.assertIn('without --flight', self.tracebus('snapshot', status=1).stderr)

    def test_stress(self):
        """The properties of tests/model/flight.pml. FLIGHT_STRESS_SECONDS makes it a campaign."""
        daemon = self.start('--threads', '2')
        pilot = self.pilot()
        self.tell(pilot, 'race 100003', 'race 100003')
        time.sleep(float(os.environ.get('FLIGHT_STRESS_SECONDS', 0.5)))
        self.snapshot()
        emitted = self.tell(pilot, 'halt', 'trigger 1')
        self.stop_writerd(daemon)
        events = self.events()
        counts = self.account(events)
        self.assertEqual(sum(counts), emitted)
        self.assertEqual(sum(notice['triggers'] for notice in self.fields('tracebus.snapshot')),
                         sum(count // 100003 for count in counts) + 2)
        unbroken = {}  # events stored since each thread's history was last overwritten
        for event in events:
            if event.get('reason') == 'overwritten':
                unbroken[event['thread']] = 0
            elif event['kind'] != 'lost' and event['thread'] in unbroken:
                if event['name'] == 'alarm':
                    self.assertGreaterEqual(unbroken[event['thread']], RECORDS // 4)
                unbroken[event['thread']] += 1
