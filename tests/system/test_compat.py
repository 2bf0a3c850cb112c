"""What released programs depend on. tests/unit/test_abi.c pins the layouts."""
import gzip
from pathlib import Path

from faults import HAZARDS, FaultTest, poke
from harness import BUILD, SOURCE, WRITERD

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
    def test_the_memory_of_the_first_release_is_refused_and_left_intact(self):
        """`api kinds` left these two objects. They are never made anew."""
        left = {Path(f'/dev/shm/tracebus.{self.bus}.{suffix}'):
                gzip.decompress((COMPAT / f'{name}-v1.gz').read_bytes())
                for name, suffix in (('control', 'control'), ('region', 'a' * 16))}
        control, region = left
        for path, contents in left.items():
            path.write_bytes(contents)
        self.assertIn('another version of tracebus; drain it', self.drain_once(status=1).stderr)
        self.assertEqual(self.execute(HAZARDS, 'count', 1).stdout, 'EPROTONOSUPPORT\n0\n')
        self.assertTrue(control.read_bytes() == left[control])
        control.unlink()
        self.hazard('count', 3)
        self.assertIn(f'{region} is from another version of libbus', self.drain_once().stderr)
        self.check(3)
        self.assertTrue(region.read_bytes() == left[region])

    def test_a_newer_producer_is_left_for_a_newer_writerd(self):
        self.hazard('count', 5)
        newer, = self.regions()
        poke(newer, VERSION_BYTE, b'\x7f')
        self.hazard('count', 3)
        self.assertRegex(self.drain_once().stderr, f'{newer} is from another version of libbus')
        self.check(3)
        poke(newer, VERSION_BYTE, b'\2')
        self.drain_once()
        self.check(8)

    def test_a_newer_bus_is_refused(self):
        self.hazard('count', 0)
        poke(f'/dev/shm/tracebus.{self.bus}.control', VERSION_BYTE, b'\x7f')
        self.assertIn('another version of tracebus',
                      self.execute(WRITERD, '--dir', self.dir, status=1).stderr)
        self.assertEqual(self.execute(HAZARDS, 'count', 1).stdout, 'EPROTONOSUPPORT\n0\n')
