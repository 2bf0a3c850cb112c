"""Losses after a thread's last event, which several writerds store in turn."""
import struct
import time

from faults import RING_DROPPED, FaultTest, first_ring, poke


class TrailingLosses(FaultTest):
    def test_they_keep_their_reason_when_a_later_writerd_stores_the_end(self):
        producer = self.producer(env={'TRACEBUS_CLOCK': 'monotonic'})
        self.ask(producer, 5)
        region, = self.regions()
        for dropped in 3, 7:
            # As a thread counts them whose ring stays full: the total, the last and the first.
            now = time.monotonic_ns()
            poke(region, first_ring(region) + RING_DROPPED, struct.pack('3Q', dropped, now, now))
            self.drain_once()
        self.end(producer)
        self.drain_once()
        self.assertEqual([(e['reason'], e['count']) for e in self.events() if e['kind'] == 'lost'],
                         [('full', 3), ('full', 4)])
