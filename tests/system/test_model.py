"""Checks the models in tests/model with spin, and that each fails without any one guard."""
from harness import SOURCE, BusTest

FLIGHT = {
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
GROWTH = {
    'WITHOUT_COMPARING': 'assertion violated exclusive',
    'WITHOUT_BACKING_FIRST': 'assertion violated is_backed',
    'WITHOUT_SLOT_FIRST': 'assertion violated whole',
    'WITHOUT_WARNING_FIRST': 'assertion violated whole',
    'WITHOUT_DRAINED_CHECK': 'assertion violated unharmed',
}
EVICTION = dict.fromkeys(['WITHOUT_READING_LOCK', 'WITHOUT_WRITE_FLAG', 'WITHOUT_ONE_WRITE',
                          'WITHOUT_FINISHING'], 'assertion violated once')
MODELS = {'flight': FLIGHT, 'growth': GROWTH, 'eviction': EVICTION}


class Model(BusTest):
    def search(self, model, *definitions):
        self.require('spin', 'gcc')
        self.execute('spin', *definitions, '-a', SOURCE / f'tests/model/{model}.pml', cwd=self.tmp)
        self.execute('gcc', '-w', '-DSAFETY', '-o', 'pan', 'pan.c', cwd=self.tmp)
        return self.execute('./pan', '-w20', cwd=self.tmp).stdout

    def test_every_interleaving_keeps_the_properties(self):
        for model in MODELS:
            with self.subTest(model):
                report = self.search(model)
                self.assertIn('errors: 0', report)
                self.assertNotRegex(report, 'too small|not completed')

    def test_every_guard_is_needed(self):
        for model, breaks in MODELS.items():
            for definition, failure in breaks.items():
                with self.subTest(f'{model} {definition}'):
                    self.assertIn(failure, self.search(model, '-D' + definition))
