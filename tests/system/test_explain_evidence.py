"""tracebus explain with the kernel's evidence: thread states, locks, wakers, rivals and samples."""
import re

from compiled import compiled
from explaining import ROUND, SLOW, STALL, nodes_of, rounds
from harness import BUILD, program
from test_explain_shapes import US, ShapeTest
from tiers import may_watch_itself

RUNS = '0 1 in 0; 1 1 begin request; 1000+d 1 end request; 1001+d 1 out 0;'
CALLS = '''0 1 in 0; 1 1 begin request; 2 1 flow_begin rpc {n}; 5 1 out 0; 990+d 1 in 0
           991+d 1 flow_end rpc {n}; 992+d 1 end request; 993+d 1 out 0
           10+d 2.1 in 1; 11+d 2.1 begin handle; 12+d 2.1 flow_step rpc {n}
           980+d 2.1 end handle; 981+d 2.1 out 1;'''


def blocks(thread, wait, wakeup=None, start=10, end='500+d'):
    """In the slow round the thread is blocked in the function at the address in `wait`."""
    cpu = int(thread.replace('.', '')) - 1
    woken = f'?{end} {thread} kernel.wakeup {wakeup};' if wakeup else ''
    return (f'?{start} {thread} out {cpu}; ?2000 {thread} kernel.wait {wait}; {woken}'
            f'?{end}+2 {thread} in {cpu};')


class WaitTest(ShapeTest):
    def chain(self, instance):
        return [(link['kind'], link.get('wait'), link.get('syscall'), link['tid'])
                for link in instance['causes'][0]['chain']]

    def test_a_lock_is_followed_to_its_holder_and_on_to_whom_that_waited_for(self):
        instance = self.check(
            RUNS + blocks('1', '0x10 mutex futex - - 8 1 102 janitor') +
            blocks('2', '0x20 pipe read - - 0 0 0 -', 'task 2 201 helper', 3, '400+d') +
            blocks('2.1', '0x30 disk fsync - /var/log 0 0 0 -', 'disk 0 0 -', 2, '300+d') +
            blocks('3', '0x40 timer nanosleep - - 0 0 0 -', 'timer 0 0 -', 9, '499+d'),
            kind='blocked', wait='mutex', without=['nanosleep', '0x40'])
        self.assertEqual(self.chain(instance), [('blocked', 'mutex', 'futex', 101),
                                                ('blocked', 'pipe', 'read', 102),
                                                ('blocked', 'disk', 'fsync', 201)])
        self.assertRegex(instance['summary'],
                         r'waiting for a mutex in \S*10, held by .*102.*, which was waiting for a '
                         r'pipe in read from \S*20, woken by .*, which was .*in fsync from \S*30$')

    def test_threads_that_seem_to_hold_each_others_locks_end_the_chain(self):
        instance = self.check(RUNS + blocks('1', '0x10 mutex futex - - 8 1 102 a') +
                              blocks('2', '0x20 mutex futex - - 9 1 101 b'), kind='blocked')
        self.assertEqual([link[3] for link in self.chain(instance)], [101, 102])

    def test_without_a_waker_it_says_what_it_cannot_tell(self):
        instance = self.check(RUNS + '3 9.0 kernel.tier perf 1000 0;' +
                              blocks('1', '0x10 condition futex - - 8 0 0 -'), wait='condition')
        self.assertRegex(instance['summary'], 'cannot tell whom it waited for: .* as root$')

    def test_far_more_waits_than_usual_are_counted(self):
        waits = ''.join(f'?{500 + 1000 * n} 1 out 0; ?{1499 + 1000 * n} 1 in 0;' for n in range(50))
        instance = self.check(RUNS + waits, kind='blocked', waits=50)
        self.assertIn('blocked in request itself (50 waits)', instance['summary'])

    def test_a_flow_that_is_slow_to_reach_an_idle_socket_points_at_the_network(self):
        instance = self.check(CALLS + '?1 2.1 in 1; ?3 2.1 out 1;'
                              '?9+d 2.1 kernel.wakeup network 0 0 -;'
                              '?2000 2.1 kernel.wait 0x20 socket read - - 0 0 0 -;'
                              '?4 9.0 kernel.tier privileged 1000 0', kind='queued')
        self.assertRegex(instance['summary'], 'cannot tell why it did not arrive.*TCP_NODELAY')

    def test_an_inferred_waker_is_followed_and_marked(self):
        instance = self.check(
            RUNS + blocks('1', '0x10 condition futex - - 8 0 0 -', 'inferred 1 102 janitor') +
            blocks('2', '0x30 disk fsync - /var/log 0 0 0 -', None, 2, '400+d'), wait='condition')
        self.assertRegex(instance['summary'],
                         r'woken by .*102.* \(inferred .*\), which was .*fsync')
        self.assertTrue(instance['causes'][0]['waker']['inferred'])

    def test_brief_waits_that_were_seen_stand_for_those_between_if_they_agree(self):
        def summary(*seen):
            waits = ''.join(f'?{t} 1 out 0; ?{t + 900} 1 in 0;' for t in range(100, STALL, 1000))
            looks = ''.join(f'?{t} 1 kernel.wait {seen[n % len(seen)]} - - 0 0 0 -;'
                            for n, t in enumerate(range(500, STALL, 7000)))
            return self.slowest(RUNS + waits + looks)['summary']
        self.assertRegex(summary('0x10 disk fsync'),
                         r': [\d.]+ ms waiting for the disk in fsync from \S*10 \(estimated')
        self.assertRegex(summary('0x10 disk fsync', '0x20 disk fsync'), r': [\d.]+ ms blocked')

    def test_a_sleep_is_the_cause_though_a_call_was_answered_as_it_ended(self):
        self.check(CALLS.replace('; 10+d', '; 10').replace('11+d', '11').replace('12+d', '12')
                   .replace('10+d', '10') + '?2000 1 kernel.wait 0x10 timer nanosleep - - 0 0 0 -',
                   wait='timer', pid=1, without=['handle'])

    def test_an_answer_that_another_thread_relays_is_still_the_callees(self):
        self.check('''0 1 in 0; 1 1 begin request; 2 1 flow_begin rpc {n}; 5 1 out 0
                      10 2.1 task {n}; 11 2.1 begin read; 12 2.1 flow_step rpc {n}; 13 2.1 task 0
                      9 2.1 in 2; 14 2.1 out 2; 899+d 2.1 in 2; 904+d 2.1 out 2
                      900+d 2.1 task {n}; 901+d 2.1 end read; 902+d 2.1 task 0
                      3 2.2 out 1; 903+d 2.2 kernel.wakeup task 2 201 worker; 905+d 2.2 in 1
                      910+d 1 kernel.wakeup task 2 202 relay; 990+d 1 in 0
                      991+d 1 flow_end rpc {n}; 992+d 1 end request; 993+d 1 out 0''',
                   kind='suspended', span='read')

    def test_a_woken_thread_that_waits_for_a_cpu_is_not_blocked(self):
        instance = self.check(CALLS + '''?4 2.1 kernel.wakeup task 1 101 client
                                         ?9+d 2.1 kernel.cpu_holder 50000000 49000000 7 700 hog''',
                              kind='queued', meanwhile='runnable', by='hog', without=['blocked'])
        self.assertIn('waiting for a CPU', instance['summary'])

    def test_the_preemptor_is_whoever_held_the_cpu(self):
        self.check(RUNS + '''?10 1 preempted 0; ?9+d 1 kernel.cpu_holder 50000000 20000000 7 700 hog
                             ?9+d 1 kernel.cpu_holder 50000000 20000000 7 701 hog
                             ?9+d 1 kernel.cpu_holder 50000000 9000000 8 800 ticker
                             ?10+d 1 in 0''',
                   kind='preempted', by='hog', without=['ticker'])

    def test_a_thread_without_a_cpu_awaits_no_other_branch_of_its_flow(self):
        self.check('''0 1 in 0; 1 1 flow_begin request {n}; 2 1 begin work; ?30 1 preempted 0
                      ?29+d 1 kernel.cpu_holder 50000000 50000000 7 700 hog; ?30+d 1 in 0
                      100+d 1 end work; 101+d 1 flow_end request {n}; 102+d 1 out 0
                      ?10 2.1 begin sibling; ?11 2.1 flow_step request {n}
                      ?d-9000 2.1 end sibling''', kind='preempted', by='hog', without=['sibling'])

    def test_a_task_that_computes_awaits_no_other_branch_of_its_flow(self):
        self.check('''0 1 in 0; 1 1 task {n}; 2 1 begin request; 3 1 flow_begin rpc {n}
                      4 1 flow_step rpc {n}; 5 1 begin work; 1000+d 1 end work
                      1001+d 1 end request; 1002+d 1 task 0; 1003+d 1 out 0
                      10 2.1 begin sibling; 11 2.1 flow_step rpc {n}; 990+d 2.1 end sibling''',
                   kind='running', span='work', without=['sibling'])

    def test_a_slow_call_is_shown_although_its_answer_then_waited_longer(self):
        script = CALLS.replace('+d 2.1', '+h 2.1').replace('+d 1', '+d+h 1')
        own, call = self.slowest(script)['causes']
        self.assert_has(own, kind='blocked', guess=False)
        self.assert_has(call, kind='queued', guess=True)

    def test_a_brief_idle_time_is_not_what_a_preempted_server_mostly_did(self):
        instance = self.slowest(CALLS + '?3 2.1 in 1; ?4 2.1 out 1; ?9000 2.1 in 1;'
                                '?9001 2.1 preempted 1')
        self.assertEqual(self.chain(instance)[-1][0], 'preempted', instance['summary'])

    def test_a_branch_that_is_woken_for_other_work_at_the_join_is_no_cause(self):
        self.check('''0 1 begin request; 1 1 flow_begin rpc {n}
                      1000+d 1 flow_end rpc {n}; 1001+d 1 end request
                      10 2.1 begin query; 11 2.1 flow_step rpc {n}; 900+d 2.1 end query
                      9 3.1 in 2; 10 3.1 begin sibling; 12 3.1 flow_step rpc {n}
                      500 3.1 end sibling; 501 3.1 out 2; 990+d 3.1 kernel.wakeup task 9 900 other
                      992+d 3.1 in 2; 2000+d 3.1 out 2''', span='query', without=['other'])

    def test_a_branch_that_was_still_asleep_at_the_join_did_not_answer(self):
        self.check(CALLS.replace('10+d', '10').replace('11+d', '11').replace('12+d', '12') +
                   '''13 2.1 begin query; 979+d 2.1 end query
                      ?14 3.1 in 2; ?15 3.1 begin audit; ?16 3.1 flow_step rpc {n}; ?20 3.1 out 2
                      ?1200+d 3.1 in 2; ?1201+d 3.1 end audit; ?1202+d 3.1 out 2''',
                   span='query', without=['audit'])

    def test_a_limit_is_named_with_its_cgroup(self):
        instance = self.check(RUNS + '''?10 1 preempted 0; ?10+d 1 in 0
                              ?9+d 1 kernel.throttle 50000000 50000000 /web 20000000 100000000''',
                              kind='throttled', cgroup='/web')
        self.assertIn('cgroup /web (20.0 ms in each 100 ms)', instance['summary'])

    def test_a_stall_by_tracing_is_a_part_of_its_own(self):
        instance = self.check(RUNS + f'''?10 1 out 0; ?9+d 1 in 0; ?10+d 1 stall {STALL}
                                         ?10+d 1 mark late''', kind='tracing', without=['blocked'])
        self.assertEqual(instance['parts']['tracing'], STALL * US)

    def test_a_loss_that_is_reported_long_after_hides_what_it_covers(self):
        self.compose(rounds('0 1 flow_begin request {n}; ?10 2 begin handle;'
                            '?11 2 flow_step request {n}; ?12 2 begin parse; ?20 2 mark token;'
                            f'?{20 * ROUND} 2 lost {SLOW * ROUND + 21}; ?{20 * ROUND} 2 mark back;'
                            '900+d 1 flow_end request {n}'))
        instance, = self.explain('request')
        self.assert_has(instance['causes'][0], kind='lost', tid=102)
        self.assertNotIn('parse', instance['summary'])
        self.assertRegex(instance['summary'], 'events were lost.*cannot tell')
        self.assertEqual(instance['lost'], 7)


def errands(until=STALL - 2000):
    """Thread 2 is idle again and again, until thread 3 brings it work after a sleep."""
    return ''.join(
        f'?{t} 2 out 1; ?{t} 3 out 2; ?{t + 200} 3 kernel.wakeup timer 0 0 -; ?{t + 201} 3 in 2;'
        f'?{t + 210} 2 kernel.wakeup task 1 103 ticker; ?{t + 211} 2 in 1; ?{t + 212} 2 begin tick;'
        f'?{t + 990} 2 end tick;' for t in range(100, until, 1000))


class WakerTest(ShapeTest):
    WAITS = RUNS + blocks('1', '0x10 futex futex - - 8 0 0 -', 'task 1 102 relay')

    def test_an_answer_is_followed_through_a_thread_that_also_serves_others(self):
        instance = self.check(
            self.WAITS + errands() +
            f'?{STALL - 1890} 2 out 1; ?480+d 2 kernel.wakeup task 2 201 db; ?481+d 2 in 1;'
            '?600+d 2 out 1; ?5 2.1 in 3; ?6 2.1 begin query; ?479+d 2.1 end query;'
            '?485+d 2.1 out 3;', without=['tick'])
        self.assertRegex(instance['summary'], 'woken by .*, woken by .* in query')

    def test_its_other_work_is_only_a_guess_if_nothing_woke_it_for_the_answer(self):
        instance = self.check(self.WAITS + errands(STALL) + '?600+d 2 out 1;', guess=True)
        self.assertIn('may only have passed the answer on', instance['summary'])

    def test_calls_of_its_own_are_no_work_for_others(self):
        calls = ''.join(
            f'?{t} 3 kernel.wakeup task 1 102 relay; ?{t + 1} 2 out 1; ?{t + 2} 3 in 2;'
            f'?{t + 3} 3 begin query; ?{t + 4} 3 out 2; ?{t + 900} 3 kernel.wakeup timer 0 0 -;'
            f'?{t + 901} 3 in 2; ?{t + 902} 3 end query; ?{t + 903} 2 kernel.wakeup task 1 103 db;'
            f'?{t + 904} 2 in 1; ?{t + 905} 3 out 2;' for t in range(100, STALL, 1000))
        instance = self.check(self.WAITS + '?50 3 out 2; ?600+d 2 out 1;' + calls)
        self.assertIn('in query', instance['summary'])

    def test_the_last_of_many_readers_is_only_a_guess(self):
        waits = RUNS + blocks('1', '0x10 rwlock futex - - 8 0 0 -', 'task 1 102 reader')
        self.check(waits + errands(STALL) + '?600+d 2 out 1;', guess=True)
        self.check(waits + blocks('2', '0x30 disk fsync - - 0 0 0 -', 'disk 0 0 -', 2, '400+d'))

    def test_timeouts_of_a_polled_condition_belong_to_whoever_signals_it_at_last(self):
        def polls(sends=''):
            return ''.join(
                f'?{t} 1 out 0; ?{t + 900} 1 kernel.wait 0x10 condition futex - - 8 0 0 -;'
                f'?{t + 4990} 1 kernel.wakeup '
                f'{"timer 0 0 -" if t < STALL - 5000 else "task 1 102 w"};'
                f'?{t + 4992} 1 in 0;' + sends.format(t + 4995, t + 4996, t + 5050)
                for t in range(100, STALL, 5000))
        instance = self.check(RUNS + polls() + '?5 2 in 1; ?6 2 begin build; ?80+d 2 end build;'
                              '?200+d 2 out 1;', without=['timeout'])
        self.assertRegex(instance['summary'], 'woken by .* in build')
        resent = self.slowest(RUNS + '?5 2 out 1;' +
                              polls('?{} 2 kernel.wakeup task 1 101 c; ?{} 2 in 1; ?{} 2 out 1;'))
        self.assertIn('until its timeout', resent['summary'])

    def test_a_rival_is_not_followed_back_before_its_own_request(self):
        script = (RUNS + blocks('1', '0x10 semaphore futex - - 8 0 0 -', 'task 1 102 rival') +
                  blocks('2', '0x20 timer nanosleep - - 0 0 0 -', 'timer 0 0 -', 3, '100+d') +
                  '?110+d 2 begin NAME; ?510+d 2 end NAME; ?520+d 2 out 1')
        self.check(script.replace('NAME', 'request'), wait='semaphore', without=['nanosleep'])
        self.assertIn('nanosleep', self.slowest(script.replace('NAME', 'release'))['summary'])

    def test_a_long_line_of_rivals_is_folded_in_the_sentence(self):
        script = RUNS + blocks('6', '0x20 disk fsync - - 0 0 0 -', 'disk 0 0 -', 2, '100+d')
        for thread in range(1, 6):
            script += blocks(str(thread), '0x10 futex futex - - 8 0 0 -',
                             f'task 1 {101 + thread} rival', 10, f'{700 - 100 * thread}+d')
            script += f'?5 {thread} begin take; ?{710 - 100 * thread}+d {thread} end take;'
        self.assertRegex(self.slowest(script)['summary'],
                         r'woken by [^,]*102, which was [^,]*, in take, woken by [^,]*103 and, '
                         r'through 3 more waits like it, by [^,]*106, which was .* in fsync')

    def test_a_wait_that_a_sleeper_ends_says_who_usually_ends_it(self):
        usual = '100 1 out 0; 150 1 kernel.wakeup task 2 201 worker; 152 1 in 0;'
        lines = rounds(RUNS + '3 2.1 in 2; 4 2.1 name pool; 5 2.1 mark ready; 200 2.1 out 2;' +
                       blocks('1', '0x10 condition futex - - 8 0 0 -', 'task 1 102 ticker') +
                       blocks('2', '0x20 timer nanosleep - - 0 0 0 -', 'timer 0 0 -', 3, '400+d'))
        lines += [line for line in rounds(usual) if int(line.split()[0]) // ROUND != SLOW]
        self.compose(sorted(lines, key=lambda line: int(line.split()[0])))
        self.assertRegex(self.explain('request')[0]['notes'][0], 'typical one was woken by .*201')

    def test_a_wait_that_a_traced_thread_ends_is_not_for_the_disk(self):
        def written(waker):
            return (RUNS + blocks('1', '0x10 disk write - /log 0 0 0 -', waker) +
                    '?5 2 in 1; ?6 2 begin dump; ?499+d 2 end dump; ?600+d 2 out 1;')
        instance = self.check(written('task 1 102 dumper'), wait='other', without=['disk'])
        self.assertRegex(instance['summary'], 'woken by .* in dump')
        self.check(written('task 77 77 jbd2'), wait='disk', without=['dump', 'jbd2'])


class SampleTest(ShapeTest):
    @staticmethod
    def samples(*codes):
        return ''.join(f'?{100 + 1000 * n} 1 kernel.sample {codes[n % len(codes)]};'
                       for n in range(STALL // 1000))

    def test_samples_name_the_function_and_are_counted(self):
        hot, cold = '0x10 1000000 user - -', '0x20 1000000 user - -'
        instance = self.check(RUNS + self.samples(hot, hot, hot, hot, cold), kind='running',
                              samples=50)
        self.assertRegex(instance['summary'], r'running in \S*10 \(estimated from 50 samples\)')

    def test_samples_that_read_alike_share_a_line(self):
        self.slowest(RUNS + ''.join(f'?{t} 1 kernel.sample 0x10,{t:#x} 1000000 user - -;'
                                    for t in range(900, STALL, 1000)))
        self.assertRegex(self.output('explain', '--name', 'request'),
                         r'(?m)^ .* in \S*10 \(estimated from 50 samples\)$')

    def test_work_that_many_tasks_stretch_comes_before_the_waits_for_a_cpu(self):
        turns = ''.join(f'?{t} 1 kernel.sample 0x10 1000000 user - -; ?{t + 1} 1 preempted 0;'
                        f'?{t + 3999} 1 kernel.cpu_holder 4000000 4000000 7 700 task{t};'
                        f'?{t + 4000} 1 in 0;' for t in range(900, STALL, 5000))
        first, second = self.slowest(RUNS + turns)['causes']
        self.assertRegex(first['function'], '10$')
        self.assert_has(second, kind='preempted', by=None)

    def test_a_thread_that_yields_its_cpu_is_not_preempted(self):
        turns = ''.join(f'?{t} 1 kernel.sample 0x10 1000000 syscall sched_yield -;'
                        f'?{t + 1} 1 preempted 0; ?{t + 4500} 1 in 0;'
                        f'?{t + 4499} 1 kernel.cpu_holder 4499000 4499000 7 700 cruncher;'
                        for t in range(400, STALL, 5000))
        summary = self.slowest(RUNS + turns)['summary']
        self.assertRegex(summary, r': [\d.]+ ms blocked in sched_yield from \S*10')
        self.assertNotIn('cruncher', summary)

    def test_brief_waits_between_samples_in_fsync_are_estimated_to_be_there(self):
        syncs = ''.join(f'?{t} 1 kernel.sample 0x10 100000 syscall fsync -; ?{t + 90} 1 out 0;'
                        f'?{t + 990} 1 in 0;' for t in range(100, STALL + 100, 1000))
        summary = self.slowest(RUNS + syncs)['summary']
        self.assertRegex(summary, r': [\d.]+ ms blocked in fsync from \S*10 \(estimated from')

    def test_a_holder_that_runs_and_waits_by_turns_is_in_one_function(self):
        turns = ''.join(f'?{t} 2 in 1; ?{t + 1} 2 kernel.sample 0x20 400000 syscall fsync -;'
                        f'?{t + 400} 2 out 1; ?{t + 800} 2 kernel.wakeup disk 0 0 -;'
                        for t in range(5, STALL, 1000))
        instance = self.check(RUNS + blocks('1', '0x10 mutex futex - - 8 1 102 janitor') + turns)
        self.assertRegex(instance['summary'], r'held by .*, which was blocked in fsync from \S*20')

    def test_interrupts_do_not_hide_the_function(self):
        self.check(RUNS + self.samples('0x10 1000000 syscall fsync -',
                                       '0x20 1000000 interrupt - -'),
                   callee='fsync', without=['0x20'])

    def test_time_in_the_kernel_has_its_system_call(self):
        self.check(RUNS + self.samples('0x10 1000000 syscall getrandom -'), callee='getrandom')

    def test_a_few_samples_do_not_speak_for_the_time_that_has_none(self):
        instance = self.check(RUNS + '3 9.0 kernel.tier perf 1000 0;' +
                              ''.join(f'?{t} 1 kernel.sample 0x10 1000000 user - -;'
                                      for t in (100, 9000, 20_000, 30_000)), function=None)
        self.assertIn('cannot tell what ran, probably in the kernel', instance['summary'])

    def test_many_page_faults_account_for_the_time_without_samples(self):
        faults = ''.join(f'?{t} 1 kernel.fault 0x10 1000 0;' for t in range(100, STALL, 2000))
        instance = self.check(RUNS + faults, faults=25_000)
        self.assertRegex(instance['summary'], r'in page faults in \S*10 \(estimated from 25,000')


class DemoTest(ShapeTest):
    causes = True

    def test_the_demo_is_slow_in_a_function_that_has_no_span(self):
        self.record(BUILD / 'examples' / 'demo')
        instances = self.explain('request', '--worst', 50)
        spans = {span['name'] for span in self.spans('--min-duration', '5ms')}
        self.assertEqual({name for name in spans if 'rebuild' in name}, set())
        if 'kernel.sample' not in self.output('dump', '--kernel', '--name', 'kernel.sample'):
            self.skipTest('this user may not take CPU samples')
        # On a busy machine a wait for a CPU may come first, so this looks at the whole tree.
        self.assertIn('rebuild_index', {function for instance in instances
                                        for node in nodes_of(instance['tree'])
                                        for function in node.get('stack', ())})


class RealStackTest(ShapeTest):
    causes = True

    def setUp(self):
        super().setUp()
        if not may_watch_itself():
            self.skipTest('this kernel refuses perf to this user')

    def test_the_tail_tells_apart_the_callers_of_one_function_that_waits(self):
        self.record(compiled('gcc', 'wrapped.c', 'libbus'))
        said = self.output('explain', '--name', 'request', '--tail', '2%')
        self.assertIn('retry_upload', said)
        self.assertIn('throttle_client', said)

    def test_names_of_cpp_functions_are_brief_and_tell_where(self):
        binary = compiled('g++', 'exporter.cc', 'libbus')

        def all_named():
            """A writerd that gets no CPU misses stacks."""
            for segment in self.segments():
                segment.unlink()
            self.record(binary)
            return all(words in self.explain(name)[0]['summary'] for name, words in (
                ('inlined', 'in mix under export_report'), ('template', 'from Cache<...>::refill'),
                ('lambda', 'from operator()')))
        self.assertTrue(any(all_named() for _ in range(3)))

    def test_a_wait_inside_a_library_names_the_function_that_was_called(self):
        binary = compiled('g++', 'reading.cc', 'libbus')

        def is_named():
            """A writerd that gets no CPU misses stacks."""
            for segment in self.segments():
                segment.unlink()
            self.record('sh', '-c', 'sleep 0.5 | "$0"', binary)
            return re.search('in read through std::.*::peek from has_reply',
                             self.explain('request')[0]['summary'])
        self.assertTrue(any(is_named() for _ in range(3)))

    def test_only_the_binary_in_the_answer_is_said_to_lack_names(self):
        stripped = self.tmp / 'stripped'
        self.execute('strip', '-o', stripped, program('script'))
        self.record('sh', '-c', 'sleep 0.3 & exec "$0" app', stripped,
                    input='sleep 100\nbegin nap\nsleep 300\nend nap\n')
        done = self.tracebus('explain', '--name', 'nap', self.dir)
        self.assertNotIn('is stripped', done.stderr)
        self.assertEqual(re.findall(r'(\S+) has no name', done.stdout), [str(stripped)])
