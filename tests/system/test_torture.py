"""A short run of the torture campaign, and proof that its checker can fail."""
import sys

from harness import BUILD, SOURCE, BusTest, parse_json, sanitizers

TOOLS = BUILD / 'tests' / 'torture'


class CampaignTest(BusTest):
    def torture(self, *arguments):
        done = self.execute(sys.executable, SOURCE / 'tests/torture/torture.py', '--seed', 1,
                            '--producer-kills', 60, '--writerd-kills', 10, *arguments,
                            env={'TMPDIR': str(self.tmp), 'TRACEBUS_BUILD': str(BUILD)})
        counts = parse_json(done.stdout[done.stdout.index('{'):])
        self.assertGreater(counts['stored'], 0)
        return counts

    def test_with_named_steps(self):
        self.require('nm')
        if sanitizers():
            self.skipTest("stepping through a sanitizer's instructions takes minutes")
        steps = [key for key in self.torture('--stride', 25) if key.startswith('kills in ')]
        if not steps:
            self.skipTest('ptrace is refused here')
        self.assertLessEqual({f'kills in {step}' for step in
                              ('attach', 'publish', 'write', 'release', 'rotate')}, set(steps))

    def test_with_pwrite_two_threads_and_causes(self):
        self.torture('--stride', 0, '--disk', 'real', '--', '--io', 'pwrite', '--threads', 2,
                     '--causes')


class CheckerTest(BusTest):
    def produce(self, *fault):
        self.execute(TOOLS / 'victim', self.tmp / 'ledger', 'count', 20000, *fault)
        self.drain_once('--segment-size', '128K')

    def check(self, status):
        return self.execute(TOOLS / 'checker', self.tmp / 'ledger', self.dir, status=status).stderr

    def test_it_catches_a_torn_event(self):
        self.produce('torn')
        self.assertIn('torn', self.check(1))

    def test_it_catches_a_doubled_event(self):
        self.produce('doubled')
        self.assertIn('doubled', self.check(1))

    def test_it_catches_a_missing_event(self):
        self.produce('missing')
        self.assertIn('missing', self.check(1))

    def test_it_catches_what_the_reader_would_forgive(self):
        self.produce()
        self.check(0)
        copy = self.dir / 'copy.tbs'
        copy.write_bytes(self.segments()[0].read_bytes())
        self.assertIn('doubled', self.check(1))
        copy.unlink()
        self.segments()[1].unlink()
        self.assertIn('missing', self.check(1))
