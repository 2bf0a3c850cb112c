"""tracebus explain: causes planted in real programs, and flows instrumented in many styles."""
import os
import random
import re
import shutil

from explaining import Explaining, nodes_of
from harness import PATIENCE, TRACEBUS, program, wait_for
from scripted import MS, ScriptedTest

PLANTED = program('planted')
VICTIM = 13
DELAY = 200 * MS


class ExplainTest(Explaining, ScriptedTest):
    """Back-dated spans lie where the thread slept, so these traces must not hold its states."""


class PlantedTest(ExplainTest):
    """A busy machine may slow other requests as well, so the victim is looked up by its field."""

    waits = runs = 'own'

    def plant(self, cause):
        self.record(PLANTED, cause, env={'TRACEBUS_CLOCK': 'auto'})

    def victim(self, name='request'):
        return next(instance for instance in self.explain(name, '--worst', 100)
                    if instance['fields'].get('n') == VICTIM)

    def check_cause(self, instance, phrase, **expected):
        matches = [cause for cause in instance['causes'] if expected.items() <= cause.items()]
        self.assertTrue(matches, instance['summary'])
        self.assertGreater(matches[0]['time'], DELAY * 0.8)
        self.assertRegex(instance['summary'],
                         r'^\w+ took [\d.]+ m?s \(median [\d.]+ \w+\): .*' + phrase)

    def test_a_sleep(self):
        self.plant('sleep')
        self.check_cause(self.victim(), r'in cache\.fill, in planted \d+', kind=self.waits,
                         span='cache.fill')

    def test_a_held_lock(self):
        self.plant('lock')
        self.check_cause(self.victim(), r'in table\.lock', kind=self.waits, span='table.lock')

    def test_a_long_computation(self):
        self.plant('compute')
        victim = self.victim()
        self.assertGreater(victim['parts'][self.runs], DELAY * 0.8)
        self.assertEqual(victim['causes'][0]['span'], 'parse')

    def test_a_pause_reported_by_another_thread(self):
        self.plant('gc')
        self.check_cause(self.victim(), 'garbage collection', kind='gc', name='runtime.gc')

    def test_a_slow_process_downstream(self):
        self.plant('downstream')
        for name in ('request', 'job'):
            self.check_cause(self.victim(name), r'in db\.query, in planted \d+ \(thread backend\)',
                             kind=self.waits, span='db.query', thread_name='backend')

    def test_a_backed_up_queue(self):
        self.plant('queue')
        self.check_cause(self.victim(), r'queued behind 40 others for .*mostly.* in compact',
                         kind='queued', thread_name='backend')
        self.assertGreater(self.victim('job')['parts']['queued'], DELAY * 0.8)

    def test_nothing_is_invented(self):
        self.plant('none')
        instances = self.explain('request', '--worst', 100)
        self.assertEqual(len(instances), 21)
        for instance in instances:
            self.assert_has(instance['parts'], queued=0, gc=0, lost=0)
            self.assertEqual({cause['kind'] for cause in instance['causes']} -
                             {self.runs, self.waits, 'preempted', 'runnable', 'span'}, set())
            for part in *instance['causes'], *nodes_of(instance['tree']):
                self.assertEqual(part.get('thread', instance['thread']), instance['thread'])
            self.assertNotRegex(instance['summary'], 'queued|waiting to|garbage|lost')
            if instance['dur'] <= instance['p50'] * 1.5:
                self.assertEqual(instance['causes'], [])
                self.assertIn('not unusual', instance['summary'])


class ScheduledTest(PlantedTest):
    """The same with --sched, which tells waiting from running."""

    waits, runs = 'blocked', 'running'

    def plant(self, cause):
        """The program starts its requests once its switches are being recorded."""
        daemon = self.start_writerd('--sched')
        process = self.spawn(PLANTED, cause, 'wait', env={'TRACEBUS_CLOCK': 'auto'})
        if 'without context switches' in self.writerd_log():
            self.skipTest(self.writerd_log().splitlines()[0])
        wait_for(lambda: 'switch_in' in self.tracebus('dump', self.dir, status=None).stdout,
                 'context switches')
        process.stdin.close()
        self.assertEqual(process.wait(PATIENCE), 0)
        self.stop_writerd(daemon)

    def test_a_hog_on_the_same_cpu(self):
        self.plant('hog')
        victim = self.victim()
        self.check_cause(victim, 'preempted in parse', kind='preempted', span='parse')
        named = any('by' in event.get('fields', ()) for event in self.events())
        self.assertEqual(self.time_in(victim, by='hog') > 0, named)
        for cause in victim['causes']:
            if 'by' in cause:
                self.assertIn(f', mostly by {cause["by"]}', victim['summary'])

    def test_stats_splits_time_on_and_off_the_cpu(self):
        self.plant('sleep')
        rows = self.rows('spans')
        self.assertGreater(rows['cache.fill']['off_cpu'], DELAY * 0.9)
        self.assertGreater(rows['parse']['on_cpu'], 21 * 50_000)
        for row in rows.values():
            self.assertEqual(row['on_cpu'] + row['off_cpu'], row['total'])

    def test_stats_splits_back_dated_spans_too(self):
        self.plant('gc')
        pause = self.rows('spans')['runtime.gc']
        self.assertGreater(pause['off_cpu'], DELAY * 0.9)


class TreeTest(ExplainTest):
    def requests(self, slow, typical='span parse 10 20'):
        """Back-dated requests, the last of which takes 1000 ns where the others take 100."""
        self.play(f'origin; sleep 1; {typical}; span request 0 100;' * 4 +
                  f'origin; sleep 1; {slow}; span request 0 1000 slow')
        return self.explain('request')[0]

    def test_back_dated_children_make_a_tree_beside_the_typical_one(self):
        slow = self.requests('span read 100 800; span parse 50 900; span next.wait 950 2000')
        self.assertEqual([(node.get('name'), node['time'], node['typical'])
                          for node in nodes_of(slow['tree']) if node['kind'] == 'span'],
                         [('request', 1000, 100), ('parse', 850, 10), ('read', 700, 0)])
        self.assert_has(slow, fields={'key': 'slow'}, p50=100, count=5)
        self.assertRegex(slow['summary'],
                         r'^request took 1.00 us \(median 100 ns\): 700 ns in read, in script \d+$')

    def test_the_cause_is_what_grew_and_not_what_is_largest(self):
        self.play('origin; sleep 1; span big 0 600; span request 0 600;' * 4 +
                  'origin; sleep 1; span big 0 600; span new 600 1000; span request 0 1000')
        self.assertEqual([cause['span'] for cause in self.explain('request')[0]['causes']], ['new'])

    def test_a_delay_spread_over_many_children_is_laid_at_their_parent(self):
        parts = ';'.join(f'span part{n} {100 * n} {100 * n + 90}' for n in range(9))
        self.assert_has(self.requests(f'{parts}; span load 0 900')['causes'][0], span='load')

    def test_many_calls_are_counted(self):
        self.requests(';'.join(f'span parse {10 * n} {10 * n + 9}' for n in range(1, 91)))
        self.assertRegex(self.tracebus('explain', '--name', 'request', self.dir).stdout,
                         r'810 ns +10 ns +parse x90 \(typical x1\)  <--\n')

    def test_a_pause_stops_only_its_own_process(self):
        server, other = self.actor('server'), self.actor('other')
        server.do('begin request')
        other.do('origin; sleep 5; span gc 0 now')
        server.do('thread; origin; sleep 2; span gc.young 0 1000000; span gcc 0 now; join;'
                  'end request')
        self.drain_once()
        self.assertEqual(self.explain('request')[0]['parts']['gc'], MS)

    def test_what_merely_happens_meanwhile_is_no_cause(self):
        server, other = self.actor('server'), self.actor('other')
        server.do('origin; sleep 1; span request 0 100;' * 4 + 'origin')
        other.do('origin; flow_begin job 1; begin table.lock; sleep 5; end table.lock;'
                 'span gc 0 now; thread; flow_end job 1; join')
        server.do('thread; begin table.lock; sleep 5; end table.lock; join; span request 0 now')
        self.drain_once()
        slow, = self.explain('request')
        cause, = slow['causes']
        self.assert_has(cause, kind='own', span=None, thread=slow['thread'], time=slow['dur'])

    def test_ids_are_spelled_as_in_dump(self):
        self.play(f'async_begin small 7; async_end small 7; flow_begin big {2**63 + 1};'
                  f'flow_end big {2**63 + 1}')
        for event in self.events():
            self.assert_has(self.explain(event['name'])[0], id=event['id'],
                            id_text=event.get('id_text'))

    def test_a_loss_is_said_and_blamed_on_nothing(self):
        actor = self.actor(TRACEBUS_RING_SIZE='64K')
        actor.do('begin request; flood 5000; begin hidden; sleep 50; end hidden')
        self.drain_once()
        actor.do('end request; begin request')
        self.drain_once()
        instance, = self.explain('request')
        self.assertGreater(instance['parts']['lost'], 50 * MS)
        self.assert_has(instance, lost=self.verify()['lost'], unknown_losses=0, incomplete=1)
        self.assertIn('events were lost', ' '.join(instance['notes']))

    def test_an_async_span_shows_what_kept_its_closer(self):
        self.play('async_begin io 7; thread; begin busy; sleep 20; end busy; async_end io 7; join')
        instance, = self.explain('io')
        self.assert_has(instance['parts'], pending=instance['dur'])
        self.assertGreater(self.time_in(instance, name='busy'), 20 * MS)

    def test_trees_that_are_too_deep_or_too_wide_still_add_up(self):
        names = [f'f{n % 2}' for n in range(3000)]
        self.play(['begin request'] + [f'begin {name}' for name in names] +
                  [f'end {name}' for name in reversed(names)] + ['origin', 'sleep 5'] +
                  [f'span tiny {20 * n} {20 * n + 1 + n % 9}' for n in range(160_000)] +
                  ['end request'])
        notes = ' '.join(self.explain('request')[0]['notes'])
        self.assertIn('so deep', notes)
        self.assertIn('so many back-dated', notes)


class HandOverTest(ExplainTest):
    """Each turn is a process and its lines. The one sleep must land where it belongs."""

    def perform(self, name, *turns):
        actors = {who: self.actor(who) for who in dict(turns)}
        for who, lines in turns:
            actors[who].do(lines)
        self.drain_once()
        return self.explain(name)[0]

    def perform_promptly(self, name, *turns):
        """Lengthens {delay} until the other turns take little time beside it."""
        for delay in (100, 1000, 10_000):
            shutil.rmtree(self.dir, ignore_errors=True)
            instance = self.perform(name, *((who, lines.format(delay=delay))
                                            for who, lines in turns))
            if instance['dur'] < 1.08 * delay * MS:
                break
        return instance

    def check_worked(self, instance, process):
        self.assertGreater(self.time_in(instance, kind='thread', process_name=process), 40 * MS)

    def check_queued(self, instance, process):
        self.assertGreater(self.time_in(instance, kind='queued', process_name=process), 40 * MS)

    def test_a_server_with_no_spans(self):
        self.check_worked(self.perform(
            'job', ('client', 'flow_begin job 1'), ('server', 'flow_step job 1; sleep 40'),
            ('client', 'flow_end job 1')), 'server')

    def test_work_that_follows_the_span_of_the_step(self):
        self.check_worked(self.perform(
            'job', ('client', 'flow_begin job 1'),
            ('server', 'begin read; flow_step job 1; end read; begin work; sleep 40; end work'),
            ('client', 'flow_end job 1')), 'server')

    def test_a_reply_that_overtakes_the_end_of_its_span(self):
        self.check_worked(self.perform(
            'job', ('client', 'flow_begin job 1'),
            ('server', 'begin handle; flow_step job 1; begin a; end a; sleep 40'),
            ('client', 'flow_end job 1'), ('server', 'end handle')), 'server')

    def test_a_caller_that_waits_in_its_span_is_not_at_work(self):
        self.check_queued(self.perform(
            'job', ('client', 'flow_begin job 1'), ('proxy', 'begin handle; flow_step job 1'),
            ('server', 'begin stall; sleep 40; end stall; flow_step job 1'),
            ('proxy', 'flow_step job 1; end handle'), ('client', 'flow_end job 1')), 'server')

    def test_a_step_at_the_send_starts_the_queueing(self):
        self.check_queued(self.perform(
            'job', ('first', 'flow_begin job 1'), ('second', 'flow_step job 1; flow_step job 1'),
            ('third', 'sleep 40; flow_end job 1')), 'third')

    def test_a_server_that_is_busy_with_an_earlier_flow(self):
        instance = self.perform_promptly(
            'job', ('other', 'flow_begin job 0'), ('server', 'begin handle; flow_step job 0'),
            ('client', 'flow_begin job 1'), ('server', 'sleep {delay}'),
            ('client', 'begin poll; end poll'), ('server', 'end handle; flow_end job 1'))
        self.check_queued(instance, 'server')
        self.assertIn('queued behind 1 other for server', instance['summary'])

    def test_a_reply_in_a_flow_of_its_own(self):
        self.check_worked(self.perform_promptly(
            'request', ('client', 'begin request; flow_begin ask 1'),
            ('server', 'flow_end ask 1; sleep {delay}; flow_begin answer 2'),
            ('client', 'flow_end answer 2; end request')), 'server')

    def test_a_call_within_a_flow(self):
        self.check_worked(self.perform(
            'job', ('client', 'flow_begin job 1'),
            ('server', 'begin handle; flow_step job 1; flow_begin sql 1'),
            ('database', 'flow_step sql 1; sleep 40'), ('server', 'flow_end sql 1; end handle'),
            ('client', 'flow_end job 1')), 'database')

    def test_a_flow_that_ends_in_the_server(self):
        self.check_worked(self.perform_promptly(
            'request', ('client', 'begin request; flow_begin job 1'),
            ('server', 'begin handle; flow_end job 1; sleep {delay}; end handle'),
            ('client', 'end request')), 'server')

    def test_a_message_that_nobody_waits_for_is_not_blamed(self):
        instance = self.perform_promptly(
            'request', ('client', 'begin request; flow_begin log 1'),
            ('logger', 'begin write; flow_end log 1; end write'),
            ('client', 'begin think; sleep {delay}; end think; end request'))
        self.assertGreater(self.time_in(instance, name='think'), 100 * MS)
        self.assertEqual(self.time_in(instance, process_name='logger'), 0)


class ChaosTest(ExplainTest):
    def random_line(self, choose):
        name, flow = choose.choice('abc'), f'{choose.choice("fg")} {choose.randrange(3)}'
        start = choose.randrange(200_000)
        return choose.choice([
            f'begin {name}', f'end {name}', f'flow_begin {flow}', f'flow_step {flow}',
            f'flow_step {flow}', f'flow_end {flow}', f'async_begin {flow}', f'async_end {flow}',
            f'origin 200000; span {choose.choice(["a", "gc"])} {start} {start + 50_000}',
            f'thread; flow_step {flow}; begin {name}; join'])

    def test_the_parts_add_up_whatever_the_events(self):
        choose = random.Random(int(os.environ.get('SEED', 7)))
        actors = [self.actor(f'p{n}', TRACEBUS_RING_SIZE='64K') for n in range(3)]
        for turn in range(400):
            actor = choose.choice(actors)
            actor.do(';'.join(self.random_line(choose) for _ in range(choose.randrange(1, 5))))
            if turn % 100 == 50:
                actor.do('flood 3000')
            if turn % 100 == 70:
                self.drain_once()
        self.drain_once()
        for name in 'abcfg':
            self.assertGreater(len(self.explain(name, '--worst', 30)), 3)
            self.tracebus('explain', '--name', name, '--worst', 5, self.dir)


class CommandTest(ExplainTest):
    def test_the_export_command_runs_as_printed(self):
        self.require('bash')
        self.play('begin $(a)\x1b; sleep 2; end $(a)\x1b; sleep 50; mark later')
        for folder in ("it's a $(trace)", '-tr\x1bace\n'):
            self.dir = self.dir.rename(self.tmp / folder)
            text = self.tracebus('explain', '--name', '$*', '--', folder, cwd=self.tmp).stdout
            self.assertNotIn('\x1b', text)
            self.execute('bash', '-c', text.splitlines()[-1], cwd=self.tmp,
                         env={'PATH': f'{TRACEBUS.parent}:{self.env["PATH"]}'})
            export, = self.tmp.glob('*.pftrace')
            self.assertIn(b'$(a)', export.read_bytes())
            export.unlink()

    def test_the_slowest_come_first_and_the_filters_choose_among_them(self):
        self.play(';'.join(f'origin; sleep 1; span q 0 {n}' for n in (300, 900, 100, 700)))
        instances = self.explain('q', '--worst', 3)
        self.assertEqual([instance['dur'] for instance in instances], [900, 700, 300])
        self.assertEqual(self.explain('q', '--from', instances[1]['start'])[0]['dur'], 700)
        text = self.tracebus('explain', '--name', 'q', '--worst', 3, self.dir).stdout
        self.assertEqual(re.findall(r'^q took (\d+)', text, re.M), ['900', '700', '300'])

    def test_mistakes_get_one_line_with_a_remedy(self):
        self.play('begin request; sleep 1; end request; begin open')
        for arguments, status, remedy in (((), 2, '--name NAME'),
                                          (('--name', 'reqest'), 1, 'try request'),
                                          (('--name', 'open'), 1, 'lacks its begin or its end'),
                                          (('--name', 'q', '--worst', 0), 2, 'from 1 to 100')):
            said = self.tracebus('explain', *arguments, self.dir, status=status).stderr
            self.assertEqual(said.count('\n'), 1)
            self.assertIn(remedy, said)
