"""Runs system tests and reports in TAP: run.py MODULE[.CLASS[.TEST]]..."""
import sys
import unittest


class TapResult(unittest.TestResult):
    lines = 0

    def report(self, verdict, test, suffix='', details=''):
        self.lines += 1
        print(f'{verdict} {self.lines} - {test.id().replace("#", "")}{suffix}')
        for line in details.splitlines():
            print(f'# {line}')
        sys.stdout.flush()

    def addSuccess(self, test):
        self.report('ok', test)

    def addSkip(self, test, reason):
        self.report('ok', test, f' # SKIP {reason}')

    def addError(self, test, err):
        super().addError(test, err)
        self.report('not ok', test, details=self.errors[-1][1])

    addFailure = addError

    def addSubTest(self, test, subtest, err):
        if err:
            self.addError(subtest, err)


if __name__ == '__main__':
    result = TapResult()
    unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:]).run(result)
    print(f'1..{result.lines}')
    sys.exit(0 if result.wasSuccessful() and result.lines else 1)
