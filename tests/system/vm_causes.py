"""--sched and --causes on stock Debian: its perf settings, cgroup v2 and CPU hotplug."""
import os
import subprocess
from pathlib import Path

import test_causes
from harness import PATIENCE, BusTest, wait_for
from test_causes import find
from tiers import ORDINARY_USER, STALLS, SWITCHING, TierTest

CPUS = Path('/sys/devices/system/cpu')


class Platform(BusTest):
    def set_online(self, cpu, online):
        (CPUS / f'cpu{cpu}' / 'online').write_text(str(int(online)))

    def resume(self, process):
        print(file=process.stdin, flush=True)
        self.assertEqual(process.stdout.readline(), 'ready\n')

    def test_a_cpu_that_comes_back_is_watched_again_after_a_marked_gap(self):
        daemon = self.start_writerd('--sched', '--causes')
        process = self.spawn(SWITCHING, 'wait', 'nap', 'wait')
        self.assertEqual(process.stdout.readline(), 'ready\n')
        self.addCleanup(self.set_online, 1, True)
        self.set_online(1, False)
        self.set_online(1, True)
        gap = wait_for(lambda: [event for event in self.events(status=None)
                                if event['kind'] == 'lost'], 'the gap')[0]
        self.assertEqual(gap['reason'], 'kernel')
        os.sched_setaffinity(process.pid, {1})
        self.resume(process)
        self.stop_writerd(daemon)
        events = self.events('--kernel')
        begin, end = find(events, 'work')
        inside = [event for event in events if begin['ts'] < event['ts'] < end['ts']]
        self.assertGreaterEqual(len(find(inside, 'sched.switch', cpu=1, preempted=False)), 3)
        self.assertTrue(find(inside, 'kernel.wakeup'))

    def test_only_online_cpus_get_buffers(self):
        daemon = self.start_writerd('--causes')
        self.assertEqual(Path(f'/proc/{daemon.pid}/maps').read_text().count('perf_event'), 2 * 2)

    def test_cap_perfmon_is_not_advised_where_it_does_not_help(self):
        self.tmp.chmod(0o1777)
        perfmon = [*ORDINARY_USER, '--inh-caps=+perfmon', '--ambient-caps=+perfmon']
        self.stop_writerd(self.start_writerd('--causes', prefix=perfmon))
        self.assertIn('/proc alone', self.writerd_log())
        self.assertIn('give writerd CAP_SYS_ADMIN', self.writerd_log())

    def test_an_ordinary_user_learns_a_mutex_s_holder(self):
        self.tmp.chmod(0o1777)
        daemon = self.start_writerd('--causes', prefix=ORDINARY_USER)
        process = self.spawn(*ORDINARY_USER, STALLS, 'mutex', stdout=subprocess.DEVNULL)
        wait_for(lambda: find(self.events('--kernel', status=None), 'kernel.wait', 'cache_get',
                              {'holder': 'janitor'}), 'the holder')
        process.communicate('\n', PATIENCE)
        self.stop_writerd(daemon)


class OnThisKernel(TierTest):
    """Those tests of the privileged tier that depend most on the kernel's version."""

    tier = 'privileged'

    def setUp(self):
        super().setUp()
        Path('/sys/fs/cgroup/cgroup.subtree_control').write_text('+cpu')

    wait_for_one = test_causes.Causes.wait_for_one
    finish = test_causes.Causes.finish
    test_throttling = test_causes.Causes.test_throttling_is_told_from_competition
    test_time_in_the_kernel = test_causes.PrivilegedTier.test_time_in_the_kernel_has_its_reason
