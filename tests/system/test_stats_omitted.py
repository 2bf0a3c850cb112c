"""After --keep-slow, the figures of the watched names still hold for every request."""
import re

from harness import BUILD, BusTest, parse_json, program

REQUESTS = 20_000


class Omitted(BusTest):
    def stats(self, *arguments):
        return self.tracebus('stats', *arguments, self.dir).stdout

    def count(self, *arguments):
        stats = parse_json(self.stats('--format', 'json', *arguments))
        self.assertEqual((stats['lost'], stats['incomplete']), (0, 0))
        return sum(row['count'] for row in stats['spans'] + stats['flows']
                   if row['name'] == 'request')

    def test_the_sums_are_added_in_where_the_filter_selects_them(self):
        self.record(program('rare_slow'), REQUESTS // 2, 'scope',
                    flags=['--keep-slow', 'request>20ms'])
        stored = [event for event in self.events('--name', 'request') if event['kind'] == 'begin']
        self.assertLess(len(stored), REQUESTS / 10)
        for arguments in [], ['--name', 'req*'], ['--pid', stored[0]['pid']]:
            self.assertEqual(self.count(*arguments), REQUESTS)
        self.assertEqual(self.count('--name', '-request'), 0)
        self.assertEqual(self.count('--by', 'thread'), len(stored))
        self.assertIn(f'{REQUESTS - len(stored):,} spans among them are counted', self.stats())
        self.assertNotIn('lost', self.stats())
        self.assertEqual(re.findall(r'name="request".*le="\+Inf"} (\d+)',
                                    self.stats('--format', 'prometheus')), [str(REQUESTS)])

    def test_a_tail_holds_no_sample_and_is_compared_with_one_of_its_share(self):
        self.record(program('rare_slow'), REQUESTS // 2, 'scope')
        full = self.dir.rename(self.tmp / 'full')
        self.record(program('rare_slow'), REQUESTS // 2, 'scope',
                    flags=['--keep-slow', 'request>20ms'])
        tail, = parse_json(self.tracebus('explain', '--name', 'request', '--baseline', full,
                                         '--format', 'json', self.dir).stdout)['tails']
        self.assertLess(tail['slow'], 20)
        self.assertEqual(tail['baseline']['slow'], tail['slow'])
        page = self.tracebus('report', '-o', '-', '--name', 'request', self.dir).stdout
        totals = parse_json(re.search(r'"totals":(\[.*?\]\])', page)[1])
        self.assertEqual(sum(count for _, count in totals), REQUESTS)

    def test_the_steps_of_flows_that_were_left_out_are_not_incomplete_ones(self):
        """A thread that a kept request passes through is kept with the steps of other requests."""
        self.record(BUILD / 'examples' / 'demo', 1000,
                    flags=['--keep-slow', 'request>10s'])
        self.assertEqual(self.count(), 1000)
        self.assertNotIn('incomplete', self.tracebus('explain', '--name', 'request', '--tail', '1%',
                                                     self.dir).stdout)
