"""tracebus stats: its figures against an exact computation, its formats and its rules."""
import collections
import csv
import io
import math
import random
import re
from fractions import Fraction

from harness import SOURCE
from scripted import MS, SCRIPT, ScriptedTest

PERCENTILES = ('50', '90', '99', '99.9')


def spans_of(name, durations, key=''):
    return ['origin 1000000000'] + [f'span {name} 0 {duration} {key}' for duration in durations]


def exact_spans(events):
    """For each kind and name, the start, duration and self time of every instance."""
    found, stack, keyed = collections.defaultdict(list), [], {}
    for event in events:
        kind, name, ts = event['kind'], event.get('name'), event['ts']
        if kind == 'begin':
            stack.append([ts, 0])
        elif kind == 'end':
            start, within = stack.pop()
            found['spans', name].append((start, ts - start, ts - start - within))
            if stack:
                stack[-1][1] += ts - start
        elif kind.endswith('_begin'):
            keyed[name, event['id']] = ts
        elif kind.endswith('_end'):
            start = keyed.pop((name, event['id']))
            found['async' if kind == 'async_end' else 'flows', name].append((start, ts - start, 0))
    return found


def time_covered(instances):
    """A recursive span's time counts once."""
    covered = until = 0
    for start, duration, _ in sorted(instances):
        covered += max(0, start + duration - max(start, until))
        until = max(until, start + duration)
    return covered


class FigureTest(ScriptedTest):
    def check_distribution(self, row, durations, total=None):
        durations = sorted(durations)
        self.assertEqual([row[figure] for figure in ('count', 'total', 'min', 'max')],
                         [len(durations), total or sum(durations), durations[0], durations[-1]])
        self.assertAlmostEqual(row['mean'], sum(durations) / len(durations), delta=0.5)
        for percent in PERCENTILES:
            exact = durations[math.ceil(Fraction(percent) / 100 * len(durations)) - 1]
            self.assertAlmostEqual(row['p' + percent], exact, delta=exact / 100)

    def test_nested_spans_async_spans_and_flows_match_an_exact_computation(self):
        choose, lines, stack = random.Random(5), [], []
        for n in range(6000):
            if stack and choose.random() < 0.52:
                lines.append(f'end {stack.pop()}')
            else:
                stack.append(choose.choice('abc'))
                lines.append(f'begin {stack[-1]}')
            lines += [f'async_begin io {n}', f'flow_begin job {n}', f'flow_step job {n}']
            if n % 7 == 6:
                lines += [f'{end} {id}' for id in range(n - 6, n + 1)
                          for end in ('async_end io', 'flow_end job')]
        self.env['TRACEBUS_CLOCK'] = 'auto'
        self.play(lines + [f'end {name}' for name in reversed(stack)])

        stats, exact = self.stats(), exact_spans(self.events())
        self.assertEqual(len(exact), 5)
        for (kind, name), instances in exact.items():
            row = next(row for row in stats[kind] if row['name'] == name)
            self.check_distribution(row, [duration for _, duration, _ in instances],
                                    time_covered(instances) if kind == 'spans' else None)
            self.assertIn((row['max_at'], row['max']), [instance[:2] for instance in instances])
            self.assertIsNone(row.get('off_cpu'))
            self.assertEqual(row.get('self', 0), sum(own for _, _, own in instances))

    def test_percentiles_over_nine_orders_of_magnitude(self):
        choose = random.Random(6)
        durations = [int(10 ** choose.uniform(0, 9)) for _ in range(5000)]
        self.play(spans_of('wide', durations) + spans_of('few', durations[:10]))
        rows = self.rows('spans')
        self.check_distribution(rows['wide'], durations)
        self.check_distribution(rows['few'], durations[:10])

    def test_the_time_of_the_maximum_is_ready_for_from(self):
        self.play('begin work; end work; begin work; sleep 20; end work; begin work; end work')
        moment = self.tracebus('stats', self.dir).stdout.splitlines()[1].split()[-1]
        first = self.events('--from', moment, '--name', 'work')[0]
        self.assertEqual(first['ts'], self.rows('spans')['work']['max_at'])

    def test_counters_keep_their_extremes_and_marks_get_a_rate(self):
        self.play(f'i64 level {-2**63}; i64 level 7; i64 level 1; u64 big {2**64 - 1};'
                  'f64 load 0.5; f64 load nan; f64 load 1.5; f64 odd inf;'
                  'flood 50; sleep 20; mark end')
        stats = self.stats()
        self.assertEqual(
            {row['name']: (row['count'], row['min'], row['max'], row['last'])
             for row in stats['counters']},
            {'level': (3, -2**63, 7, 1), 'big': (1, *[2**64 - 1] * 3), 'load': (3, 0.5, 1.5, 1.5),
             'odd': (1, *['Infinity'] * 3)})
        self.assertEqual(self.rows('counters')['load']['mean'], 1)
        self.assertEqual([row['name'] for row in stats['marks']], ['flood', 'end'])
        self.assertAlmostEqual(stats['marks'][0]['rate'], 50e9 / (stats['to'] - stats['from']))

    def test_incomplete_spans_and_losses_are_reported(self):
        actor = self.actor(TRACEBUS_RING_SIZE='64K')
        actor.do('end stray; begin open; flood 5000')
        actor.finish()
        self.drain_once()
        text = self.tracebus('stats', self.dir).stdout
        self.assertIn('1 with no begin, 1 with no end', text)
        self.assertIn(f'lost: {self.verify()["lost"]:,} events', text)
        self.assertIsNone(self.rows('spans')['open']['p50'])
        self.assertIn('events were lost', self.tracebus('stats', '--format=csv', self.dir).stderr)
        self.tracebus('stats', '--strict', self.dir, status=3)


class LayoutTest(ScriptedTest):
    def groups(self, *arguments):
        return {row['group']: row['count'] for row in self.stats('--by', *arguments)['spans']}

    def test_sorting(self):
        self.play(spans_of('b.many', [10] * 9) + spans_of('c.most', [70, 70]) +
                  spans_of('a.peak', [1, 80]))
        for sort, order in ((), 'cba'), (('--sort', 'name'), 'abc'), (('--sort', 'max'), 'acb'), (
                ('--sort', 'count'), 'bac'), (('--sort', 'p25'), 'cba'):
            self.assertEqual(''.join(name[0] for name in self.rows('spans', *sort)), order)
        self.assertIn('choose from', self.tracebus('stats', '--sort=x', self.dir, status=2).stderr)

    def test_by_a_field_of_the_begin_or_of_the_end(self):
        self.play('begin q red; end q; begin q; end q red; begin q blue; end q red; begin q; end q')
        self.assertEqual(self.groups('key'), {'red': 2, 'blue': 1, None: 1})
        self.assertIn("no event has a field named 'kye'",
                      self.tracebus('stats', '--by', 'kye', self.dir, status=1).stderr)

    def test_by_process_and_by_thread(self):
        first, second = self.actor('one'), self.actor('two')
        first.do('begin q; end q; thread; begin q; end q; begin q; end q; join')
        second.do('begin q; end q')
        self.drain_once()
        self.assertEqual(self.groups('process'),
                         {f'one {first.process.pid}': 3, f'two {second.process.pid}': 1})
        self.assertEqual([count for group, count in self.groups('thread').items()
                          if 'helper' in group], [2])
        self.assertEqual(len(self.groups('thread')), 3)

    def test_built_in_words_do_not_hide_fields(self):
        self.play('begin q red; end q')
        self.assertEqual(self.groups('fields.key'), {'red': 1})
        self.assertEqual(self.groups('host', SOURCE / 'tests' / 'compat' / 'specimen.tbs',
                                     '--name', 'q,gc'), {self.events()[0]['host']: 1, 'fabric': 1})
        for by, status, words in ('cpu', 2, 'fields.cpu'), ('fields.host', 1, "named 'host'"):
            self.assertIn(words, self.tracebus('stats', '--by', by, self.dir, status=status).stderr)

    def test_processes_with_one_name_and_one_pid_are_told_apart(self):
        self.require('unshare')
        unshare = 'unshare', '--user', '--map-current-user', '--pid', '--fork'
        if self.execute(*unshare, 'true', status=None).returncode:
            self.skipTest('user namespaces are not allowed')
        for _ in range(2):
            self.record(*unshare, SCRIPT, 'twin', input='mark a\nmark b\n')
        for by in 'process', 'thread':
            text = self.tracebus('stats', '--by', by, '--format', 'csv', self.dir).stdout
            for rows in self.stats('--by', by)['marks'], list(csv.DictReader(io.StringIO(text))):
                self.assertCountEqual([row[by] for row in rows], [e[by] for e in self.events()])
                self.assertEqual(len({row['group'] for row in rows}), 2)

    def test_groups_past_the_limit_are_merged(self):
        self.play(['origin 100'] + [f'span q 0 1 {n}' for n in range(10_050)])
        groups = self.groups('key')
        self.assertEqual((len(groups), groups['(others)']), (10_001, 50))

    def test_names_and_groups_stay_text(self):
        self.play(spans_of('=a,"b\x1b[2J', [5], key='@x\x1b'))
        self.assertNotIn('\x1b', self.tracebus('stats', '--by', 'key', self.dir).stdout)
        self.assertEqual(self.groups('key'), {'@x\x1b': 1})
        text = self.tracebus('stats', '--by', 'key', '--format', 'csv', self.dir).stdout
        row, = csv.DictReader(io.StringIO(text), strict=True)
        self.assertEqual([row[column] for column in ('kind', 'name', 'group', 'p99.9', 'last')],
                         ['span', '\'=a,"b\\x1b[2J', "'@x\\x1b", '5', ''])

    def test_the_histogram_counts_every_span_and_shows_a_lone_outlier(self):
        durations = [1000 + n for n in range(3000)] + [9 * MS]
        self.play(spans_of('q', durations) + spans_of('other', [1]))
        row, = self.stats('--histogram', 'q')['spans']
        self.assertEqual([bin['count'] for bin in row['histogram']],
                         [sum(bin['from'] <= duration <= bin['to'] for duration in durations)
                          for bin in row['histogram']])
        self.assertEqual(sum(bin['count'] for bin in row['histogram']), len(durations))
        text = self.tracebus('stats', '--histogram', 'q', self.dir).stdout
        self.assertRegex(text, r'9\.00ms +1 #\n')
        self.assertIn("named 'x'",
                      self.tracebus('stats', '--histogram=x', self.dir, status=1).stderr)


class RuleTest(ScriptedTest):
    def setUp(self):
        super().setUp()
        self.play(spans_of('db.query', [MS] * 98 + [3 * MS] * 2) + spans_of('ns::f', [5]) +
                  ['i64 depth 12', 'f64 load 0.1', 'begin open', 'mark retry'])

    def judge(self, *rules, status, flags=()):
        words = [word for rule in rules for word in ('--fail-if', rule)]
        return self.tracebus('stats', *words, *flags, self.dir, status=status).stderr

    def test_rules_that_pass(self):
        self.assertEqual(self.judge(
            'db.query:p99>4ms', 'db.query:p95>2ms', 'db.*: max > 3 ms', 'db.query:count!=100',
            'ns::f:mean<5ns', 'depth:max>12', 'load:last>0.1', 'db.query:incomplete>0',
            'retry:count>=2', status=0), '')

    def test_it_says_which_rules_failed(self):
        said = self.judge('db.query:p99>2ms', 'db.query:p50>2ms', 'depth:max>=12', status=4)
        self.assertEqual(re.findall("rule '(.*?)' failed", said),
                         ['db.query:p99>2ms', 'depth:max>=12'])
        self.assertIn('p99 of db.query is 3.00ms', said)
        self.assertEqual(self.stats('--fail-if', 'retry:count==1', status=4)['rules'],
                         [{'rule': 'retry:count==1', 'failed': True}])

    def test_a_rule_that_cannot_be_judged_fails(self):
        for rule, reason in (('db.qeury:p99>2ms', 'nothing in the trace'),
                             ('open:p99>2ms', 'no such p99'), ('depth:max>2ms', 'no such max'),
                             ('db.query:max>9999999999', 'its unit')):
            self.assertIn(reason, self.judge(rule, status=4))

    def test_a_malformed_rule_is_refused(self):
        for rule in ('db.query', 'db.query:p99', ':p99>1ms', 'q:p101>1ms', 'q:speed>1', 'q:p99>2',
                     'q:p99>', 'q:count>2ms', 'q:p99=>1ms', 'q:p99>10%', 'q:p99>+10%', 'q:max>nan'):
            self.assertEqual(self.judge(rule, status=2).count('\n'), 1)

    def test_two_runs_side_by_side(self):
        baseline = self.dir.rename(self.tmp / 'before')
        self.play(spans_of('db.query', [2 * MS] * 50) + spans_of('new', [5]))
        flags = ('--baseline', baseline)
        rows = self.rows('spans', *flags)
        self.assertEqual([(rows[name]['baseline']['max'], rows[name]['max'])
                          for name in ('db.query', 'new', 'ns::f')],
                         [(3 * MS, 2 * MS), (None, 5), (5, None)])
        self.assertRegex(self.tracebus('stats', *flags, self.dir).stdout,
                         r'db.query +100 -> +50 +-50% .* 1\.00ms -> 2\.00ms +\+\d+%')
        self.assertEqual(len(self.stats('--by', 'process', '--name', 'db.*', *flags)['spans']), 1)
        self.judge('db.query:max>+10%', flags=flags, status=0)
        self.assertIn('in the baseline 1.00ms',
                      self.judge('db.query:p50>+10%', flags=flags, status=4))
