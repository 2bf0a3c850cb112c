"""Pairing begins with ends when things go wrong, as `tracebus stats` shows it."""
from scripted import MS, ScriptedTest

SMALL_RING = {'TRACEBUS_RING_SIZE': '64K'}
FLOOD = 'flood 5000'  # more than that ring holds
MOST_OPEN = 100_000


class PairingTest(ScriptedTest):
    def test_only_the_span_that_was_jumped_over_is_flagged(self):
        self.play('begin outer; begin left; begin whole; end whole; end outer;'
                  'begin left; end left')
        self.assertEqual(self.counts('spans'), {'outer': (1, 0), 'left': (1, 1), 'whole': (1, 0)})

    def test_an_end_with_no_begin_disturbs_nothing(self):
        self.play('begin outer; begin inner; end typo; end inner; end outer')
        self.assertEqual(self.counts('spans'), {'outer': (1, 0), 'inner': (1, 0), 'typo': (0, 1)})

    def test_of_two_spans_that_cross_one_is_flagged(self):
        self.play('begin a; begin b; end a; end b')
        self.assertEqual(self.counts('spans'), {'a': (1, 0), 'b': (0, 2)})

    def test_death_inside_a_span(self):
        self.play('begin outer; begin done; end done; begin last; die', status=137)
        self.assertEqual(self.counts('spans'), {'outer': (0, 1), 'done': (1, 0), 'last': (0, 1)})

    def test_a_scope_that_moves_to_another_thread_ends_its_own_span(self):
        self.play('scope task; thread; begin task; leave; sleep 30; end task; join')
        task = self.rows('spans')['task']
        self.assertEqual((task['count'], task['incomplete']), (2, 0))
        self.assertGreaterEqual(task['max'], 30 * MS)

    def test_a_span_across_segments_is_whole(self):
        self.play(['begin long'] + ['mark filler ' + str(n) * 100 for n in range(6000)] +
                  ['end long'], flags=['--segment-size', '1M'])
        self.assertGreater(len(self.segments()), 1)
        self.assertEqual(self.counts('spans'), {'long': (1, 0)})

    def test_a_window_cuts_the_spans_at_its_edges(self):
        self.play('begin gone; end gone; begin outer; begin early; async_begin io 1; sleep 5;'
                  'mark from; end early; begin whole; end whole; begin late; mark to; sleep 5;'
                  'end late; end outer; async_end io 1')
        times = {event['name']: event['ts'] for event in self.events() if event['kind'] == 'mark'}
        window = ('--from', times['from'], '--to', times['to'])
        self.assertEqual(self.counts('spans', *window),
                         {'outer': (0, 1), 'early': (0, 1), 'whole': (1, 0), 'late': (0, 1)})
        self.assertEqual(self.counts('async', *window), {'io': (0, 1)})

    def test_async_spans_pair_within_a_process_and_flows_across_them(self):
        first, second = self.actor(), self.actor()
        first.do('async_begin io 1; async_begin io 2; flow_begin job 1;'
                 'thread; async_end io 2; join')
        second.do('async_end io 1; flow_step job 1; flow_end job 1; flow_end job 2')
        self.drain_once()
        self.assertEqual(self.counts('async'), {'io': (1, 2)})
        self.assertEqual(self.counts('flows'), {'job': (1, 1)})


class LossTest(ScriptedTest):
    def lose(self, before, lost, after):
        actor = self.actor(**SMALL_RING)
        actor.do(before)
        actor.do(f'{FLOOD}; {lost}')
        self.drain_once()
        actor.do(after)
        actor.finish()
        self.drain_once()
        self.assertGreater(self.stats()['lost'], 0)

    def test_a_lost_end_and_a_lost_begin_do_not_make_one_span(self):
        self.lose('begin outer; begin work', 'end work; begin work',
                  'mark resumed; begin child; end child; end work; begin work; end work; end outer')
        expected = {'outer': (1, 0), 'work': (1, 2), 'child': (1, 0)}
        self.assertEqual(self.counts('spans'), expected)
        self.assertEqual(self.counts('spans', '--name', 'work'), {'work': (1, 2)})

    def test_a_lost_begin_does_not_end_an_outer_span_of_its_name(self):
        self.lose('begin f', 'begin f', 'end f; sleep 30; mark last; end f')
        row = self.rows('spans')['f']
        self.assertEqual((row['count'], row['incomplete']), (1, 1))
        self.assertGreater(row['max_at'] + row['max'], self.events('--name', 'last')[-1]['ts'] - 1)

    def test_ids_that_may_be_reused_are_not_trusted_across_a_loss(self):
        warm = [f'flow_{edge} {name} {id}' for n in range(150)
                for name, id in (('reused', n % 4), ('unique', n)) for edge in ('begin', 'end')]
        self.lose(warm + ['flow_begin reused 1', 'flow_begin unique 999', 'async_begin io 1'],
                  'flow_end reused 1; flow_begin reused 1; async_end io 1; async_begin io 1',
                  'flow_end reused 1; flow_end unique 999; async_end io 1')
        self.assertEqual(self.counts('flows'), {'reused': (150, 1), 'unique': (151, 0)})
        self.assertEqual(self.counts('async'), {'io': (0, 1)})

    def test_dump_can_tell_other_programs_what_a_loss_did(self):
        self.lose('scope outer; begin work', 'end work; begin a; begin b', 'mark resumed; leave')
        dump = ('--sequence', '--name', '-tracebus.*')
        events = self.events(*dump)
        *_, loss, resumed, end = events
        self.assertEqual([event['seq'] - events[0]['seq'] for event in events],
                         [*range(len(events) - 2), 5005, 5006])
        self.assertEqual(loss['seq'] + loss['count'], resumed['seq'])
        self.assertEqual((resumed['lost_ends'], resumed['lost_begins'], end['scope']),
                         (1, 2, 'stray'))
        alone = self.events(*dump, '--clock', 'real', path=self.segments()[-1])[-1]
        self.assertEqual((alone['stream'], alone['seq'], alone['mono']),
                         (events[0]['stream'], end['seq'], end['ts']))

    def test_nothing_is_paired_across_a_missing_segment(self):
        actor = self.actor()
        for lines in ('begin work', 'end work; begin work', 'end work; begin work; end work'):
            actor.do(lines)
            self.drain_once()
        self.segments()[1].unlink()
        self.assertEqual(self.counts('spans'), {'work': (1, 2)})


class FilterTest(ScriptedTest):
    def test_halves_that_a_filter_joined_are_flagged_but_scopes_are_not(self):
        daemon = self.start_writerd()
        actor = self.actor()
        actor.do('scope outer; begin work')
        self.tracebus('disable', 'work')
        actor.do('end work; begin work')
        self.tracebus('enable', 'work')
        actor.do('end work; leave; begin work; end work')
        actor.finish()
        self.stop_writerd(daemon)
        self.assertEqual(len(self.events('--name', 'work')), 4)
        for filters in (), ('--pid', actor.process.pid, '--name', 'outer,work'):
            self.assertEqual(self.counts('spans', *filters), {'outer': (1, 0), 'work': (1, 1)})

        original, changes = self.dir, self.events('--name', 'tracebus.filter')
        for option, value in ('name', 'work'), ('pid', actor.process.pid), (
                'tid', actor.process.pid):
            self.dir = self.tmp / option
            self.tracebus('merge', '-o', self.dir, f'--{option}', value, original)
            self.assertEqual(self.counts('spans')['work'], (1, 1))
            self.assertEqual(self.events('--name', 'tracebus.filter', original), changes)


class LimitTest(ScriptedTest):
    def test_begins_that_never_end_are_flagged_and_do_not_hide_later_spans(self):
        extra = MOST_OPEN + 500
        self.play(['begin leak', 'end typo'] * extra + ['begin fine', 'end fine'])
        self.assertEqual(self.counts('spans'),
                         {'leak': (0, extra), 'typo': (0, extra), 'fine': (1, 0)})

    def test_the_oldest_flows_are_given_up(self):
        self.play([f'flow_begin job {n}' for n in range(MOST_OPEN + 1)] +
                  ['flow_end job 1', 'flow_end job 0'])
        self.assertEqual(self.counts('flows'), {'job': (1, MOST_OPEN + 1)})


class SelfTimeTest(ScriptedTest):
    def self_times(self, *arguments):
        return {name: row['self'] for name, row in self.rows('spans', *arguments).items()}

    def test_children_that_are_reported_before_their_parents(self):
        self.play('origin 1000000; span before 0 50; span leaf 110 120; span leaf 130 160;'
                  'span middle 100 200; span leaf 200 205; span top 100 400')
        self.assertEqual(self.self_times(), {'before': 50, 'leaf': 45, 'middle': 60, 'top': 195})
        self.assertEqual(self.self_times('--name', 'top'), {'top': 195})

    def test_spans_that_overlap_are_taken_from_their_parent_once(self):
        self.play('origin 1000000; span a 100 200; span b 150 300; span top 0 1000')
        self.assertEqual(self.self_times(), {'a': 100, 'b': 150, 'top': 800})

    def test_a_parent_of_more_children_than_are_remembered(self):
        self.play(['origin 100000000'] +
                  [f'span leaf {1000 * n} {1000 * n + 300}' for n in range(50_000)] +
                  ['span top 10000000 50000000'])
        self.assertAlmostEqual(self.self_times()['top'], 28 * MS, delta=MS // 100)

    def test_back_dated_and_nested_spans_within_each_other(self):
        self.play('origin; begin inner; sleep 1; end inner; span round 0 now;'
                  'begin outer; origin; sleep 2; span pause 0 1000000; end outer')
        rows = self.rows('spans')
        self.assertEqual(rows['round']['self'], rows['round']['total'] - rows['inner']['total'])
        self.assertEqual(rows['outer']['self'], rows['outer']['total'] - MS)

    def test_a_wait_that_is_reported_inside_a_span_is_not_taken_from_it(self):
        self.play('origin 1000000; begin handle; span waited 0 900000; sleep 2; end handle')
        handle = self.rows('spans')['handle']
        self.assertEqual(handle['self'], handle['total'])
