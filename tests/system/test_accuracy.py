"""A few seeds of `./dev accuracy`, and the rules by which it judges."""
import importlib
import itertools
import os
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import BUILD, SOURCE, BusTest

sys.path.append(str(SOURCE / 'tests' / 'accuracy'))
scoring, trial = map(importlib.import_module, ['scoring', 'trial'])


class Seeds(BusTest):
    def assert_right(self, mode, kinds):
        """Runs the first seed of each of these kinds."""
        self.tmp.chmod(0o755)
        setup = trial.SETUPS[mode](trial.Version(BUILD, self.tmp / 'programs'), mode)

        def run(kind):
            seed = next(n for n in itertools.count() if setup.generate(n).truth.kind == kind)
            # One run in some hundreds goes amiss by chance, and ./dev accuracy measures how many.
            # A fault in explain shows in every run.
            for turn in range(3):
                outcome = setup.run(seed, self.tmp / f'{seed}-{turn}', attempts=40, scale=3)
                if outcome.verdict in (scoring.RIGHT, trial.FAILED):
                    break
            return outcome

        with ThreadPoolExecutor(3) as pool:
            for outcome in pool.map(run, kinds):
                with self.subTest(kind=outcome.truth.kind, seed=outcome.seed):
                    self.assertEqual(outcome.verdict, scoring.RIGHT,
                                     f'{outcome.truth.story}\n{outcome.sentence}')

    def test_request_shapes_without_the_scheduler(self):
        self.assert_right('plain', ['sleep', 'await', 'own time', 'batch', 'timeout', 'repeats',
                                    'queue'])

    def test_request_shapes_with_the_scheduler(self):
        self.assert_right('sched', ['sleep', 'await', 'batch', 'timeout'])

    def test_one_span_as_root(self):
        if os.geteuid():
            self.skipTest('only root sees who wakes a thread')
        self.assert_right('root', ['mutex, holder sleeps', 'mutex, mutex', 'poll times out',
                                   'semaphore', 'stop signal'])


class Rules(unittest.TestCase):
    TRUTH = dict(kind='sleep', name='request', request=1, stall=50, planted={'disk.read'},
                 bystanders={'audit'}, innocent={'render'}, false_kinds={'queued'})

    def judge(self, sentence, cause, **changes):
        answer = {'summary': sentence, 'causes': [cause] if cause else []}
        return scoring.judge(scoring.Truth(**{**self.TRUTH, **changes}), answer, with_kernel=False)

    def test_each_sort_of_answer(self):
        read = {'span': 'disk.read'}
        for verdict, sentence, cause, changes in [
            (scoring.RIGHT, '50 ms in disk.read.', read, {}),
            (scoring.RIGHT, '50 ms in disk.read, 25 times', read, {'count': 25}),
            (scoring.DECLINED, '25 ms in disk.read', read, {'count': 25}),
            (scoring.DECLINED, '50 ms in disk.read', read, {'details': ['fsync']}),
            (scoring.DECLINED, '50 ms in disk.reader', {'span': 'disk.reader'}, {}),
            (scoring.DECLINED, '50 ms in disk.read', None, {}),
            (scoring.WRONG, '50 ms in disk.read, for audit', read, {}),
            (scoring.WRONG, '50 ms in disk.read', {**read, 'chain': [{'by': 'audit'}]}, {}),
            (scoring.WRONG, '50 ms in disk.read', {**read, 'kind': 'queued'}, {}),
            (scoring.WRONG, '50 ms in render', {'span': 'render'}, {}),
            (scoring.GUESSED_RIGHT, 'perhaps disk.read', {**read, 'guess': True}, {}),
            (scoring.GUESSED_WRONG, 'cannot tell; audit?', {'span': 'audit'}, {}),
            (scoring.INVENTED, '1 ms in render', {'span': 'render'}, {'kind': 'none'}),
            (scoring.RIGHT, 'nothing stands out', None, {'kind': 'none'}),
        ]:
            with self.subTest(sentence=sentence, cause=cause):
                self.assertEqual(self.judge(sentence, cause, **changes), verdict)

    def test_a_stall_that_was_not_planted_disturbs_a_run(self):
        truth = scoring.Truth(**self.TRUTH)
        self.assertEqual([scoring.disturbed(truth, [2, took, 2]) for took in (20, 52, 90)],
                         [True, False, True])
