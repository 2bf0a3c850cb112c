"""--sched, judged by the kernel's own count of each thread's switches."""
import os
import shutil
import signal
import subprocess
from collections import defaultdict

from harness import PATIENCE, TRACEBUS, BusTest, wait_for
from tiers import SWITCHING, may_watch_cpus, may_watch_itself, works

NO_CAPABILITIES = ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] if os.geteuid() == 0 else []


def by_thread(events):
    threads = defaultdict(list)
    for event in events:
        threads[event['thread']].append(event)
    return threads.values()


class Switches:
    """What must hold with and without the privilege to watch whole CPUs."""

    prefix = ()

    def setUp(self):
        super().setUp()
        if not may_watch_itself(*self.prefix):
            self.skipTest('this machine refuses perf_event_open')
        self.env['TRACEBUS_RING_SIZE'] = '64K'

    def run_recorded(self, *acts, flags=(), through=()):
        self.execute(*self.prefix, TRACEBUS, 'record', '--sched', '-o', self.dir, *flags,
                     '--', *through, SWITCHING, *acts)
        return self.events()

    def start_sched(self, *flags, through=()):
        return self.start_writerd('--sched', *flags, prefix=[*through, *self.prefix])

    def start(self, *acts, through=()):
        process = self.spawn(*through, *self.prefix, SWITCHING, *acts)
        self.assertEqual(process.stdout.readline(), 'ready\n')
        return process

    def resume(self, process, until='ready\n'):
        process.stdin.write('\n')
        process.stdin.flush()
        self.assertEqual(process.stdout.readline(), until)

    def judge(self, events):
        """Checks every span of work, and returns who did it and the switches out within it."""
        spans = []
        for thread in by_thread(events):
            kinds = [event['kind'] for event in thread if event['kind'].startswith('switch')]
            self.assertTrue(all(a != b for a, b in zip(kinds, kinds[1:])), 'in and out alternate')
            self.assertEqual(len({event['tid'] for event in thread}), 1)
            last_switch, is_open = None, False
            for event in thread:
                if event['kind'].startswith('switch'):
                    last_switch = event
                elif last_switch and 'cpu' in event and event['kind'] != 'lost':
                    self.assertEqual(last_switch['kind'], 'switch_in', event)
                if event['kind'] == 'begin':
                    who, inside = event['fields']['who'], []
                    spans.append((who, inside))
                    is_open = True
                elif event['kind'] == 'end':
                    is_open = False
                elif event.get('name') == 'counted':
                    self.assertGreaterEqual(len(inside), event['fields']['least'], who)
                    self.assertLessEqual(len(inside), event['fields']['most'], who)
                elif event['kind'] == 'switch_out' and is_open:
                    inside.append(event)
        return spans

    def assert_whole(self, events, *who):
        self.assertEqual([event for event in events if event['kind'] == 'lost'], [])
        self.assertEqual(sorted(name for name, _ in self.judge(events)), sorted(who))

    def test_a_sleep_falls_inside_its_span(self):
        for clock in 'auto', 'monotonic':
            with self.subTest(clock):
                self.dir = self.tmp / clock
                events = self.run_recorded('nap', flags=['--clock', clock])
                (_, switches), = self.judge(events)
                self.assertGreaterEqual(sum(not out['preempted'] for out in switches), 3)
                self.assertEqual(self.verify()['events'], 3)

    def test_record_misses_nothing_of_brief_threads_and_processes(self):
        events = self.run_recorded(40, 'brief', flags=['--threads', 2])
        self.assert_whole(events, *['thread', 'process'] * 40)
        for thread in by_thread(events):
            if any(event['kind'] == 'begin' for event in thread):
                self.assertEqual([thread[0]['kind'], thread[-1]['kind']],
                                 ['switch_in', 'switch_out'])

    def test_each_life_around_an_exec_has_its_own_switches(self):
        events = self.run_recorded('nap', 'exec', SWITCHING, 'nap')
        self.assert_whole(events, 'main', 'main')
        first, second = by_thread(events)
        self.assertLessEqual(first[-1]['ts'], second[0]['ts'])

    def test_a_hog_preempts(self):
        (_, switches), = self.judge(self.run_recorded('share'))
        self.assertGreaterEqual(sum(out['preempted'] for out in switches), 5)
        self.assertEqual(len({out['cpu'] for out in switches}), 1)

    def test_who_took_the_cpu(self):
        (_, switches), = self.judge(self.run_recorded(2000, 'storm'))
        names = {out['fields'].get('by') for out in switches}
        if may_watch_cpus(*self.prefix):
            self.assertIn('partner', names)
        else:
            self.assertEqual(names, {None})

    def run_family(self, through=(), daemon_through=()):
        family = self.start('family', through=through)
        daemon = self.start_sched(through=daemon_through)
        self.resume(family)
        wait_for(lambda: len({event['thread'] for event in self.events(status=None)
                              if event['kind'] == 'switch_in'}) == 4, 'switches of four threads')
        self.resume(family, until='')
        family.wait(PATIENCE)
        self.stop_writerd(daemon)
        events = self.events()
        self.assert_whole(events, 'main', 'early', 'late', 'child')
        self.assertEqual(len({event['process'] for event in events}), 2)
        return events

    def test_a_daemon_covers_old_threads_new_threads_and_children(self):
        self.run_family()

    def test_a_process_in_another_pid_namespace_stays_one_process(self):
        if not works('unshare', '--pid', '--fork', 'true'):
            self.skipTest('cannot make a PID namespace')
        events = self.run_family(through=['unshare', '--pid', '--kill-child'])
        self.assertEqual({(event['pid'], event['tid']) for event in events},
                         {(1, 1), (1, 2), (1, 3), (4, 4)})

    def test_brief_lives_in_another_pid_namespace(self):
        unshare = ['unshare', '--user', '--pid', '--fork']
        if not works(*self.prefix, *unshare, 'true'):
            self.skipTest('cannot make a user namespace')
        events = self.run_recorded(40, 'brief', through=unshare)
        self.assert_whole(events, *['thread', 'process'] * 40)

    def test_time_namespaces_do_not_move_switches(self):
        has_entered = 'cd /proc/$$/ns && [ time -ef time_for_children ]'
        if not works('unshare', '--time', 'sh', '-c', has_entered):
            self.skipTest('cannot enter a time namespace by exec')
        self.env['TRACEBUS_CLOCK'] = 'monotonic'
        self.run_family(through=['unshare', '--time', '--monotonic=500'],
                        daemon_through=['unshare', '--time', '--monotonic=70'])

    def test_a_child_stays_covered_when_its_parent_has_gone(self):
        process = self.start('wait', 'detach', 'wait', 'nap')
        daemon = self.start_sched()
        self.resume(process)
        process.wait(PATIENCE)
        wait_for(lambda: not self.regions(), "the parent's region to go")
        self.resume(process, until='')
        self.stop_writerd(daemon)
        self.assert_whole(self.events(), 'main')

    def test_the_kernels_losses_are_counted_apart(self):
        process = self.start('wait', 40000, 'storm', 'wait')
        daemon = self.start_sched()
        daemon.send_signal(signal.SIGSTOP)
        self.resume(process)
        daemon.send_signal(signal.SIGCONT)
        self.stop_writerd(daemon)
        events = self.events()
        lost = sum(event['count'] for event in events if event['kind'] == 'lost')
        stored = sum(event['kind'].startswith('switch') for event in events)
        self.assertGreater(lost, 0)
        self.assertGreaterEqual(stored + lost, 2 * 40000)
        totals = self.verify()
        self.assertEqual([totals['events'], totals['lost'], totals['unknown_losses']], [3, 0, 0])

    def test_a_snapshot_holds_switches(self):
        process = self.start(*['wait', 'nap', 'trigger'] * 2, 'wait')
        daemon = self.start_sched('--flight')
        self.resume(process)
        wait_for(self.segments, 'the first snapshot')
        self.resume(process)
        self.stop_writerd(daemon)
        for path in self.dir, self.segments()[-1]:
            events = [event for event in self.events(path=path) if event['pid'] == process.pid]
            self.assert_whole(events, 'main', 'main')

    def test_a_snapshot_owns_up_to_switches_it_no_longer_holds(self):
        events = self.run_recorded(20000, 'storm', 'trigger', flags=['--flight'])
        lost = sum(event['count'] for event in events if event['kind'] == 'lost')
        stored = sum(event['kind'].startswith('switch') for event in events)
        self.assertLessEqual(stored, 32768)
        self.assertGreaterEqual(stored + lost, 2 * 20000)
        self.assertEqual(self.verify()['lost'], 0)
        self.assertEqual({event['reason'] for event in events
                          if event['kind'] == 'lost' and event['pid']}, {'unkept'})

    def test_the_successor_of_a_killed_writerd_marks_the_gap(self):
        process = self.start('wait', 'nap', 'wait', 'nap', 'wait')
        daemon = self.start_sched()
        self.resume(process)
        wait_for(lambda: any(event['kind'] == 'switch_in' for event in self.events(status=None)),
                 'the first switches')
        daemon.kill()
        daemon.wait(PATIENCE)
        self.resume(process)
        self.stop_writerd(self.start_sched())
        events = self.events()
        gap, = [event for event in events if event['kind'] == 'lost']
        begin, end = [event for event in events if event.get('name') == 'work'][2:]
        self.assertEqual(gap['reason'], 'kernel')
        self.assertLess(gap['start'], begin['ts'])
        self.assertGreater(gap['ts'], end['ts'])
        self.assertEqual(self.verify()['lost'], 0)


class Unprivileged(Switches, BusTest):
    prefix = NO_CAPABILITIES

    def test_a_refusal_is_explained_once_and_recording_goes_on(self):
        done = self.execute(SWITCHING, 'forbid-perf', 'exec', TRACEBUS, 'record', '--sched', '-o',
                            self.dir, '--', SWITCHING, 3, 'brief')
        complaint, = [line for line in done.stderr.splitlines() if 'perf_event_open' in line]
        self.assertIn('seccomp', complaint)
        self.assertEqual(len(self.events()), 18)

    def test_little_locked_memory_is_enough(self):
        self.prefix = ['prlimit', '--memlock=65536', *self.prefix]
        self.assert_whole(self.run_recorded('nap'), 'main')

    def test_descriptors_come_back(self):
        daemon = self.start_sched()

        def perf_descriptors():
            return subprocess.run(['ls', '-l', f'/proc/{daemon.pid}/fd'], capture_output=True,
                                  text=True).stdout.count('perf_event')
        idle = perf_descriptors()
        process = self.start('wait')
        if not may_watch_cpus(*self.prefix):
            wait_for(lambda: perf_descriptors() > idle, 'a watch')
        self.resume(process, until='')
        wait_for(lambda: perf_descriptors() == idle, 'the watch to end')

    def test_switches_in_a_missing_segment_are_not_lost_events(self):
        process = self.start('wait', 'nap', 'wait', 'rest', 'wait', 'rest', 'wait')
        daemon = self.start_sched()
        for sealed in range(3):
            self.resume(process)
            daemon.send_signal(signal.SIGHUP)
            wait_for(lambda: len(self.segments()) > sealed, 'a rotation')
        self.stop_writerd(daemon)
        self.segments()[1].unlink()
        self.assertIn('lost', {event['kind'] for event in self.events()})
        self.assertEqual([self.verify()['events'], self.verify()['lost']], [3, 0])
        self.tracebus('merge', '-o', self.tmp / 'merged', self.dir)
        self.assertEqual(self.verify(self.tmp / 'merged')['lost'], 0)


class WholeCpus(Switches, BusTest):
    def setUp(self):
        super().setUp()
        if not may_watch_cpus():
            self.skipTest('watching whole CPUs needs root')

    def test_another_users_process_in_a_pid_namespace_needs_no_ptrace(self):
        nested = ['unshare', '--pid', '--kill-child', 'setpriv', '--reuid=61011', '--regid=61011',
                  '--clear-groups', '--pdeathsig=KILL']
        if not works(*nested, 'true'):
            self.skipTest('cannot make a PID namespace for another user')
        self.tmp.chmod(0o755)
        copy = shutil.copy(SWITCHING, self.tmp)
        daemon = self.start_sched('--group', 61011,
                                  through=['setpriv', '--bounding-set=-sys_ptrace'])
        # Two of them, with one pid, one user and one name.
        processes = [self.spawn(*nested, copy, 'wait', 'nap', 'wait') for _ in range(2)]
        for process in processes:
            self.assertEqual(process.stdout.readline(), 'ready\n')
        for process in processes:
            self.resume(process)
        wait_for(lambda: len({event['process'] for event in self.events(status=None)
                              if event['kind'] == 'switch_in'}) == 2, 'switches of both')
        self.stop_writerd(daemon)
        self.assert_whole(self.events(), 'main', 'main')
