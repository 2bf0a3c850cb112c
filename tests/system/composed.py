"""Traces whose every time is given, from tests/scenario/compose.c, and the programs that read ours.

tests/unit/scenario.h describes the lines. Their times are in microseconds.
"""
from pathlib import Path

from harness import BUILD, SOURCE, BusTest, parse_json

COMPOSE = BUILD / 'tests' / 'scenario' / 'compose'
US = 1000
WALL = 1_700_000_000 * 10**9  # the wall clock when the clock of such a trace shows 0


class ComposedTest(BusTest):
    def compose(self, lines):
        """Takes a list of lines, or one string with semicolons between them."""
        self.dir.mkdir(exist_ok=True)
        text = lines if isinstance(lines, str) else '\n'.join(lines)
        self.execute(COMPOSE, self.dir / 'composed.tbs', input=text)

    def output(self, *arguments, **options):
        return self.tracebus(*arguments, self.dir, **options).stdout

    def spans(self, *arguments):
        return [parse_json(line)
                for line in self.output('spans', '--format', 'jsonl', *arguments).split('\n')[:-1]]

    def reader(self, name):
        """A program that ./dev readers fetches."""
        done = self.execute(SOURCE / 'tests' / 'tools' / 'readers-home', status=None)
        if done.returncode:
            self.skipTest(f'{name} is not installed; ./dev readers needs conda-forge for it')
        return Path(done.stdout.strip()) / 'bin' / name
