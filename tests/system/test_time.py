"""One timeline, whatever the clocks do. tests/unit/test_clocks.c resets the counter too."""
import signal
import statistics
import struct
import time

from faults import HAZARDS, REGION_FLAGS, FaultTest, freeze, peek, poke
from harness import program, wait_for

CLOCKSOURCE = '/sys/devices/system/clocksource/clocksource0/current_clocksource'
SECOND = 10**9


class TimeTest(FaultTest):
    def check_against_the_kernel(self, prefix=(), **options):
        """The median, because a virtual machine may lose its CPU inside a sample."""
        daemon = self.start_writerd(**options)
        lines = self.execute(*prefix, HAZARDS, 'timed', 200, **options).stdout.splitlines()[:-1]
        self.stop_writerd(daemon)
        brackets = [map(int, line.split()) for line in lines]
        errors = [max(before - event['ts'], event['ts'] - after, 0)
                  for (before, after), event in zip(brackets, self.check(200))]
        self.assertLess(statistics.median(errors), 1000)

    def skewed(self, drift=0):
        (self.tmp / 'skew').write_bytes(struct.pack('q64x', drift))
        return {'LD_PRELOAD': str(program('libskew.so')), 'SKEW': str(self.tmp / 'skew'),
                'ASAN_OPTIONS': 'verify_asan_link_order=0'}

    def test_within_a_microsecond(self):
        self.check_against_the_kernel()

    def test_with_a_drift_of_100_ppm(self):
        self.check_against_the_kernel(env=self.skewed(100))

    def test_a_clocksource_that_is_not_the_counter(self):
        (self.tmp / 'source').write_text('hpet\n')
        inside, _ = self.private_mounts(f'mount --bind {self.tmp}/source {CLOCKSOURCE}')
        self.hazard('count', 0, prefix=inside)
        self.assertEqual(peek(self.regions()[0], REGION_FLAGS, 'I'), 1)
        self.check_against_the_kernel(inside)

    def across_a_break(self, shifts, cause):
        """Returns the times of an event before and one after, on two clocks."""
        daemon = self.start_writerd(env=self.skewed())
        producer = self.producer()
        self.await_accounted(self.ask(producer, 1))
        freeze(daemon)
        time.sleep(0.3)
        for clock, shift in shifts.items():
            poke(self.tmp / 'skew', 8 + 8 * clock, struct.pack('q', shift))
        daemon.send_signal(signal.SIGCONT)
        wait_for(lambda: cause in self.tracebus('dump', self.dir).stdout, 'the mark')
        self.ask(producer, 1)
        self.stop_writerd(daemon)
        self.check(2)
        times = [[e['ts'] for e in self.events('--name', 'count', '--clock', clock)]
                 for clock in ('mono', 'real')]
        return [after - before for before, after in times]

    def test_the_wall_clock_steps_forward(self):
        mono, real = self.across_a_break({time.CLOCK_REALTIME: 3600 * SECOND}, 'wall clock stepped')
        self.assertAlmostEqual(real - mono, 3600 * SECOND, delta=SECOND / 100)

    def test_the_wall_clock_steps_back(self):
        mono, real = self.across_a_break({time.CLOCK_REALTIME: -3600 * SECOND}, 'stepped')
        self.assertTrue(0 < mono < 600 * SECOND)
        self.assertGreaterEqual(real, 0)

    def test_a_suspend_with_the_counter_running(self):
        nap = -SECOND // 4
        mono, real = self.across_a_break(
            {time.CLOCK_MONOTONIC: nap, time.CLOCK_MONOTONIC_RAW: nap}, 'suspended')
        self.assertAlmostEqual(real - mono, -nap, delta=SECOND / 100)
