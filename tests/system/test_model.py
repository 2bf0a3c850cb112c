"""Checks tests/model/flight.pml with spin, and that it fails without each of its guards."""
from harness import SOURCE, BusTest

BREAKS = {
    'WITHOUT_RECHECK': 'assertion violated whole',
    'WITHOUT_WARNING_FIRST': 'assertion violated whole',
    'WITHOUT_PUBLISHING_LAST': 'assertion violated whole',
    'WITHOUT_FREEZE': 'assertion violated lead_up',
    'WITHOUT_EARLY_FREEZE': 'assertion violated lead_up',
    'WITHOUT_CHAINED_FREEZE': 'assertion violated lead_up',
    'WITHOUT_COUNTING_FIRST': 'assertion violated lead_up',
    'WITHOUT_SERVING_LAST': 'assertion violated lead_up',
    'WITHOUT_SERVING': 'invalid end state',
    'LEAD_UP=5': 'assertion violated lead_up',  # so the promised lead-up is all that holds
}


class Model(BusTest):
    def search(self, *definitions):
        self.require('spin', 'gcc')
        self.execute('spin', *definitions, '-a', SOURCE / 'tests/model/flight.pml', cwd=self.tmp)
        self.execute('gcc', '-w', '-DSAFETY', '-o', 'pan', 'pan.c', cwd=self.tmp)
        return self.execute('./pan', '-w20', cwd=self.tmp).stdout

    def test_every_interleaving_keeps_the_properties(self):
        report = self.search()
        self.assertIn('errors: 0', report)
        self.assertNotRegex(report, 'too small|not completed')

    def test_every_guard_is_needed(self):
        for definition, failure in BREAKS.items():
            with self.subTest(definition):
                self.assertIn(failure, self.search('-D' + definition))
