"""tracebus explain --tail and --baseline, with causes planted at known rates."""
import itertools
import random
import shlex

from composed import US, ComposedTest
from harness import parse_json

TENANTS = 'acme', 'globex', 'hooli', 'initech'


def requests(count, plant, seed=1, query=300):
    """`plant(n, tenant)` gives the extra microseconds of each span."""
    choose, now = random.Random(seed), 0
    for n in range(count):
        tenant, pid = choose.choice(TENANTS), choose.randrange(1, 4)
        extra = plant(n, tenant)
        yield f'{now} {pid}.1 begin request tenant={tenant} n={n} shard={choose.randrange(16)}'
        for span, usual in ('parse', 100), ('lock', 20), ('query', query):
            yield f'{now + 1} {pid}.1 begin {span}'
            now += usual + choose.randrange(usual // 5) + extra.get(span, 0)
            yield f'{now} {pid}.1 end {span}'
        yield f'{now + 1} {pid}.1 end request'
        now += 10


def in_order(lines):
    return sorted(lines, key=lambda line: int(line.split()[0]))


def three_causes(n, tenant):
    """In 5,000: 10 locks of 30 ms, 25 queries of 6 ms, and 15 parses of 2 ms."""
    return {'lock': 30_000 * (n % 500 == 7), 'query': 6000 * (n % 200 == 11),
            'parse': 2000 * (n % 1000 in (13, 313, 613))}


class TailCase(ComposedTest):
    def tail(self, *arguments):
        tail, = self.tails(*arguments)
        return tail

    def tails(self, *arguments):
        return parse_json(self.output('explain', '--name', 'request', '--format', 'json',
                                      *arguments))['tails']


class TailTest(TailCase):
    def test_causes_come_in_order_with_their_shares_and_an_example(self):
        self.compose(requests(5000, three_causes))
        tail = self.tail('--tail', '1%')
        self.assertEqual((tail['count'], tail['slow'], tail['telling']), (5000, 50, []))
        self.assertEqual([(cause['span'], cause['count']) for cause in tail['causes']],
                         [('lock', 10), ('query', 25), ('parse', 15)])
        for cause, milliseconds in zip(tail['causes'], (300, 150, 30)):
            self.assertAlmostEqual(cause['share'], milliseconds / 480, delta=0.01)
            said = self.tracebus(*shlex.split(cause['example']['command'])[1:]).stdout
            self.assertRegex(said, rf'^request took .* in {cause["span"]}, ')
        self.assertRegex(self.output('explain', '--name', 'request', '--tail', '1 %'),
                         r'(?s) 6[23] % +10 +~\S+ us  in lock\n.* 31 % +25 .*estimate')

    def test_a_tie_between_causes_goes_by_their_order_in_the_request(self):
        for names in itertools.permutations('abc'):
            lines = [f'{n} 1.1 span {name} {n} {n}' for n, name in enumerate('abc', 1)]
            for n in range(1, 101):
                step = 1000 if n == 50 else 10
                lines.append(f'{5000 * n} 1.1 begin request')
                for i, name in enumerate(names if n == 50 else 'abc'):
                    lines += [f'{5000 * n + step * i} 1.1 begin {name}',
                              f'{5000 * n + step * (i + 1)} 1.1 end {name}']
                lines.append(f'{5000 * n + step * 3} 1.1 end request')
            self.compose(lines)
            self.assertCountEqual([cause['span'] for cause in self.tail('--tail', '1%')['causes']],
                                  names[:2])

    def test_repeats_that_take_about_as_long_get_one_answer(self):
        """The outer span runs 14 times, the middle one 16 times and the inner one 18 times."""
        for names in itertools.permutations('abc'):
            lines = []
            for n in range(1, 101):
                lines.append(f'{5000 * n} 1.1 begin request')
                for call in range(18 if n == 50 else 1):
                    at, nested = 5000 * n + 100 * call, names[(call >= 14) + (call >= 16):]
                    lines += [f'{at} 1.1 begin {name}' for name in nested]
                    lines += [f'{at + 100} 1.1 end {name}' for name in reversed(nested)]
                lines.append(f'{at + 100} 1.1 end request')
            self.compose(lines)
            self.assertRegex(self.tail('--tail', '1%')['causes'][0]['summary'],
                             f'^in {names[2]}, which ran more often')

    def test_traits_that_are_equally_telling_come_in_the_order_of_their_values(self):
        lines = []
        for n in range(1000):
            shard = n // 10 % 10 if n % 10 == 3 else 99
            lines += [f'{5000 * n} 1.1 begin request shard={shard}',
                      f'{5000 * n + (100 if shard > 5 else 1000)} 1.1 end request']
        self.compose(lines)
        self.assertEqual([trait['value'] for trait in self.tail('--tail', '6%')['telling']],
                         [0, 1, 2, 3, 4])

    def test_a_name_that_lies_outside_the_window_is_not_called_unknown(self):
        self.compose([*requests(10, lambda n, tenant: {}), '900000 1.1 span late 800000 900000'])
        error = self.tracebus('explain', '--name', 'request', '--from', '+100ms', self.dir,
                              status=1).stderr
        self.assertIn("no 'request' is within the window", error)

    def test_the_percentile_without_a_cause_is_that_of_a_run_without_it(self):
        def plant(n, tenant):
            return {'lock': 9000 * (n % 40 == 7), 'query': 3000 * (n % 50 == 11)}
        self.compose(requests(4000, plant))
        cause, = self.tail('--tail', '1%')['causes']
        self.compose(requests(4000, lambda n, tenant: {'query': plant(n, tenant)['query']}))
        truth = self.tail('--tail', '1%')['percentile']
        self.assertAlmostEqual(cause['estimated_percentile_without'], truth, delta=truth / 20)

    def test_the_estimate_counts_the_instances_just_under_the_cut(self):
        self.compose(requests(500, lambda n, tenant: dict(lock=30_000, parse=200) if n % 40 == 9
                              else {}))
        cause, = self.tail('--tail', '2%')['causes']
        self.assertAlmostEqual(cause['estimated_percentile_without'], 670 * US, delta=50 * US)

    def test_the_estimate_for_a_small_tail_does_not_depend_on_the_luck_of_the_sample(self):
        for phase in range(3):
            self.compose(f'{20_000 * n + time} 1.1 {edge} request' for n in range(20_000)
                         for time, edge in (
                             (0, 'begin'), (9000 + n // 9 if n % 200 == phase else 100, 'end')))
            cause, = self.tail('--tail', '0.02%')['causes']
            self.assertLess(cause['estimated_percentile_without'], 200 * US)

    def test_a_field_that_sets_the_slow_apart_is_named_and_no_other(self):
        self.compose(requests(5000, lambda n, tenant: {
            'query': 5000 * (n % 25 == 3 and tenant == 'initech' or n % 400 == 9)}))
        trait, = self.tail('--tail', '1%')['telling']
        self.assertEqual((trait['field'], trait['value']), ('tenant', 'initech'))
        self.assertAlmostEqual(trait['share'], 0.25, delta=0.02)
        self.assertRegex(self.output('explain', '--name', 'request', '--tail', '1%'),
                         r'tenant=initech: [789]\d % of the slow, 2\d % of all')

    def test_a_period_is_named(self):
        self.compose(requests(3000, lambda n, tenant: {'lock': 900 * (2000 <= n < 2060 and n % 2)}))
        trait, = self.tail('--tail', '1%')['telling']
        first, last = (self.spans('--where', f'n={n}')[0]['start'] for n in (2001, 2059))
        self.assertTrue(trait['from'] <= first and last <= trait['to'], trait)
        self.assertLess(trait['share'], 0.06)

    def test_a_process_is_named(self):
        self.compose(f'{1000 * n + time} {1 + n % 4}.1 {edge} request' for n in range(2000)
                     for time, edge in ((0, 'begin'), (900 if n % 100 == 2 else 100, 'end')))
        trait, = self.tail('--tail', '1%')['telling']
        self.assertEqual((trait['kind'], trait['pid'], trait['slow_share']), ('process', 3, 1))

    def test_with_nothing_planted_nothing_is_reported(self):
        for seed in range(3):
            self.compose(requests(2000, lambda n, tenant: {}, seed))
            tail = self.tail('--tail', '5%')
            self.assertEqual((tail['causes'], tail['telling'], tail['ordinary']), ([], [], 100))

    def test_where_narrows_the_tail_and_by_gives_one_for_each_value(self):
        self.compose(requests(2000, lambda n, tenant: {'lock': 4000 * (n % 9 == 0)}))
        groups = {tail['group']: tail for tail in self.tails('--tail', '2%', '--by', 'tenant')}
        self.assertEqual(sorted(groups), list(TENANTS))
        self.assertEqual(sum(tail['count'] for tail in groups.values()), 2000)
        self.assertEqual(self.tail('--tail', '2%', '--where', 'tenant=acme')['count'],
                         groups['acme']['count'])

    def test_a_trace_longer_than_the_history_is_explained_in_parts(self):
        self.compose(requests(30_000, lambda n, tenant: {'lock': 2000 * (n % 2)}))
        cause, = self.tail('--tail', '50%')['causes']
        self.assertEqual((cause['span'], cause['count']), ('lock', 15_000))

    def test_a_wait_keeps_its_waker_while_other_instances_are_explained(self):
        self.compose(['0 1.2 in 1; 0 1.3 in 2; 1 1.2 begin request; 1 1.3 begin tidy; 2 1.2 out 1',
                      *(f'{10 * n + time} 1.1 {edge} request' for n in range(1, 900)
                        for time, edge in ((0, 'begin'), (5, 'end'))),
                      '9000 1.3 end tidy; 9001 1.2 kernel.wakeup task 1 103 janitor',
                      '9002 1.2 in 1; 9003 1.2 end request'])
        cause, = self.tail('--tail', '0.1%')['causes']
        self.assertRegex(cause['summary'], 'woken by .* in tidy')
        self.assertGreater(cause['share'], 0.99)

    def test_a_stall_or_loss_stays_whole_while_other_instances_are_explained(self):
        for late, kind in (('900000 9.1 stall 890000', 'tracing'),
                           ('900000 9.1 lost 10000', 'lost')):
            lines = [*requests(3000, lambda n, tenant: {}), '9990 9.1 begin request',
                     '9991 9.1 in 1', late, '900001 9.1 mark on', '900010 9.1 end request']
            self.compose(in_order(lines))
            cause, = self.tail('--tail', '50%')['causes']
            self.assertEqual(cause['kind'], kind)
            self.assertGreater(cause['excess'], 885_000 * US)

    def test_a_wait_that_lost_its_end_is_not_named(self):
        for gap in (['9995 9.1 out 1'],
                    ['9995 9.1 preempted 1', '900000 9.1 lost_switches 10000', '900001 9.1 in 1']):
            self.compose(in_order([*requests(3000, lambda n, tenant: {}), '9980 9.1 in 1',
                                   '9990 9.1 begin request', *gap, '900010 9.1 end request']))
            cause, = self.tail('--tail', '50%')['causes']
            self.assertEqual((cause['kind'], cause['count']), ('own', 1))

    def test_a_callee_is_followed_long_after_its_caller_gave_up(self):
        lines = []
        for n in range(1, 6001):
            at, slow = 100 * n, n % 100 == 50
            caller, callee = (f'{pid}.{2 + n // 100 if slow else 1}' for pid in (1, 2))
            back, done = (at + 5000, at + 200_000) if slow else (at + 53, at + 50)
            lines += [f'{at} {caller} begin request', f'{at + 1} {caller} flow_begin call {n}',
                      f'{at + 3} {callee} begin serve', f'{at + 4} {callee} flow_step call {n}',
                      *[f'{done} {callee} stall 199990'] * slow, f'{done} {callee} end serve',
                      f'{back} {caller} flow_end call {n}', f'{back + 1} {caller} end request']
        self.compose(in_order(lines))
        cause, = self.tail('--tail', '1%')['causes']
        self.assertEqual((cause['kind'], cause['count']), ('tracing', 60))

    def test_a_holder_s_wait_is_known_however_long_before_a_stretch_it_began(self):
        lines = list(requests(30_000, lambda n, tenant: {}))
        for n in range(10):
            holder, waiter, end = f'7.{1 + n}', f'7.{21 + n}', 5_000_013 + 900_000 * n
            lines += [f'{end - 4_900_000} {holder} in 2', f'{end - 4_899_998} {holder} out 2',
                      f'{end - 4_899_000} {holder} kernel.wait 0x10 disk fsync - - 0 0 0 -',
                      f'{end - 9} {holder} in 2', f'{end - 4} {holder} out 2',
                      f'{end - 9001} {waiter} in 3', f'{end - 9000} {waiter} begin request',
                      f'{end - 8999} {waiter} out 3',
                      f'{end - 8000} {waiter} kernel.wait 0x20 mutex futex - - 8 7 {701 + n} x',
                      f'{end - 3} {waiter} in 3', f'{end} {waiter} end request',
                      f'{end + 1} {waiter} out 3']
        self.compose(in_order(lines))
        cause, = self.tail('--tail', '1%')['causes']
        self.assertEqual(cause['count'], 10)
        self.assertIn('fsync', cause['summary'])

    def test_every_stretch_knows_what_was_recorded(self):
        self.compose(['0 9.0 kernel.tier privileged 1000 1',
                      *(f'{1000 * n + time} 1.1 {edge} request' for n in range(1, 8000)
                        for time, edge in ((0, 'begin'), (900 if n > 7900 else 100, 'end')))])
        cause, = self.tail('--tail', '1%')['causes']
        self.assertRegex(cause['summary'], 'add spans there$')

    def test_flows_are_explained_whole_in_every_stretch_of_the_trace(self):
        lines = []
        for n in range(1, 6001):
            at, work = 100 * n, 20_000 if n % 100 == 1 else 50
            server = f'2.{1 + n // 100 % 8}' if work > 50 else '3.1'
            lines += [(at, f'1.1 flow_begin request {n}'), (at + 1, f'{server} begin serve'),
                      (at + 2, f'{server} flow_step request {n}'),
                      (at + 3, f'{server} begin query'),
                      (at + work, f'{server} end query'), (at + work + 1, f'{server} end serve'),
                      (at + work + 2, f'1.1 flow_end request {n}')]
        self.compose([f'{time} {rest}' for time, rest in sorted(lines)])
        cause, = self.tail('--tail', '1%')['causes']
        self.assertEqual((cause['span'], cause['count']), ('query', 60))
        self.assertGreater(cause['share'], 0.99)

    def test_the_time_that_has_no_cause_and_the_open_question_are_shown(self):
        self.compose(requests(1000, lambda n, tenant: {'query': 6000, 'parse': 1200, 'lock': 800}
                              if n % 100 == 7 else {}))
        said = self.output('explain', '--name', 'request', '--tail', '1%')
        self.assertRegex(said, r'(?s) 75 % .* in query\n.* 25 % +spread over')
        self.assertIn('within query the trace cannot tell whether it was running', said)

    def test_a_backlog_is_told_from_one_slow_request_ahead(self):
        starts = [2000 * n if n < 900 else 1_800_000 + n for n in range(1000)]
        lines, free = [], 0
        for n, start in enumerate(starts, 1):
            taken = max(start + 10, free)
            free = taken + 502
            lines += [f'{start} 1.1 flow_begin request {n}', f'{taken} 2.1 begin serve',
                      f'{taken + 1} 2.1 flow_step request {n}',
                      f'{taken + 500} 2.1 flow_end request {n}', f'{taken + 501} 2.1 end serve']
        self.compose(in_order(lines))
        self.assertIn('queued behind others', self.tail('--tail', '1%')['causes'][0]['summary'])

    def test_steps_after_the_end_of_a_flow_are_no_incomplete_flow(self):
        self.compose(['0 1.1 flow_begin request 7', '10 1.1 flow_end request 7',
                      '20 1.2 flow_step request 7', '30 1.2 flow_step request 7',
                      '40 1.1 flow_begin request 7', '50 1.1 flow_end request 7',
                      '60 1.2 flow_step request 7',
                      '70 1.2 flow_step request 8', '80 1.1 flow_end request 7'])
        row, = parse_json(self.output('stats', '--format', 'json'))['flows']
        for figures in self.tail('--tail', '50%'), row:
            self.assertEqual((figures['count'], figures['incomplete']), (2, 2))
        self.assertEqual(len(self.output('spans', '--format', 'jsonl').splitlines()), 4)

    def test_mistakes_get_a_remedy(self):
        self.compose(requests(40, lambda n, tenant: {}))
        for arguments, words in ((('--tail', '0.01'), 'such as 1%'),
                                 (('--tail', '99%'), 'up to 50%'),
                                 (('--tail', '1%', '--worst', 3), 'leave out one'),
                                 (('--tail', '1%', '--by', 'n'), 'fewer values')):
            self.assertIn(words, self.tracebus('explain', '--name', 'request', *arguments, self.dir,
                                               status=2).stderr)


class BaselineTest(TailCase):
    def compare(self, plant, **options):
        self.compose(requests(3000, lambda n, tenant: {'lock': 2000 * (n % 50 == 1)}))
        before = self.dir.rename(self.tmp / 'before')
        self.compose(requests(3000, plant, seed=2, **options))
        return self.tail('--baseline', before)['baseline']

    def test_what_grew_at_the_median_and_in_the_tail(self):
        baseline = self.compare(lambda n, tenant: {'lock': 9000 * (n % 50 == 1)}, query=500)
        for where, span, growth in ('median', 'query', 220), ('tail', 'lock', 7000):
            change, = baseline[where]['changes']
            self.assertEqual(change['span'], span)
            self.assertAlmostEqual(change['time'] - change['baseline'], growth * US,
                                   delta=growth * US / 10)
        text = self.output('explain', '--name', 'request', '--baseline', self.tmp / 'before')
        self.assertRegex(text,
                         r'(?s)at the median\n.* \+2\d\d us +in query\n.*in the tail.*in lock')

    def test_the_same_program_shows_no_change(self):
        baseline = self.compare(lambda n, tenant: {'lock': 2000 * (n % 50 == 1)})
        self.assertEqual((baseline['median']['changes'], baseline['tail']['changes']), ([], []))
