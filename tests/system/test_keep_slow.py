"""writerd --keep-slow stores slow requests whole, and accounts for all that it leaves out."""
from collections import Counter

from explaining import Explaining
from faults import FaultTest
from harness import WRITERD, parse_json, program, wait_for
from tiers import may_watch_itself

RARE_SLOW = program('rare_slow')
RULE = ['--keep-slow', 'request>250ms']


def varints(data):
    value = shift = 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield value
            value = shift = 0


class KeepSlow(FaultTest):
    def keep(self, style, count=10_000, flags=RULE):
        """Two threads serve that many requests each. Returns what was stored."""
        self.record(RARE_SLOW, count, style, flags=flags)
        return self.events()

    def within(self, events, first, last):
        return [(event['kind'], event.get('name')) for event in events
                if first['ts'] <= event['ts'] <= last['ts']
                and event['thread'] == first['thread']]

    def check_counts(self, events, requests, emitted):
        """Every request is stored or summed up, and every event is stored or counted."""
        totals = self.verify()
        self.assertEqual((totals['events'] + totals['omitted'], totals['lost']), (emitted, 0))
        self.tracebus('verify', '--strict', self.dir)
        summaries = [e['fields'] for e in events if e.get('name') == 'tracebus.omitted']
        kinds = Counter(e['kind'] for e in events if e.get('name') == 'request')
        stored = kinds['begin'] + kinds['async_begin'] + kinds['span']
        self.assertEqual(kinds['end'] + kinds['async_end'] + kinds['span'], stored)
        self.assertTrue(16 < stored < requests / 20, stored)  # at least two runs of samples
        self.assertEqual(stored + sum(summary['count'] for summary in summaries), requests)
        stats = parse_json(self.tracebus('stats', '--format', 'json', '--name', 'request',
                                         self.dir).stdout)
        rows = stats['spans'] + stats['async']
        self.assertEqual([(row['count'], stats['incomplete']) for row in rows],
                         [(requests, 0)])
        for summary in summaries:
            numbers = list(varints(bytes.fromhex(summary['buckets'])))
            self.assertEqual(sum(numbers[1::2]), summary['count'])
            last = sum(numbers[::2])
            shift = max(last // 64 - 1, 0)
            self.assertEqual(summary['max'] >> shift, last - 64 * shift)

    def slow_request(self, events):
        """Its begin and its end. The thread that has it is the process's first."""
        own = [e for e in events if e.get('name') == 'request' and e['pid'] == e['tid']]
        at, = [i for i, event in enumerate(own) if event['fields'].get('n') == 5000]
        return own[at:at + 2]

    def test_a_scope_is_kept_whole_with_the_holder_of_its_lock(self):
        events = self.keep('scope')
        self.check_counts(events, 20_000, 100_004)
        begin, end = self.slow_request(events)
        self.assertGreater(end['ts'] - begin['ts'], 250_000_000)
        self.assertEqual([name for _, name in self.within(events, begin, end)],
                         ['request', 'work', 'row', 'work', 'lookup', 'lookup', 'request'])
        self.assertEqual([e['kind'] for e in events if e.get('name') == 'janitor'],
                         ['begin', 'end'])

    def test_a_request_is_followed_into_another_process(self):
        events = self.keep('flow')
        self.check_counts(events, 20_000, 200_000)
        begin, end = self.slow_request(events)
        step, = [e for e in events if e['kind'] == 'flow_step' and e['id'] == begin['id']]
        self.assertNotEqual(step['pid'], begin['pid'])
        self.assertEqual(self.within(events, step, end)[:4],
                         [('flow_step', 'call'), ('begin', 'work'), ('mark', 'row'),
                          ('end', 'work')])

    def test_a_task_keeps_its_switches(self):
        events = self.keep('task')
        self.check_counts(events, 20_000, 200_000)
        begin, end = self.slow_request(events)
        own = [e for e in events if e['thread'] == begin['thread']]
        at = own.index(begin)
        self.assertEqual([e['kind'] for e in own[at - 1:own.index(end) + 2] if e['kind'] != 'lost'
                          and e['name'] != 'between'],
                         ['task', 'begin', 'task', 'task', 'begin', 'mark', 'end', 'end', 'task'])

    def test_a_backdated_span_keeps_what_came_before_it(self):
        events = self.keep('span')
        self.check_counts(events, 20_000, 80_000)
        span = self.slow_request(events)[0]
        own = [e for e in events if e['thread'] == span['thread']]
        work, row, end = own[own.index(span) - 3:own.index(span)]
        self.assertEqual((work['fields'], row['name'], end['kind']), ({'slow': True}, 'row', 'end'))

    def test_it_takes_a_fiftieth_of_the_bytes(self):
        self.keep('scope', 40_000, [])
        full, = self.segments()
        size = full.stat().st_size
        full.unlink()
        self.keep('scope', 40_000)
        self.assertLess(self.segments()[0].stat().st_size, size / 50)

    def test_a_request_that_outlasts_the_delay_is_kept_as_it_goes(self):
        daemon = self.start_writerd('--keep-slow', 'outer>1ms')
        pilot = self.spawn(program('pilot'))

        def tell(line):
            print(line, file=pilot.stdin, flush=True)
            pilot.stdout.readline()
        pilot.stdout.readline()
        for line in ('tick 3', 'scope', 'tick 2'):
            tell(line)
        wait_for(lambda: '"outer"' in self.tracebus('dump', '--format', 'jsonl', self.dir,
                                                    status=None).stdout, 'the begin')
        for line in ('tick 2', 'leave', 'tick 3'):
            tell(line)
        self.stop_writerd(daemon)
        self.assertEqual([e['fields']['n'] for e in self.events('--name', 'tick')
                          if e['kind'] == 'mark'], [3, 4, 5, 6])

    def test_what_a_killed_writerd_held_is_counted(self):
        daemon = self.start_writerd(*RULE, '--on-full', 'wait', '--ring-size', '32K')
        emitted = self.ask(self.producer(), 20_000)
        self.end(daemon)
        self.drain_once()
        totals = self.verify()
        self.assertEqual(totals['events'] + totals.get('omitted', 0) + totals['lost'], emitted)

    def test_a_rule_that_matches_nothing_is_pointed_out(self):
        for name in 'reqest', 'request':
            done = self.record(RARE_SLOW, 100, 'scope', flags=['--keep-slow', f'{name}>1s'])
            self.assertEqual(f"matches --keep-slow '{name}'" in done.stderr, name == 'reqest')

    def test_it_is_a_mode_of_its_own(self):
        self.assertIn('leave out --flight',
                      self.execute(WRITERD, '--dir', self.dir, *RULE, '--flight', status=2).stderr)


class KeepSlowWithCauses(Explaining, FaultTest):
    causes = True

    def setUp(self):
        super().setUp()
        if not may_watch_itself():
            self.skipTest('this machine refuses perf_event_open')

    def explain_slow_one(self, style):
        def is_recorded_whole():
            """The kernel drops records if the host stalls writerd."""
            for segment in self.segments():
                segment.unlink()
            self.record(RARE_SLOW, 10_000, style, flags=RULE)
            return not any(e.get('reason') == 'kernel' or e.get('name') == 'kernel.gap'
                           for e in self.events('--kernel'))
        wait_for(is_recorded_whole, 'a recording without a gap')
        slow, = self.explain('request')
        self.assertNotIn('lost', ' '.join(slow['notes']))
        self.assertGreater(self.time_in(slow, kind='blocked'), slow['dur'] / 2)
        return slow

    def test_the_holder_has_its_evidence_and_a_bystander_has_not(self):
        slow = self.explain_slow_one('scope')
        self.assertRegex(slow['summary'], 'mutex .* held by .* sleeping .* tidy_up')
        events = self.events('--kernel')
        bystander, = {e['tid'] for e in events if e['kind'] == 'lost' and e['tid'] != e['pid']
                      and e['reason'] == 'omitted' and e['count'] > 10_000}
        switches = [e for e in events if e['tid'] == bystander and e['kind'] == 'switch_out'
                    and not e['preempted']]
        self.assertLess(len(switches), 100)  # of 200, nearly all during the slow request
        self.assertEqual({e['reason'] for e in events if e['kind'] == 'lost'}, {'omitted'})

    def test_evidence_follows_a_request_wherever_it_goes(self):
        for style in 'flow', 'task', 'span':
            with self.subTest(style):
                self.assertRegex(self.explain_slow_one(style)['summary'], 'sleeping .* work')
