"""tracebus explain on requests of every shape, in traces whose every time is given."""
import os
import random

from composed import US, ComposedTest
from explaining import ROUND, SLOW, STALL, Explaining, rounds


class ShapeTest(Explaining, ComposedTest):
    def slowest(self, script, *arguments):
        self.compose(rounds(script))
        return self.explain('request', *arguments)[0]

    def check(self, script, *arguments, without=(), guess=False, **expected):
        """The stall has one cause, and the answer has no word of the bystanders."""
        instance = self.slowest(script, *arguments)
        cause, = instance['causes']
        self.assert_has(cause, guess=guess, **expected)
        self.assertAlmostEqual(cause['time'] - cause['typical'], STALL * US, delta=STALL * US / 10)
        for word in without:
            self.assertNotIn(word, instance['summary'] + str(cause))
        return instance


class EventLoopTest(ShapeTest):
    def test_the_awaited_child_is_the_cause_and_not_the_requests_that_overtake(self):
        others = ''.join(f'?{t} 1 async_begin request {t}; ?{t + 1} 1 begin render;'
                         f'?{t + 900} 1 end render; ?{t + 901} 1 async_end request {t};'
                         for t in range(1000, STALL, 1000))
        self.check('''0 1 async_begin request {n}; 1 1 async_begin query {n}
                      500+d 1 async_end query {n}; 501+d 1 begin render; 800+d 1 end render
                      801+d 1 async_end request {n};''' + others,
                   kind='pending', span='query', without=['render'])

    def test_a_loop_that_is_held_up_by_other_work(self):
        self.check('''0 1 async_begin request {n}; 1 1 async_begin query {n}
                      ?300 1 begin resize; ?400+d 1 end resize
                      500+d 1 async_end query {n}; 501+d 1 async_end request {n}''',
                   kind='pending', span='resize')

    def test_a_sibling_that_ends_a_little_earlier_is_no_child(self):
        self.check('''0 1 async_begin request {n}; 1 1 async_begin query {n}
                      2 1 async_begin audit {n}; 100+d 1 async_end audit {n}
                      3000+d 1 async_end query {n}; 3001+d 1 async_end request {n}''',
                   span='query', without=['audit'])

    def test_work_at_the_end_of_an_async_child_belongs_to_that_child(self):
        self.check('''0 1 async_begin request {n}; 1 1 async_begin outer {n}
                      2 1 async_begin inner {n}; 400 1 async_end inner {n}; 401 1 begin parse
                      900+d 1 end parse; 901+d 1 async_end outer {n}; 901+d 1 begin log
                      910+d 1 end log; 910+d 1 async_end request {n}''', span='parse')
        self.assertGreater(self.time_in(self.explain('request')[0], name='outer'), STALL * US)

    def test_a_server_that_serves_a_flow_in_an_async_span(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      10 2.1 async_begin serve {n}; 11 2.1 flow_step rpc {n}
                      12 2.1 async_begin fetch {n}; ?500 2.1 flow_step rpc {other}
                      900+d 2.1 async_end fetch {n}; 901+d 2.1 async_end serve {n}
                      920+d 1 flow_end rpc {n}; 921+d 1 end request''', span='fetch', pid=2)

    def test_a_task_is_suspended_in_its_own_span_while_others_run(self):
        others = ''.join(f'?{t} 1 task 999; ?{t + 1} 1 begin render; ?{t + 990} 1 end render;'
                         f'?{t + 991} 1 task 0;' for t in range(1000, STALL, 1000))
        instance = self.check('''0 1 task {n}; 1 1 begin request; 2 1 begin query; 3 1 task 0
                                 900+d 2 task {n}; 901+d 2 end query; 902+d 2 end request
                                 903+d 2 task 0;''' + others,
                              kind='suspended', span='query', without=['render'])
        self.assertEqual(instance['parts']['suspended'], (STALL + 897) * US)

    def test_a_task_that_a_pause_keeps_from_resuming(self):
        start = SLOW * ROUND + 100
        instance = self.check(f'''0 1 task {{n}}; 1 1 begin request; 2 1 begin query; 3 1 task 0
                                  ?200+d 1 span python.gc {start} {start + STALL}
                                  900+d 1 task {{n}}; 901+d 1 end query; 902+d 1 end request
                                  903+d 1 task 0''', meanwhile='gc')
        self.assertIn('garbage collection (python.gc)', instance['summary'])

    def test_coroutines_that_cross_without_tasks_make_a_guess(self):
        self.compose('0 1 begin request; 10 1 begin other; 900 1 leave request 0;'
                     '950 1 leave other 10; 1000 1 begin request; 1010 1 leave request;'
                     '1100 1 begin request; 1110 1 leave request')
        instance, = self.explain('request')
        self.assert_has(instance['causes'][0], guess=True, span=None)
        self.assertIn('tbus_task_switch', instance['summary'])


class CallTest(ShapeTest):
    @staticmethod
    def shard(thread, flow, work, start, end):
        return (f'{start} {thread} begin handle; {start}+1 {thread} flow_step rpc {flow};'
                f'{start}+2 {thread} begin {work}; {end} {thread} end {work};'
                f'{end}+1 {thread} end handle;')

    def test_fan_out_under_one_id(self):
        self.check('0 1 flow_begin request {n}; 1000+d 1 flow_end request {n};' +
                   (self.shard('2.1', '{n}', 'slow', 10, '950+d') +
                    self.shard('3.1', '{n}', 'quick', 300, 900)).replace('rpc', 'request'),
                   span='slow', pid=2, without=['quick'])

    def test_fan_out_under_several_ids_that_all_end_after_the_join(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}; 2 1 flow_begin rpc {other}
                      1000+d 1 flow_end rpc {n}; 1001+d 1 flow_end rpc {other}
                      1002+d 1 end request;''' + self.shard('2.1', '{n}', 'slow', 10, '950+d') +
                   self.shard('3.1', '{other}', 'nearly', 20, 'd+100'),
                   span='slow', without=['nearly'])

    def test_a_chain_of_calls_beside_a_parallel_one(self):
        instance = self.check(
            '''0 1 begin request; 1 1 flow_begin rpc {third}; 2 1 flow_begin rpc {n}
               520+d 1 flow_end rpc {n}; 521+d 1 flow_begin rpc {other}
               2020+d 1 flow_end rpc {other}; 2021+d 1 flow_end rpc {third}
               2022+d 1 end request;''' + self.shard('2.1', '{n}', 'first', 10, '500+d') +
            self.shard('3.1', '{other}', 'second', '530+d', '2000+d') +
            self.shard('4.1', '{third}', 'beside', 10, 'd+900'), span='first', without=['beside'])
        self.assertEqual(self.time_in(instance, name='second'), 1468 * US)

    def test_a_branch_that_ended_while_the_other_was_queued_is_no_cause(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}; ?3 3.1 begin compact
                      ?d 3.1 end compact; 1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('2.1', '{n}', 'sibling', 10, 500).replace('500 ', '?30000 ', 1)
                   .replace('500+1', '?30001') + self.shard('3.1', '{n}', 'work', '20+d', '980+d') +
                   '500 2.1 mark idle', kind='queued', span='compact', without=['sibling'])

    def test_a_reply_that_waits_briefly_does_not_hide_the_queue_before_it(self):
        self.check('''0 1 flow_begin request {n}; 10 2.1 begin route; 11 2.1 flow_step request {n}
                      12 2.1 end route; ?13 3.1 begin rebuild; ?d 3.1 end rebuild
                      10+d 2.1 begin route; 11+d 2.1 flow_step request {other}; 3000+d 2.1 end route
                      3001+d 2.1 begin reply; 3002+d 2.1 flow_step request {n}; 3003+d 2.1 end reply
                      3010+d 1 flow_end request {n};''' +
                   self.shard('3.1', '{n}', 'work', '20+d', '90+d').replace('rpc', 'request'),
                   kind='queued', span='rebuild', pid=3)

    def test_a_proxy_that_does_not_step_round_its_call(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      10 2.1 begin proxy; 11 2.1 flow_step rpc {n}; 980+d 2.1 end proxy
                      1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('3.1', '{n}', 'query', 30, '950+d'), span='query', pid=3)

    def test_a_caller_that_is_slow_itself_finds_the_answer_waiting(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}; 2 1 begin render
                      900+d 1 end render; 1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('2.1', '{n}', 'query', 10, 300), span='render', without=['query'])

    def test_the_members_of_a_batch_share_its_work_and_stand_in_no_queue(self):
        self.compose(rounds('''0 1 flow_begin request {n}; 1 2 flow_begin request {other}
                               20 3 begin batch; 21 3 flow_step request {n}
                               22 3 flow_step request {other}; 23 3 begin fsync
                               900+d 3 end fsync; 901+d 3 end batch
                               920+d 1 flow_end request {n}; 930+d 2 flow_end request {other}'''))
        for instance in self.explain('request', '--worst', 2):
            self.assert_has(instance['causes'][0], kind='own', span='fsync', guess=False)
            self.assertLess(instance['parts']['queued'], 100 * US)

    def test_a_call_that_times_out(self):
        instance = self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                                 1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                              self.shard('2.1', '{n}', 'stuck', 10, '950+d+d'), span='stuck')
        self.assertIn('went on for another 50.0 ms', instance['summary'])

    def test_a_call_that_times_out_before_it_is_taken_up(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}; ?2 2.1 begin compact
                      ?d+d 2.1 end compact; 1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('2.1', '{n}', 'query', '10+d+d', '950+d+d'),
                   kind='queued', span='compact', without=['query'])

    def test_more_calls_at_the_usual_speed_are_counted(self):
        def attempt(t):
            return (f'{t} 1 begin attempt; {t}+1 1 flow_begin rpc {t}{{n}};' +
                    self.shard('2.1', f'{t}{{n}}', 'serve', t + 10, t + 1980) +
                    f'{t}+1990 1 flow_end rpc {t}{{n}}; {t}+1999 1 end attempt;')
        more = ''.join(attempt(t) for t in range(2001, STALL + 2000, 2000)).replace(';', ';?')
        instance = self.check(f'0 1 begin request; {attempt(1)} ?{more} 0 1 mark x;'
                              '2001+d 1 end request', span='attempt', count=26, typical_count=1)
        self.assertIn('ran 26 times and usually once', instance['summary'])

    def test_one_slow_call_among_many_is_not_a_matter_of_their_number(self):
        calls = ''.join(f'{t}+d 1 begin row; {t + 90}+d 1 end row;' for t in range(100, 900, 100))
        self.check(f'''0 1 begin request; 1 1 begin row; 90+d 1 end row; {calls}
                       ?901+d 1 begin row; ?990+d 1 end row; 1000+d 1 end request''',
                   span='row', count=None)

    def test_work_that_is_handed_off_is_no_cause_however_close_its_end(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}; 2 1 begin read
                      2000+d 1 end read; 2001+d 1 end request;''' +
                   self.shard('2.1', '{n}', 'audit', 10, '1990+d'), span='read', without=['audit'])

    def test_a_call_outranks_work_of_the_same_id_that_ends_with_it(self):
        self.check('''0 1 flow_begin request {n}; 1 1 flow_begin rpc {other}
                      1000+d 1 flow_end rpc {other}; 1001+d 1 flow_end request {n};''' +
                   self.shard('2.1', '{other}', 'query', 10, '950+d') +
                   self.shard('3.1', '{n}', 'audit', 5, '980+d').replace('rpc', 'request'),
                   span='query', without=['audit'])

    def test_a_hand_off_that_usually_outlasts_a_span_is_not_called_from_it(self):
        for step in '', '102+d 1 flow_step request {n};':
            with self.subTest(step=step):
                audit = self.shard('2.1', '{n}', 'audit', 10, '600+d').replace('rpc', 'request')
                self.check('0 1 flow_begin request {n}; 2 1 begin read; 100+d 1 end read;'
                           '101+d 1 begin write; 900+d 1 end write; 901+d 1 flow_end request {n};' +
                           step + audit, span='read', without=['audit'])

    def test_a_hand_off_that_ends_with_a_span_that_usually_waits_for_nothing_is_a_guess(self):
        audit = self.shard('2.1', '{n}', 'audit', 10, '100+d').replace('rpc', 'request')
        script = '0 1 flow_begin request {n}; 2 1 begin read; END 1 end read;' \
                 'END+1 1 flow_end request {n};' + audit
        lines = [line for end, is_slow in (('3000', False), ('110+d', True))
                 for line in rounds(script.replace('END', end))
                 if (int(line.split()[0]) // ROUND == SLOW) == is_slow]
        self.compose(sorted(lines, key=lambda line: int(line.split()[0])))
        self.assert_has(self.explain('request')[0]['causes'][0], span='audit', guess=True)

    def test_a_timeout_is_followed_although_a_hand_off_ends_shortly_before(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('2.1', '{n}', 'stuck', 10, '950+d+d') +
                   self.shard('3.1', '{n}', 'audit', 30, '500+d').replace('handle', 'job'),
                   span='stuck', without=['audit'])

    def test_a_call_is_not_queued_before_the_span_that_makes_it(self):
        self.check('''0 1 flow_begin request {n}; 2 1 begin read; 101+d 1 begin call
                      1000+d 1 end call; 1001+d 1 end read; 1002+d 1 flow_end request {n}
                      ?50 2.1 begin other; ?490+d 2.1 end other;''' +
                   self.shard('2.1', '{n}', 'query', '500+d', '980+d').replace('rpc', 'request'),
                   span='read', without=['other'])

    def test_a_callee_that_answers_a_loop_while_that_is_held_up_is_no_cause(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      10 2.1 async_begin serve {n}; 11 2.1 flow_step rpc {n}
                      ?40 2.1 begin compact; ?900+d 2.1 end compact; 910+d 2.1 flow_step rpc {n}
                      911+d 2.1 async_end serve {n}; 1000+d 1 flow_end rpc {n}
                      1001+d 1 end request;''' + self.shard('3.1', '{n}', 'query', 20, '850+h'),
                   span='compact', without=['query'])

    def test_a_hand_off_that_ends_with_the_loops_own_long_work_is_no_cause(self):
        loop = '''0 1 begin request; 1 1 flow_begin rpc {n}; 5 2.1 in 1; 950+d 2.1 out 1
                  10 2.1 async_begin serve {n}; 11 2.1 flow_step rpc {n}
                  911+d 2.1 async_end serve {n}; 1000+d 1 flow_end rpc {n}; 1001+d 1 end request
                  ?20 3.1 begin audit; ?880+d 3.1 end audit;'''
        for hand_off in ('?21 3.1 flow_step rpc {n}',
                         '?12 2.1 flow_begin log {n}; ?21 3.1 flow_step log {n}'):
            with self.subTest(hand_off):
                self.assertNotIn('audit', self.slowest(loop + hand_off)['summary'])

    def test_a_sender_that_still_makes_calls_is_not_yet_in_the_next_queue(self):
        other = '?20 3.1 flow_begin request {third}; ?30 2.2 flow_step request {third};'
        self.check('''0 1 flow_begin request {n}; 1 1 flow_begin rpc {other}
                      500+d 1 flow_end rpc {other}; 510+d 2.2 flow_step request {n}
                      1000+d 2.2 flow_end request {n}; ?40 2.2 flow_end request {third};''' +
                   other + self.shard('4.1', '{other}', 'query', 10, '490+d'), span='query')

    def test_a_step_that_sends_a_call_reads_no_answer_from_a_sibling(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      10 2.1 async_begin serve {n}; 11 2.1 flow_step rpc {n}
                      12 2.1 async_begin nap {n}; 800+d 2.1 async_end nap {n}
                      801+d 2.1 flow_step rpc {n}; 911+d 2.1 async_end serve {n}
                      1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                   self.shard('3.1', '{n}', 'sibling', 20, '300+h'),
                   span='nap', without=['sibling'])

    def test_a_call_that_times_out_outranks_a_hand_off_that_goes_on_too(self):
        audit = self.shard('3.1', '{n}', 'audit', 5, '1010+d+h').replace('rpc', 'request')
        self.check('''0 1 flow_begin request {n}; 1 1 begin call; 2 1 flow_begin rpc {other}
                      1000+d 1 flow_end rpc {other}; 1020+d 1 end call
                      1021+d 1 flow_end request {n};''' + audit.replace('handle', 'job') +
                   self.shard('2.1', '{other}', 'stuck', 10, '950+d+d'),
                   span='stuck', without=['audit'])

    def test_work_that_never_answers_is_at_best_a_guess(self):
        instance = self.check('0 1 begin request; 1 1 flow_begin rpc {n}; 2001+d 1 end request;' +
                              self.shard('2.1', '{n}', 'job', 10, '1990+d'), span='job', guess=True)
        self.assertIn('would settle it', instance['summary'])

    def test_a_queue_before_an_idle_thread_is_left_open(self):
        instance = self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                                 1000+d 1 flow_end rpc {n}; 1001+d 1 end request;''' +
                              self.shard('2.1', '{n}', 'query', '10+d', '990+d'), kind='queued')
        self.assertRegex(instance['summary'], 'cannot tell why .*: add a flow step')


class ChoiceTest(ShapeTest):
    def setUp(self):
        super().setUp()
        commands = [('GET', 100), ('KEYS', 5000), ('GET', 110), ('KEYS', 5100), ('GET', 900),
                    ('KEYS', 5200), ('GET', 120)]
        self.compose(
            f'{n * 10_000 + time} {1 + n % 2}.1 {line}'
            for n, (command, took) in enumerate(commands) for time, line in (
                 (0, f'begin request n={n} traceparent=00-{n + 0xabc0:032x}-00f067aa0ba902b7-01'),
                 (1, f'flow_step job {70 + n}'), (2, f'begin command cmd={command}'),
                 (took - 1, 'end command'), (took, 'end request')))

    def chosen(self, *arguments):
        return [found['fields']['n'] for found in self.explain('request', '--worst', 9, *arguments)]

    def test_instances_are_chosen_by_field_id_time_and_process(self):
        self.assertEqual(self.chosen('--where', 'n=2'), [2])
        self.assertEqual(self.chosen('--where', 'cmd=GET'), [4, 6, 2, 0])
        self.assertEqual(self.chosen('--where', 'cmd=GET', '--where', 'n=6'), [6])
        for spelling in '73', '0x49', 'x0000000000000049', f'{0xabc3:032X}':
            self.assertEqual(self.chosen('--id', spelling), [3])
        self.assertEqual(self.chosen('--pid', 2), [5, 3, 1])
        start = self.explain('request', '--where', 'n=4')[0]['start']
        self.assertEqual(self.chosen('--at', start), [4])
        self.assertEqual(self.chosen('--at', start + 500 * US), [4])

    def test_a_chosen_instance_is_still_compared_with_all(self):
        self.assert_has(self.explain('request', '--where', 'n=5')[0], count=7, p50=900 * US)

    def test_like_is_compared_with_like(self):
        found = {i['fields']['n']: i for i in self.explain('request', '--by', 'cmd', '--worst', 9)}
        self.assert_has(found[5], group='KEYS', count=3, p50=5100 * US, causes=[])
        self.assert_has(found[4], group='GET', count=4)
        self.assertRegex(found[4]['summary'], r'\(median 110 us with cmd="GET"\): .* in command')

    def test_the_fields_of_the_culprit_and_above_it_are_shown(self):
        self.assertEqual(self.explain('request')[0]['causes'][0]['fields'], {'cmd': 'KEYS'})
        self.assertRegex(self.output('explain', '--name', 'request'),
                         r'(?s)command cmd="KEYS"  <--.*this one began .*: n=5')

    def test_a_choice_that_matches_nothing_says_so(self):
        for arguments, status, words in ((('--where', 'cmd=SET'), 1, 'has that field and value'),
                                         (('--id', 5), 1, 'has that id'),
                                         (('--id', 'five'), 2, 'in hex after 0x'),
                                         (('--by', 'comand'), 1, "field named 'comand'"),
                                         (('--pid', 9), 1, 'began in that process')):
            self.assertIn(words, self.tracebus('explain', '--name', 'request', *arguments, self.dir,
                                               status=status).stderr)

    def test_a_flow_is_chosen_by_where_it_began_and_explained_everywhere(self):
        self.check('''0 1.1 flow_begin request {n}; 10 2.1 flow_step request {n}; 11 2.1 begin write
                      900+d 2.1 end write; 901+d 2.1 flow_end request {n}''', '--pid', 1,
                   span='write', pid=2)


class PropertyTest(ShapeTest):
    @staticmethod
    def random_line(choose, now):
        name, flow = choose.choice('abc'), f'{choose.choice("fg")} {choose.randrange(4)}'
        earlier, other = max(0, now - choose.randrange(3000)), 100 * choose.randrange(1, 3) + 1
        return choose.choice([
            f'begin {name}', f'begin {name}', f'end {name}', f'end {name}', f'flow_begin {flow}',
            f'flow_step {flow}', f'flow_step {flow}', f'flow_end {flow}', f'async_begin {flow}',
            f'async_end {flow}', f'span {choose.choice(["a", "gc"])} {earlier} {now}',
            f'task {choose.randrange(3)}', f'in {choose.randrange(9)}', 'out 0', 'preempted 1',
            f'kernel.wait 1 mutex futex - - 8 {other // 100} {other} x',
            f'kernel.wakeup task {other // 100} {other} x', 'kernel.sample 7 500000 user - -',
            'kernel.fault 7 40 0', 'kernel.cpu_holder 900000 600000 9 901 hog',
            choose.choice([f'lost {earlier}', f'lost_switches {earlier}', 'stall 90', 'mark m'])])

    def test_the_parts_add_up_with_losses_and_cut_windows(self):
        first = int(os.environ.get('SEED', 0))
        for seed in range(first, first + int(os.environ.get('SEEDS', 3))):
            choose, now, lines = random.Random(seed), 10_000, []
            for _ in range(4000):
                now += choose.choice([1, 20, 400])
                lines.append(f'{now} {choose.randrange(1, 3)}.{choose.randrange(1, 3)} ' +
                             self.random_line(choose, now))
            self.compose(lines)
            with self.subTest(seed=seed):
                whole = self.explain('*', '--worst', 300)
                self.assertGreater(len(whole), 100)
                self.assertGreater(sum(instance['parts']['lost'] for instance in whole), 0)
                self.assertGreater(len(self.explain('*', '--worst', 100, '--from', '+150ms',
                                                    '--to', '+400ms')), 20)
                self.output('explain', '--name', '*', '--worst', 100)
                self.output('explain', '--name', '*', '--tail', '20%', '--baseline', self.dir)
