"""examples/clickhouse against real servers, compared with `tracebus stats`: ./dev clickhouse."""
import itertools
import json
import os
import random
import signal
import unittest

from cluster import PASSWORD, Cluster
from harness import SOURCE, TRACEBUS, program, wait_for
from scripted import ScriptedTest

EXAMPLE = SOURCE / 'examples' / 'clickhouse'
LOAD = EXAMPLE / 'load.py'
SMALL_RING = {'TRACEBUS_RING_SIZE': '64K'}
FLOOD = 'flood 2500'  # more than that ring holds

cluster = Cluster()


def setUpModule():
    os.environ['no_proxy'] = '*'
    unittest.addModuleCleanup(cluster.close)
    cluster.start()
    print('# ClickHouse', cluster.select('SELECT version() AS version')[0]['version'])


def query(name):
    return (EXAMPLE / f'{name}.sql').read_text()


def on_host(name):
    return ['unshare', '--uts', 'python3', '-c',
            'import os, socket, sys; socket.sethostname(sys.argv[1]); '
            'os.execv(sys.argv[2], sys.argv[2:])', name]


def random_lines(rng, flaws=0.02):
    """Recursive spans, of which a few are jumped out of or have an end too many."""
    stack = []
    for number in itertools.count():
        if rng.random() < flaws:
            yield 'end typo'
        elif rng.random() < flaws:
            yield from ('begin jumper', 'begin jumped', 'end jumper')
        elif rng.random() < len(stack) / 10:
            yield f'end {stack.pop()}'
        else:
            stack.append(rng.choice('abc'))
            yield f'begin {stack[-1]} {number}'


class WarehouseTest(ScriptedTest):
    def setUp(self):
        super().setUp()
        self.env.update(CLICKHOUSE_URL=cluster.urls[0], CLICKHOUSE_USER='loader',
                        CLICKHOUSE_PASSWORD=PASSWORD,
                        PATH=f'{TRACEBUS.parent}:{os.environ["PATH"]}')
        cluster.run_everywhere('DROP DATABASE IF EXISTS tracebus;' + query('schema'))

    def load(self, *paths, shard=0, env=None, **options):
        return self.execute(LOAD, *paths, **options,
                            env={'CLICKHOUSE_URL': cluster.urls[shard], **(env or {})})

    def load_in_disorder(self):
        """Each segment twice, through either server."""
        rng = random.Random(0)
        segments = sorted(self.dir.rglob('*.tbs'))
        for shard in range(2):
            self.load(*rng.sample(segments, len(segments)), shard=shard)
            self.assert_agrees_with_stats()

    def store(self, actor, *segments):
        for lines in segments:
            actor.do(lines)
            self.drain_once()

    def assert_agrees_with_stats(self):
        stats = self.stats()
        self.assertEqual(
            {row['name']: [row['spans'], (2 * row['total'] + row['spans']) // (2 * row['spans']),
                           row['shortest'], row['longest']]
             for row in cluster.select(query('percentiles'))},
            {row['name']: [row[key] for key in ('count', 'mean', 'min', 'max')]
             for row in stats['spans'] if row['count']})
        self.assertEqual(
            {(row['type'], row['name']): row['spans']
             for row in cluster.select(query('flow_percentiles'))},
            {(kind, row['name']): row['count']
             for kind, rows in (('flow', stats['flows']), ('async', stats['async']))
             for row in rows if row['count']})
        hosts, verdict = cluster.select(query('losses')), self.verify()
        self.assertEqual([sum(host[key] for host in hosts) for key in ('events', 'missing')],
                         [verdict['events'], verdict['lost']])

    def span_counts(self):
        return {row['name']: row['spans'] for row in cluster.select(query('percentiles'))}


class Spans(WarehouseTest):
    def test_percentiles_are_those_of_stats(self):
        rng = random.Random(1)
        self.play(['origin 1000000000'] + [f'span {name} 0 {int(rng.lognormvariate(10, 1))}'
                                           for name, count in (('many', 5000), ('ten', 10),
                                                               ('seven', 7), ('one', 1))
                                           for _ in range(count)])
        self.load_in_disorder()
        expected = self.rows('spans')
        for row in cluster.select(query('percentiles')):
            for key in ('p50', 'p90', 'p99'):
                self.assertAlmostEqual(row[key], expected[row['name']][key], delta=row[key] * 0.008,
                                       msg=f'{key} of {row["name"]}')

    def test_a_span_counts_once_all_its_segments_are_there_though_each_is_deleted(self):
        self.store(self.actor(), 'begin long from', 'begin short; end short', 'end long to')
        first, middle, last = self.segments()
        for segment, expected in ((last, {}), (first, {}), (middle, {'long': 1, 'short': 1})):
            self.load(segment)
            segment.unlink()
            self.assertEqual(self.span_counts(), expected)
        self.assertEqual(
            cluster.select("SELECT fields, end_fields FROM tracebus.spans WHERE name = 'long'"),
            [{'fields': '{"key":"from"}', 'end_fields': '{"key":"to"}'}])

    def test_a_loss_takes_the_spans_that_it_cuts_and_leaves_those_round_it(self):
        self.store(self.actor(**SMALL_RING),
                   f'begin outer; begin work; {FLOOD}; end work; begin work',
                   'end work; begin work; end work; end outer')
        self.load_in_disorder()
        self.assertEqual(self.span_counts(), {'outer': 1, 'work': 1})

    def test_ids_that_may_be_reused_are_not_trusted_across_a_loss(self):
        warm = [f'flow_{edge} {name} {id}' for n in range(150)
                for name, id in (('reused', n % 4), ('unique', n)) for edge in ('begin', 'end')]
        self.store(self.actor(**SMALL_RING),
                   warm + ['flow_begin reused 1', 'flow_begin unique 999', 'async_begin io 1',
                           FLOOD, 'flow_end reused 1', 'flow_begin reused 1'],
                   'flow_end reused 1; flow_end unique 999; async_end io 1')
        self.load_in_disorder()
        self.assertEqual(self.counts('flows'), {'reused': (150, 1), 'unique': (151, 0)})

    def test_an_end_cuts_the_spans_within_it_though_its_begin_is_in_an_earlier_segment(self):
        self.store(self.actor(), 'begin a', 'begin b; end typo; end b; begin c; end a; end c')
        self.load(*self.segments())
        self.assertEqual(self.span_counts(), {'a': 1, 'b': 1})
        self.assert_agrees_with_stats()

    def test_a_scope_that_moves_to_another_thread_ends_no_span_there(self):
        self.play('scope task; thread; begin task; leave; sleep 1; end task; join')
        self.load(*self.segments())
        self.assertEqual(self.span_counts(), {'task': 1})

    def test_a_scope_that_ends_beneath_an_open_span_is_complete(self):
        self.play('scope outer; begin endless; leave; begin next; end next')
        self.load_in_disorder()
        self.assertEqual(self.span_counts(), {'outer': 1, 'next': 1})

    def test_only_scopes_are_trusted_when_the_filter_changes_twice(self):
        actor = self.actor()
        actor.do('scope safe; begin early')
        self.drain_once()
        daemon = self.start_writerd()
        actor.do('begin late')
        for changes, verb in enumerate(('disable', 'enable'), 1):
            self.tracebus(verb, 'other')
            wait_for(lambda: len(self.events('--name', 'tracebus.filter')) >= changes, 'a notice')
        actor.do('end late; end early; leave')
        self.stop_writerd(daemon)
        self.load_in_disorder()
        self.assertEqual(self.span_counts(), {'safe': 1})

    def store_with_losses_and_a_missing_segment(self, flaws):
        rng = random.Random(2)
        actors = [(self.actor(**SMALL_RING), random_lines(rng, flaws)) for _ in range(4)]
        for _ in range(12):
            for actor, lines in actors:
                actor.do(itertools.islice(lines, rng.choice((3, 40, 3000))))
            self.drain_once()
        self.segments()[7].unlink()
        self.assertLessEqual({'full', 'missing'}, {event.get('reason') for event in self.events()})

    def test_random_spans_in_any_order(self):
        self.store_with_losses_and_a_missing_segment(flaws=0)
        self.load_in_disorder()

    def test_random_spans_that_do_not_nest(self):
        self.store_with_losses_and_a_missing_segment(flaws=0.02)
        self.load(*self.segments())
        self.assert_agrees_with_stats()

    def test_overlapping_snapshots(self):
        rng = random.Random(3)
        daemon = self.start_writerd('--flight')
        actor, lines = self.actor(**SMALL_RING), random_lines(rng)
        for count in (50, 50, 0, 600, 600, 600, 5000, 300, 300):
            actor.do(itertools.islice(lines, count))
            self.tracebus('snapshot')
        self.stop_writerd(daemon)
        each = sum(self.verify(path)['events'] for path in self.dir.rglob('*.tbs'))
        self.assertGreater(each, 1.5 * self.verify()['events'])
        self.load_in_disorder()
        self.tracebus('merge', '-o', self.tmp / 'copy', self.dir)
        self.load(self.tmp / 'copy')
        self.assert_agrees_with_stats()


class Events(WarehouseTest):
    def test_events_that_differ_in_nothing_but_their_place_are_all_kept(self):
        self.play(['flood 300'])
        shim = self.tmp / 'tracebus'  # as if the clock were too coarse to tell them apart
        shim.write_text(f'#!/bin/sh\n"{TRACEBUS}" "$@" | '
                        """sed -E 's/"(ts|mono|cpu)":[0-9]+/"\\1":1/g'\n""")
        shim.chmod(0o755)
        self.load(self.dir, self.dir, env={'PATH': f'{self.tmp}:{self.env["PATH"]}'})
        cluster.run_everywhere('OPTIMIZE TABLE tracebus.events_local FINAL')
        self.assertEqual(cluster.select("SELECT count() AS rows, uniqExact(ts) AS stamps "
                                        "FROM tracebus.events_all WHERE name = 'flood'"),
                         [{'rows': 300, 'stamps': 1}])

    def test_every_kind_and_any_text_comes_back_as_it_was(self):
        for specimens in ('kinds', 'hostile'):
            self.record(program('specimens'), specimens)
        self.dir = self.dir.rename(self.tmp / "-a 'b' $(c)")
        actor = self.actor("');DROP\tTABLE\\N\n")
        for lines in ("begin \\N'\t--\\ \\t\"\r", "end \\N'\t--\\"):
            actor.do([lines, f'flow_begin big {2**64 - 1}'])
            self.stop_writerd(self.start_writerd(prefix=on_host("a'\\\tb")))
        self.load(self.dir.name, cwd=self.tmp)
        self.load_in_disorder()
        keys = ('ts', 'host', 'process_name', 'thread_name', 'kind', 'name', 'id', 'fields')
        rows = cluster.select(f'SELECT {",".join(keys)} FROM tracebus.events ORDER BY ts')
        self.assertCountEqual(
            [{**row, 'ts': 0, 'fields': json.loads(row['fields'])} for row in rows],
            [{**{key: event.get(key) for key in keys}, 'ts': 0, 'id': int(event.get('id', 0))}
             for event in self.events()])


class Fleet(WarehouseTest):
    def test_hosts_that_load_their_segments_as_they_seal_them(self):
        root, buses, actors, daemons = self.dir, self.bus, [], []
        hosts = [f'host{number}' for number in range(3)]
        for host, url in zip(hosts, cluster.urls * 2):
            self.bus, self.dir = f'{buses}-{host}', root / host
            daemons.append(self.start_writerd('--on-rotate', LOAD, prefix=on_host(host),
                                              env={'CLICKHOUSE_URL': url}))
            actors.append([self.actor(TRACEBUS_BUS=self.bus) for _ in range(8)])
        self.bus, self.dir = buses, root
        self.addCleanup(setattr, self, 'bus', f'{buses}-*')
        flows = range(2**63, 2**63 + 8)
        for number, flow in enumerate(flows):
            for edge, own in zip(('begin', 'step', 'end'), actors):
                own[number].do(f'begin serve; async_begin io 1; flow_{edge} request {flow}')
        for daemon in daemons:
            daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: len(list(root.rglob('*.tbs'))) == len(hosts), 'rotation')
        for actor in sum(actors, []):
            actor.do('async_end io 1; end serve')
            actor.finish()
        for daemon in daemons:
            daemon.send_signal(signal.SIGHUP)
        wait_for(lambda: self.span_counts() == {'serve': 24}, 'the loaders')
        for daemon in daemons:
            self.stop_writerd(daemon)

        self.assert_agrees_with_stats()
        for shard in range(2):
            self.assertTrue(cluster.select('SELECT seq FROM tracebus.spans_local', shard))
        route = cluster.select(query('flow').replace('id = 42', f'id = {flows[1]}'))
        self.assertEqual([(row['host'], row['kind']) for row in route],
                         list(zip(hosts, ('flow_begin', 'flow_step', 'flow_end'))))
        rows = {row['name']: row for row in cluster.select(query('flow_percentiles'))}
        for kind, name in (('flows', 'request'), ('async', 'io')):
            self.assertAlmostEqual(rows[name]['longest'], self.rows(kind)[name]['max'], delta=10**4)


class Failures(WarehouseTest):
    def test_a_shard_that_is_down_fails_the_load_and_a_retry_completes_it(self):
        for _ in range(24):
            self.actor().do('begin work; end work')
        self.drain_once()
        cluster.stop_shard(1)
        try:
            self.assertIn('the shards', self.load(self.dir, status=1).stderr)
            self.assertIn('no answer', self.load(self.dir, shard=1, status=1).stderr)
        finally:
            cluster.start_shard(1)
        self.load(self.dir)
        self.assert_agrees_with_stats()

    def test_what_is_sound_in_a_damaged_segment_is_loaded(self):
        self.play('begin work; end work')
        os.truncate(self.segments()[0], self.segments()[0].stat().st_size - 10)
        self.assertIn(self.segments()[0].name, self.load(self.dir).stderr)
        self.assertEqual(self.span_counts(), {'work': 1})

    def test_each_mistake_gets_one_line(self):
        self.play('mark one')
        for path, env, words in ((self.dir, {'CLICKHOUSE_URL': ''}, 'set CLICKHOUSE_URL'),
                                 (self.dir, {'CLICKHOUSE_PASSWORD': 'wrong'}, 'check the user'),
                                 (self.tmp / 'absent', {}, 'absent')):
            lines = self.load(path, env=env, status=1).stderr.splitlines()
            self.assertEqual([words in line for line in lines], [True], lines)
