"""Drives tests/programs/pilot.c, for the tests of the flight recorder and the live commands."""
from collections import defaultdict

from harness import BusTest, parse_json, program, wait_for

PILOT = program('pilot')


class PilotTest(BusTest):
    def pilot(self, *arguments, **options):
        """A producer that is on the bus."""
        pilot = self.spawn(PILOT, *arguments, **options)
        self.assertEqual(pilot.stdout.readline(), '0\n')
        return pilot

    def tell(self, pilot, *commands):
        """Returns how many numbered events it has emitted, or None if it has ended."""
        for command in commands:
            print(command, file=pilot.stdin, flush=True)
            answer = pilot.stdout.readline()
        return int(answer) if answer else None

    def status(self, *arguments):
        return parse_json(self.tracebus('status', '--format', 'json', *arguments).stdout)

    def snapshot(self):
        return self.tracebus('snapshot').stdout.splitlines()

    def await_segments(self, count=1):
        wait_for(lambda: len(self.segments()) >= count, f'{count} sealed segments')

    def fields(self, name, **options):
        return [event['fields'] for event in self.events('--name', name, **options)
                if event.get('name') == name]

    def ticks(self, **options):
        return [fields['n'] for fields in self.fields('tick', **options)]

    def account(self, events):
        """Checks that no event is torn, doubled or lost silently. Returns each thread's count."""
        counts = defaultdict(int)
        for event in events:
            if event['kind'] == 'lost':
                counts[event['thread']] += event['count']
            elif event['name'] in ('tick', 'alarm'):
                n = counts[event['thread']]
                expected = {'n': n}
                if event['name'] == 'tick':
                    expected['twin'] = 2**64 - 1 - n
                    if n % 5 == 0:
                        expected['text'] = chr(ord('a') + n % 26) * (n % 79)
                self.assertEqual(event['fields'], expected)
                counts[event['thread']] += 1
        return sorted(counts.values())
