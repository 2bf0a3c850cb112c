"""One timeline: events agree with the kernel's clocks, and with each other."""
import signal
import subprocess

from harness import PATIENCE, TRACEBUS, BusTest, program, wait_for

CLOCKED = program('clocked')
BOUND = 1000  # nanoseconds
SOURCES = 'auto', 'monotonic'


class Clock(BusTest):
    def each_source(self):
        for source in SOURCES:
            self.dir = self.tmp / source
            self.env['TRACEBUS_CLOCK'] = source
            yield source

    def assert_bracketed(self, rounds=None, path=None, clocks=('mono', 'raw', 'boot', 'real'),
                         shift=0):
        """Load can only widen a bracket, so it cannot make this fail."""
        for clock in clocks:
            events = [event for event in self.events('--clock', clock, path=path)
                      if event['name'] in ('between', 'readings')]
            pairs = [(mark['ts'] + shift, readings['fields'])
                     for mark, readings in zip(events, events[1:])
                     if readings['fields'].get('clock') == clock]
            self.assertEqual(len(pairs), 2 * rounds if rounds else max(len(pairs), 1))
            error = max(max(read['before'] - ts, ts - read['after']) for ts, read in pairs)
            self.assertLessEqual(error, BOUND, f'{clock}, from {self.env["TRACEBUS_CLOCK"]}')

    def test_a_very_short_run(self):
        for _ in self.each_source():
            self.record(CLOCKED, 'bracket', 1)
            self.assert_bracketed(1)

    def test_across_segments_and_in_each_alone(self):
        for _ in self.each_source():
            self.record(CLOCKED, 'bracket', 300, 1000,
                        flags=['--segment-size', '4K', '--ring-size', '32K'])
            segments = self.segments()
            self.assertGreater(len(segments), 3)
            self.assert_bracketed(300)
            self.assert_bracketed(path=segments[len(segments) // 2])

    def test_across_restarts(self):
        for _ in self.each_source():
            daemon = self.start_writerd()
            process = self.spawn(CLOCKED, 'bracket', 1 << 30, 2000)
            for ending in signal.SIGKILL, signal.SIGTERM, signal.SIGKILL:
                stored = self.stored()
                wait_for(lambda: self.stored() > stored, 'more events')
                daemon.send_signal(ending)
                daemon.wait(PATIENCE)
                daemon = self.start_writerd()
            process.kill()
            process.wait(PATIENCE)
            self.stop_writerd(daemon)
            self.assert_bracketed()

    def stored(self):
        return len(self.events(status=None))

    def test_events_that_no_writerd_saw_happen(self):
        for _ in self.each_source():
            self.execute(CLOCKED, 'bracket', 50, 2000)
            self.drain_once()
            self.assert_bracketed(50)

    def test_a_process_in_a_time_namespace_is_on_the_same_timeline(self):
        shifted = ['unshare', '--time', '--monotonic=500', '--fork']
        self.require('unshare')
        if self.execute(*shifted, 'true', status=None).returncode != 0:
            self.skipTest('cannot make a time namespace')
        for _ in self.each_source():
            self.record(*shifted, CLOCKED, 'bracket', 5)
            self.assert_bracketed(5, clocks=['real', 'boot'])
            self.assert_bracketed(5, clocks=['mono', 'raw'], shift=500 * 10**9)

    def test_no_message_is_received_before_it_was_sent(self):
        # The reader's order is by time alone, but for a tie, so the order is what to check.
        judge = ('{ id = $NF } / flow_begin / { sent[id] } '
                 '/ flow_end / { if (id in sent) { delete sent[id]; good++ } else early++ } '
                 'END { print good + 0, early + 0 }')
        for source in self.each_source():
            self.record(CLOCKED, 'messages', 1000000)
            dump = self.spawn(TRACEBUS, 'dump', self.dir, stdin=subprocess.DEVNULL)
            self.assertEqual(self.execute('awk', judge, stdin=dump.stdout).stdout.split(),
                             ['1000000', '0'], source)
