"""--span on Debian's own kernel, while a CPU comes online."""
import os
from pathlib import Path

from harness import program, wait_for
from probing import ProbeTest

SECOND_CPU = Path('/sys/devices/system/cpu/cpu1/online')


class Hotplug(ProbeTest):
    def test_a_cpu_that_comes_online_is_probed_and_the_gap_is_reported(self):
        self.addCleanup(SECOND_CPU.write_text, '1')
        SECOND_CPU.write_text('0')
        echo = self.spawn(program('specimens'), 'echo')

        def ask():
            print('text', file=echo.stdin, flush=True)
            echo.stdout.readline()
            return 'fflush' in self.tracebus('dump', self.dir, status=None).stdout

        ask()
        recording = self.attach(echo.pid, '--no-causes', '--span', 'fflush')
        SECOND_CPU.write_text('1')
        os.sched_setaffinity(echo.pid, {1})
        wait_for(ask, 'a span on the new CPU')
        self.detach(recording)
        self.assertGreater(self.verify()['lost'], 0)
