"""--causes: what each tier records about stalls whose cause is known."""
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from harness import BUILD, PATIENCE, SOURCE, sanitizers, wait_for
from tiers import TierTest, functions, works

ONE_CPU = ['taskset', '-c', min(os.sched_getaffinity(0))]

# For each stall: the kind of wait, its system call, the user's function, and if it has a holder.
WAITS = {
    'mutex': ('mutex', 'futex', 'cache_get', True),
    'robust': ('mutex', 'futex', 'cache_get', True),
    'inheriting': ('mutex', 'futex', 'cache_get', True),
    'chatter': ('mutex', 'futex', 'cache_get', True),
    'rwlock': ('rwlock', 'futex', 'read_table', True),
    'condition': ('condition', 'futex', 'await_condition', False),
    'semaphore': ('semaphore', 'futex', 'take_permit', False),
    'pipe': ('pipe', 'read', 'read_reply', False),
    'socket': ('socket', 'read', 'read_reply', False),
    'poll': ('poll', 'poll', 'poll_reply', False),
    'large': ('pipe', 'read', 'read_into_large_buffer', False),
    'alloca': ('pipe', 'read', 'read_into_alloca', False),
    'sleep': ('timer', 'clock_nanosleep', 'back_off', False),
    'timeout': ('poll', 'poll', 'time_out', False),
    'join': ('thread', 'futex', 'join_worker', True),
    'child': ('child', 'wait4', 'reap_child', True),
    'flock': ('file lock', 'flock', 'lock_file', True),
}


def find(events, name, function=None, fields=None, **members):
    return [event for event in events
            if event.get('name') == name and (not function or function in functions(event))
            and members.items() <= event.items()
            and (fields or {}).items() <= event['fields'].items()]


class Causes:
    """What holds in every tier."""

    def wait_for_all(self, what, conditions):
        """Reads the trace once for all the conditions."""
        def all_found():
            events = self.evidence()
            return all(condition(events) for condition in conditions)
        wait_for(all_found, what)

    def wait_for_one(self, what, *arguments, **members):
        return wait_for(lambda: find(self.evidence(), *arguments, **members), what)[0]

    def finish(self, daemon, *processes):
        for process in processes:
            self.release(process)
        for process in processes:
            self.assertEqual(process.wait(PATIENCE), 0)
        self.stop_writerd(daemon)
        return self.events('--kernel')

    def start_waits(self, names, **options):
        """Returns the processes, once each is seen in its wait."""
        processes = {name: self.start_stall(name, **options) for name in names}
        self.wait_for_all('every wait', [
            lambda events, name=name, pid=process.own_pid: find(
                events, 'kernel.wait', WAITS[name][2],
                {'kind': WAITS[name][0], 'holder': 'janitor' if WAITS[name][3] else ''}, tid=pid)
            for name, process in processes.items()])
        return processes

    def check_wait(self, events, name, pid):
        kind, syscall, function, has_holder = WAITS[name]
        waits = find(events, 'kernel.wait', function, {'kind': kind}, tid=pid)
        wait = max(waits, key=lambda event: event['fields']['holder'])
        self.assertRegex(wait['fields']['syscall'], f'^p?{syscall}$')
        self.assertEqual([f for f in functions(wait) if f in (function, 'serve', 'main')],
                         [function, 'serve', 'main'])
        switches = [event for event in events if event['kind'].startswith('switch')
                    and event['thread'] == wait['thread'] and event['ts'] <= wait['ts']]
        self.assertEqual([switches[-1]['kind'], switches[-1]['preempted']], ['switch_out', False])
        self.assertEqual(wait['fields']['holder'], 'janitor' if has_holder else '')
        if has_holder:
            self.assertTrue(find(events, 'kernel.wait', 'write_manifest', {'syscall': 'read'},
                                 pid=wait['fields']['holder_pid'], thread_name='janitor',
                                 tid=wait['fields']['holder_tid']))
        return wait

    def check_wakeup(self, events, name, wait):
        """Only the privileged tier is told of wakers, and the others must not make one up."""
        wakeups = find(events, 'kernel.wakeup', thread=wait['thread'])
        other = ('timer', '') if name == 'timeout' else ('inferred', 'janitor')
        self.assertLessEqual({(event['fields']['source'], event['fields']['waker'])
                              for event in wakeups if event['ts'] > wait['ts']},
                             {('unknown', ''), other})

    def test_a_lock_in_the_kernel_is_not_the_disk(self):
        daemon = self.start_causes()
        process = self.start_stall('shared file')
        waits = wait_for(lambda: [event for event in find(self.evidence(), 'kernel.wait')
                                  if 'fdget_pos' in event['fields']['kernel_function']], 'a wait')
        self.finish(daemon, process)
        self.assertEqual({event['fields']['kind'] for event in waits}, {'other'})

    def test_each_wait_has_its_kind_its_stack_and_its_holder(self):
        daemon = self.start_causes()
        processes = self.start_waits(WAITS)
        events = self.finish(daemon, *processes.values())
        for name, process in processes.items():
            with self.subTest(name):
                self.check_wakeup(events, name, self.check_wait(events, name, process.pid))
        self.assertEqual({event['fields']['tier'] for event in find(events, 'kernel.tier')},
                         {self.tier})
        self.assertEqual(self.writerd_log().count('causes come from'), 1, self.writerd_log())
        for segment in self.segments():
            self.assertNotIn(b'Swordfish', segment.read_bytes())

    def test_waits_that_began_before_writerd_are_seen(self):
        processes = {name: self.start_stall(name) for name in ('mutex', 'flock')}
        daemon = self.start_causes()
        self.wait_for_all('both waits', [
            lambda events, name=name: find(events, 'kernel.wait', WAITS[name][2],
                                           {'holder': 'janitor'}) for name in processes])
        events = self.finish(daemon, *processes.values())
        for name, process in processes.items():
            self.check_wait(events, name, process.pid)

    def test_a_stop_signal_is_no_sleep(self):
        daemon = self.start_causes()
        process = self.start_stall('stop')
        self.wait_for_one('the stop', 'kernel.wait', 'be_stopped', {'kind': 'stopped'})
        process.send_signal(signal.SIGCONT)
        self.assertEqual(process.wait(PATIENCE), 0)
        self.stop_writerd(daemon)

    def test_a_holder_in_a_pid_namespace_goes_by_its_own_id(self):
        unshare = ['unshare', '--pid', '--kill-child']
        if not works(*unshare, 'true'):
            self.skipTest('cannot make a PID namespace')
        daemon = self.start_causes()
        process, = self.start_waits(['mutex'], through=unshare).values()
        wait = self.check_wait(self.finish(daemon, process), 'mutex', 1)
        self.assertEqual([wait['fields']['holder_pid'], wait['fields']['holder_tid']], [1, 2])

    def test_tasks_that_vanish_while_they_are_read_do_no_harm(self):
        daemon = self.start_causes()
        process = self.start_stall('churn')
        wait_for(lambda: len(find(self.evidence(), 'kernel.wait', 'churn')) > 30, 'many waits')
        events = self.finish(daemon, process)
        self.assertTrue(find(events, 'kernel.wait', 'doze'))
        self.assertIn('sleep', {event['process_name'] for event in events})

    def test_a_flight_recorder_keeps_evidence_until_its_snapshot(self):
        daemon = self.start_causes('--flight')
        process = self.start_stall('mutex')

        def is_in_a_snapshot():
            self.execute(*self.user, self.command, 'snapshot')
            return find(self.evidence(), 'kernel.wait', 'cache_get')
        wait_for(is_in_a_snapshot, 'the wait')
        self.finish(daemon, process)
        self.check_wait(self.events('--kernel', path=self.segments()[-1]), 'mutex', process.pid)

    def test_record_shows_evidence_only_on_request(self):
        self.execute(*self.confined, self.command, 'record', '-o', self.dir, '--',
                     'sh', '-c', f'sleep 0.1 | {self.stalls} mutex')
        self.assertEqual([event['name'] for event in self.events()], ['request', 'request', 'done'])
        totals = self.verify()
        self.assertEqual([totals['events'], totals['lost']], [3, 0])
        self.assertLessEqual({'stalls', 'sleep', '(kernel)'},
                             {event['process_name'] for event in self.events('--kernel')})

    def test_a_wait_for_a_cpu_names_its_holder(self):
        daemon = self.start_causes()
        victim, hog = (self.start_stall('compute', through=ONE_CPU) for _ in range(2))
        self.wait_for_one('the hog', 'kernel.cpu_holder', None,
                          {'holder': 'stalls', 'holder_tid': hog.pid}, tid=victim.pid)
        for holder in find(self.finish(daemon, victim, hog), 'kernel.cpu_holder'):
            self.assertLessEqual(holder['fields']['held'], holder['fields']['waited'])
            self.assertNotEqual(holder['fields']['holder_tid'], holder['tid'])

    def test_throttling_is_told_from_competition(self):
        group = Path('/sys/fs/cgroup/cpu') / self.bus
        limit = 'cpu.cfs_quota_us'
        if not group.parent.is_dir():
            group, limit = Path('/sys/fs/cgroup') / self.bus, 'cpu.max'
        if not os.access(group.parent, os.W_OK):
            self.skipTest('cannot make a cgroup')
        group.mkdir()
        self.addCleanup(group.rmdir)
        if not (group / limit).exists():
            self.skipTest('the cgroup has no cpu controller')
        (group / limit).write_text('5000')
        daemon = self.start_causes()
        process = self.start_stall('compute', through=[
            'sh', '-c', f'echo $$ > {group}/cgroup.procs && exec "$@"', 'sh'])
        throttle = self.wait_for_one('throttling', 'kernel.throttle', tid=process.pid)['fields']
        self.assertTrue(throttle['cgroup'].endswith(self.bus))
        self.assertEqual([throttle['quota'], throttle['period']], [5000000, 100000000])
        events = self.finish(daemon, process)
        throttled = {event['ts'] for event in find(events, 'kernel.throttle')
                     if event['fields']['throttled'] > event['fields']['waited'] / 2}
        self.assertTrue(throttled)
        self.assertFalse(throttled & {event['ts'] for event in find(events, 'kernel.cpu_holder')})


class Samples(Causes):
    """What holds with perf."""

    def test_samples_pass_through_libc_and_signal_handlers(self):
        daemon = self.start_causes('--sample-rate', 500)
        process = self.start_stall('handler')
        sample = self.wait_for_one('a sample', 'kernel.sample', 'compare_keys', {'mode': 'user'})
        self.finish(daemon, process)
        expected = ['compare_keys', 'sort_keys', 'sort_in_handler', 'take_signal', 'serve', 'main']
        self.assertEqual([name for name in functions(sample) if name in expected], expected)
        self.assertEqual(sample['fields']['period'], 2000000)

    def test_a_thread_that_keeps_switching_is_sampled_seldom_until_it_computes(self):
        daemon = self.start_causes()
        process = self.start_stall('switching', 'compute', through=ONE_CPU)

        def await_sample(function, period):
            wait_for(lambda: find(self.events('--kernel', '--name', 'kernel.sample', status=None),
                                  'kernel.sample', function, {'period': period}), 'that period')
        await_sample(None, 16000000)
        self.release(process)
        await_sample('compare_keys', 1000000)
        self.release(process)
        self.assertEqual(process.wait(PATIENCE), 0)
        self.stop_writerd(daemon)

    def test_page_faults_have_their_stack(self):
        daemon = self.start_causes()
        process = self.start_stall('faults')
        fault = self.wait_for_one('a fault', 'kernel.fault', 'grow_arena')
        self.finish(daemon, process)
        self.assertEqual(fault['fields']['count'], 256)

    def test_dropped_samples_are_counted_and_cost_no_switch(self):
        daemon = self.start_causes('--sample-rate', 10000)
        process = self.start_stall('compute')
        self.wait_for_one('a sample', 'kernel.sample', 'compare_keys')

        def cpu_time():
            return int(Path(f'/proc/{process.pid}/schedstat').read_text().split()[0])
        daemon.send_signal(signal.SIGSTOP)
        enough = cpu_time() + 100000000
        wait_for(lambda: cpu_time() > enough, 'more samples than a buffer holds')
        daemon.send_signal(signal.SIGCONT)
        events = self.finish(daemon, process)
        self.assertGreater(sum(gap['fields']['count'] for gap in find(events, 'kernel.gap')), 100)
        self.assertEqual([event for event in events if event['kind'] == 'lost'], [])


class Inference(Causes):
    """What the lower tiers work out. A stall of the host can hide one wake-up, so they repeat."""

    def test_a_poll_that_lasts_its_timeout_was_ended_by_the_timer(self):
        daemon = self.start_causes()
        processes = self.start_waits(['timeout', 'poll'])
        self.wait_for_one('a timeout', 'kernel.wakeup', fields={'source': 'timer'},
                          tid=processes['timeout'].own_pid)
        events = self.finish(daemon, *processes.values())
        self.assertEqual(find(events, 'kernel.wakeup', fields={'source': 'timer'},
                              tid=processes['poll'].own_pid), [])

    def test_the_only_thread_that_can_have_ended_a_wait_is_its_waker(self):
        def names_every_waker():
            """On a crowded machine a recording may infer nothing, so it then starts afresh."""
            shutil.rmtree(self.dir, ignore_errors=True)
            daemon = self.start_causes()
            bystander = self.start_stall('compute')  # it always runs, and can reach none of them
            processes = [self.start_stall(f'repeat {name}')
                         for name in ('semaphore', 'shared semaphore', 'pipe', 'unix', 'tcp')]
            restart_at = time.monotonic() + PATIENCE / 8

            def has_all(events):
                return all(find(events, 'kernel.wakeup', tid=process.pid,
                                fields={'source': 'inferred', 'waker': 'ticker'})
                           for process in processes)
            wait_for(lambda: has_all(self.evidence()) or time.monotonic() > restart_at, 'wakers')
            events = self.finish(daemon, bystander, *processes)
            self.assertEqual(find(events, 'kernel.wakeup', fields={'waker_tid': bystander.pid}), [])
            return has_all(events)
        wait_for(names_every_waker, 'every waker')

    def test_a_thread_that_runs_as_a_wait_times_out_is_not_its_waker(self):
        daemon = self.start_causes()
        process = self.start_stall('deadline')
        self.wait_for_one('a timeout', 'kernel.wakeup', fields={'source': 'timer'}, tid=process.pid)
        self.assertEqual(find(self.finish(daemon, process), 'kernel.wakeup',
                              fields={'waker': 'spinner'}, tid=process.pid), [])

    def test_a_thread_that_runs_as_a_signal_ends_a_wait_is_not_its_waker(self):
        daemon = self.start_causes()
        process = self.start_stall('interrupted')
        self.wait_for_all('five waits', [
            lambda events: len(find(events, 'kernel.wait', tid=process.pid)) >= 5])
        self.assertEqual(find(self.finish(daemon, process), 'kernel.wakeup',
                              fields={'waker': 'spinner'}, tid=process.pid), [])


class ProcTier(Inference, TierTest):
    tier = 'proc'

    def test_stacks_are_whole_in_builds_with_frame_pointers(self):
        self.require('cc')
        library, = (BUILD / 'libbus').glob('libbus.a')
        builds = {'unoptimized': ['-O0'], 'static': ['-O2', '-fno-omit-frame-pointer', '-static']}
        if sanitizers():
            builds['static'].remove('-static')
        daemon = self.start_causes()
        for name, flags in builds.items():
            subprocess.run(['cc', '-D_GNU_SOURCE', f'-I{SOURCE}/include', *flags, *sanitizers(),
                            '-o', self.tmp / name, SOURCE / 'tests/programs/stalls.c', library],
                           check=True, capture_output=True)
        processes = [(stall, process) for name in builds for stall, process in self.start_waits(
            ['mutex', 'condition', 'large', 'alloca'], path=self.tmp / name).items()]
        events = self.finish(daemon, *(process for _, process in processes))
        for stall, process in processes:
            with self.subTest(stall):
                self.check_wait(events, stall, process.pid)

    def test_the_last_wait_of_a_thread_has_an_end(self):
        daemon = self.start_causes()
        joining, = self.start_waits(['join']).values()
        wait = self.wait_for_one('its wait', 'kernel.wait', 'write_manifest', pid=joining.pid)
        self.release(joining)
        wait_for(lambda: [event for event in find(self.evidence(), 'kernel.polled', tid=wait['tid'])
                          if event['ts'] > wait['ts']], 'a later switch')
        self.stop_writerd(daemon)

    def test_the_observer_preempts_nobody_while_it_gets_a_cpu_in_time(self):
        self.require('ps')
        daemon = self.start_causes()
        wait_for(lambda: 'writerd-kernel B' in ' '.join(self.execute(
            'ps', '-L', '-o', 'comm,cls', '-p', daemon.pid).stdout.split()), 'SCHED_BATCH')
        self.stop_writerd(daemon)

    def test_page_faults_are_counted(self):
        daemon = self.start_causes()
        process = self.start_stall('faults')
        wait_for(lambda: sum(fault['fields']['count'] for fault in
                             find(self.evidence(), 'kernel.fault')) > 4096, 'many faults')
        self.assertEqual(find(self.finish(daemon, process), 'kernel.sample'), [])


class PerfTier(Inference, Samples, TierTest):
    tier = 'perf'


class PrivilegedTier(Samples, TierTest):
    tier = 'privileged'

    def check_wakeup(self, events, name, wait):
        wakeup = next(event for event in find(events, 'kernel.wakeup', thread=wait['thread'])
                      if event['ts'] > wait['ts'])['fields']
        self.assertEqual([wakeup['source'], wakeup['waker']],
                         ['timer', ''] if name in ('sleep', 'timeout') else ['task', 'janitor'])

    def test_writerd_is_not_the_waker_when_it_passes_on_the_lock_on_memory(self):
        daemon = self.start_causes()
        process = self.start_stall('memory lock')

        def wakers():
            return [event['fields']['waker'] for event in
                    find(self.evidence(), 'kernel.wakeup', fields={'source': 'task'})]
        wait_for(lambda: len(wakers()) > 300, 'many wake-ups')
        self.finish(daemon, process)
        self.assertNotIn('writerd-kernel', wakers())

    def test_time_in_the_kernel_has_its_reason(self):
        daemon = self.start_causes()
        processes = [self.start_stall(name) for name in ('syscall', 'faults')]
        self.wait_for_one('a system call', 'kernel.sample', 'make_keys',
                          {'mode': 'syscall', 'syscall': 'getrandom'})
        self.wait_for_one('a fault', 'kernel.sample', 'grow_arena', {'mode': 'fault'})
        self.finish(daemon, *processes)

    def test_keep_slow_keeps_the_evidence_of_slow_requests_alone(self):
        daemon = self.start_causes('--keep-slow', 'request>20ms')
        chatty = self.spawn(self.switching, 2000, 'storm')
        self.assertEqual(chatty.wait(PATIENCE), 0)
        process = self.start_stall('mutex')
        began = time.monotonic()
        wait_for(lambda: time.monotonic() > began + 0.3, 'the request to be slow')
        events = self.finish(daemon, process)
        self.check_wakeup(events, 'mutex', self.check_wait(events, 'mutex', process.pid))
        self.assertLess(len(find(events, 'sched.switch', pid=chatty.pid)), 2000)
        self.assertEqual(self.verify()['lost'], 0)

    def test_a_stranger_is_named_and_nothing_more(self):
        self.env['ASAN_OPTIONS'] += ':detect_leaks=0'  # the check for leaks is a child process
        daemon = self.start_causes()
        hog = self.spawn(*ONE_CPU, shutil.copy('/bin/sh', self.tmp / 'hog'), '-c',
                         'while :; do :; done')
        process = self.start_stall('compute', through=ONE_CPU)
        self.wait_for_one('the hog', 'kernel.cpu_holder', None,
                          {'holder': 'hog', 'holder_tid': hog.pid}, tid=process.pid)
        self.assertEqual({event['pid'] for event in self.finish(daemon, process)}, {0, process.pid})
