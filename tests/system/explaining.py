"""What the tests of `tracebus explain` share."""
from harness import parse_json

STALL = 50_000  # microseconds
STALLS = {'d': STALL, 'h': STALL // 2}
ROUND = 200_000
SLOW = 4  # the number of the round that stalls


def nodes_of(tree):
    yield tree
    for child in tree['children']:
        yield from nodes_of(child)


def rounds(script, count=7):
    """Lines for compose: `script` once in each round, which has the id {n}.

    Each of its lines starts with a time, in which `d` stands for the stall and `h` for half of it.
    Both are 0 in all rounds but one. A line that starts with `?` is only in that round.
    """
    lines = []
    for n in range(1, count + 1):
        for line in filter(None, map(str.strip, script.replace('\n', ';').split(';'))):
            if line.startswith('?') and n != SLOW:
                continue
            time, rest = line.lstrip('?').split(None, 1)
            offset = sum(STALLS[term] * (n == SLOW) if term in STALLS else int(term)
                         for term in time.replace('-', '+-').split('+'))
            lines.append((n * ROUND + offset, rest.format(n=n, other=100 + n, third=200 + n)))
    return [f'{time} {rest}' for time, rest in sorted(lines, key=lambda line: line[0])]


class Explaining:
    """For a test case that has its trace in `self.dir`."""

    def explain(self, name, *arguments):
        """The instances, whose parts are checked to add up."""
        done = self.tracebus('explain', '--name', name, '--format', 'json', *arguments, self.dir)
        instances = parse_json(done.stdout)['instances']
        for instance in instances:
            self.assertEqual(instance['tree']['time'], instance['dur'])
            self.assertEqual(sum(instance['parts'].values()), instance['dur'])
            if instance['typical']:
                self.assertEqual(instance['tree']['typical'], instance['typical']['dur'])
            for node in nodes_of(instance['tree']):
                self.assertGreaterEqual(min(node['time'], node['typical']), 0)
                for column in ('time', 'typical') if node['children'] else ():
                    self.assertEqual(sum(child[column] for child in node['children']), node[column])
            for cause in instance['causes']:
                self.assertTrue('guess' in instance['summary'] or not cause['guess'])
        return instances

    def assert_has(self, found, **expected):
        self.assertEqual({key: found.get(key) for key in expected}, expected, found)

    def time_in(self, instance, **traits):
        return sum(node['time'] for node in nodes_of(instance['tree'])
                   if traits.items() <= node.items())
