"""What released programs depend on. tests/unit/test_abi.c pins the layouts."""
import gzip
from pathlib import Path

from faults import HAZARDS, FaultTest, poke
from harness import BUILD, SOURCE, WRITERD, parse_json

COMPAT = SOURCE / 'tests' / 'compat'
VERSION_BYTE = 7


class SymbolsTest(FaultTest):
    def test_the_exported_symbols(self):
        """A new one is added to the list; none is ever taken from it."""
        self.require('nm')
        for listing in COMPAT.glob('*.symbols'):
            library, = BUILD.glob(f'lib*/**/{listing.stem}.so')
            lines = self.execute('nm', '-D', '--defined-only', library).stdout.splitlines()
            self.assertCountEqual([line.split()[2] for line in lines if line.split()[1] != 'A'],
                                  listing.read_text().split())


class VersionsTest(FaultTest):
    def test_a_region_of_the_first_release(self):
        """`api kinds` left these two objects. They are never made anew."""
        for name, suffix in (('control', 'control'), ('region', 'a' * 16)):
            Path(f'/dev/shm/tracebus.{self.bus}.{suffix}').write_bytes(
                gzip.decompress((COMPAT / f'{name}-v1.gz').read_bytes()))
        self.drain_once()
        lines = (COMPAT / 'region-v1.jsonl').read_text().splitlines()
        events = self.events()
        self.assertEqual(len(events), len(lines))
        for event, expected in zip(events, map(parse_json, lines)):
            self.assertEqual({key: event[key] for key in expected}, expected)
        self.assertEqual(self.shared_memory(), [])

    def test_a_newer_producer_is_left_for_a_newer_writerd(self):
        self.hazard('count', 5)
        newer, = self.regions()
        poke(newer, VERSION_BYTE, b'\x7f')
        self.hazard('count', 3)
        self.assertRegex(self.drain_once().stderr, f'{newer} is from a newer libbus.*upgraded')
        self.check(3)
        poke(newer, VERSION_BYTE, b'\1')
        self.drain_once()
        self.check(8)

    def test_a_newer_bus_is_refused(self):
        self.hazard('count', 0)
        poke(f'/dev/shm/tracebus.{self.bus}.control', VERSION_BYTE, b'\x7f')
        self.assertIn('newer tracebus; upgrade',
                      self.execute(WRITERD, '--dir', self.dir, status=1).stderr)
        self.assertEqual(self.execute(HAZARDS, 'count', 1).stdout, 'EPROTONOSUPPORT\n0\n')
