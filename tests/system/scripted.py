"""Drives tests/programs/script.c, which emits whatever events a test spells out."""
from harness import PATIENCE, BusTest, parse_json, program

SCRIPT = program('script')
MS = 1_000_000


def script_text(lines):
    """Takes a list of lines, or one string with semicolons between them."""
    if isinstance(lines, str):
        lines = lines.split(';')
    return ''.join(f'{line.strip()}\n' for line in lines)


class Actor:
    """A live process that obeys lines."""

    def __init__(self, process):
        self.process = process

    def do(self, lines):
        """Returns once the process has done them."""
        self.process.stdin.write(script_text(lines) + 'sync\n')
        self.process.stdin.flush()
        assert self.process.stdout.readline() == '\n'

    def finish(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


class ScriptedTest(BusTest):
    """Ticks are nanoseconds here, so a back-dated span has exactly the times that it was given."""

    def setUp(self):
        super().setUp()
        self.env['TRACEBUS_CLOCK'] = 'monotonic'

    def play(self, lines, name='script', **options):
        self.record(SCRIPT, name, input=script_text(lines), **options)

    def actor(self, name='script', **env):
        actor = Actor(self.spawn(SCRIPT, name, env=env))
        actor.do([])
        return actor

    def stats(self, *arguments, **options):
        return parse_json(
            self.tracebus('stats', '--format', 'json', *arguments, self.dir, **options).stdout)

    def rows(self, kind, *arguments):
        return {row['name']: row for row in self.stats(*arguments)[kind]}

    def counts(self, kind, *arguments):
        """For each name, how many are complete and how many are not."""
        return {name: (row['count'], row['incomplete'])
                for name, row in self.rows(kind, *arguments).items()}
