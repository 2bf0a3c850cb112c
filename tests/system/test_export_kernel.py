"""The kernel's evidence in dump, in Perfetto's trace processor and in flame graphs."""
from composed import US, ComposedTest
from harness import program
from test_export import TOOLS, ExportTest

# A request computes, waits for a mutex that thread 2 holds, and then for a CPU.
STALL = '''
    0 1 in 0; 0 2 in 1; 5 1 kernel.sample 0xa 1000 user
    10 1 begin request; 12 1 kernel.sample 0xb 1000 user; 14 1 kernel.sample 0xb 1000 syscall read
    20 1 out 0; 25 1 kernel.wait 0xc mutex futex - - 0x40 1 102 janitor
    30 2 kernel.sample 0xd 1000 user; 60 1 kernel.wakeup task 1 102 janitor; 61 2 out 1
    89 1 kernel.cpu_holder 30000 25000 9 9 hog; 90 1 in 0; 100 1 end request
    110 1 out 0; 120 1 in 0; 130 1 mark done'''


class Evidence(ComposedTest, ExportTest):
    def setUp(self):
        super().setUp()
        self.compose(STALL)

    def sql(self, query):
        self.require_perfetto()
        text = self.execute(TOOLS / 'perfetto-sql', self.export('out.pftrace'), query).stdout
        return [line.split('\t') for line in text.splitlines()]

    def folded(self, *arguments):
        return self.output('export', '--format', 'folded', '-o', '-', *arguments).splitlines()

    def test_dump_and_stats_use_it_only_on_request(self):
        self.assertEqual([event['name'] for event in self.events()], ['request', 'request', 'done'])
        wait, = self.events('--kernel', '--name', 'kernel.wait')
        self.assertEqual((wait['fields']['holder'], wait['frames'][0]['function']),
                         ('janitor', '0xc'))
        self.assertNotIn('off_cpu', self.output('stats'))
        self.assertRegex(self.output('stats', '--kernel'),
                         r'request +1 +90.0us +90.0us +20.0us +70.0us')

    def test_perfetto_has_the_samples_with_their_stacks(self):
        rows = self.sql('''
            select ts, tid, leaf.name, ifnull(caller.name, '-') from perf_sample
            join thread using (utid) join stack_profile_callsite site on site.id = callsite_id
            join stack_profile_frame leaf on leaf.id = site.frame_id
            left join stack_profile_callsite above on above.id = site.parent_id
            left join stack_profile_frame caller on caller.id = above.frame_id order by ts''')
        self.assertEqual(rows, [
            ['5000', '101', '0xa', '-'], ['12000', '101', '0xb', '-'],
            ['14000', '101', '[syscall: read]', '0xb'], ['30000', '102', '0xd', '-']])

    def test_perfetto_has_the_reason_for_each_wait_and_an_arrow_from_the_waker(self):
        self.require_perfetto()
        picture = self.load(self.export('out.pftrace'))
        lock, cpu = picture.one('blocked: mutex'), picture.one('waiting for a CPU')
        self.assertEqual((lock.ts, lock.dur, cpu.ts, cpu.dur), (20 * US, 40 * US, 60 * US, 30 * US))
        self.assertEqual([lock.args[key]
                          for key in ('syscall', 'holder', 'waker', 'tracebus.frames')],
                         ['futex', 'janitor', 'janitor', '0xc'])
        self.assertEqual((cpu.args['holder'], cpu.args['held']), ('hog', '25000'))
        self.assertEqual([[picture.slices[end].name for end in ends]
                          for ends in picture.rows['flows']],
                         [['kernel.wakes', 'kernel.wakeup']])

    def test_perfettos_thread_states_tell_blocked_from_woken(self):
        rows = self.sql('''
            select ts, state, ifnull(waker.tid, '-') from thread_state join thread using (utid)
            left join thread waker on waker.utid = waker_utid
            where thread.tid = 101 and ts between 1 and 100000 order by ts''')
        self.assertEqual(rows, [
            ['20000', 'S', '-'], ['60000', 'R', '102'], ['90000', 'Running', '-']])

    def test_flame_graphs_of_whole_processes(self):
        self.assertEqual(self.folded('--on-cpu'), [
            'fabric;0xa 1000', 'fabric;0xb 1000', 'fabric;0xb;[syscall: read] 1000',
            'fabric;0xd 1000'])
        self.assertEqual(self.folded('--off-cpu', '--tid', 101), [
            'fabric;0xc;[blocked: mutex] 40000', 'fabric;[blocked] 10000',
            'fabric;[waiting for a CPU] 30000'])

    def test_a_flame_graph_of_the_spans_of_one_name(self):
        self.assertEqual(self.folded('--on-cpu', '--off-cpu', '--name', 'request'), [
            'fabric;request;0xb 1000', 'fabric;request;0xb;[syscall: read] 1000',
            'fabric;request;0xc;[blocked: mutex] 40000',
            'fabric;request;[waiting for a CPU] 30000'])

    def test_a_process_with_no_event_of_its_own(self):
        self.compose('10 1 in 0; 15 1 kernel.sample 0xa 1000 user; 20 1 out 0;'
                     '25 1 kernel.wait 0xc disk fsync; 90 1 in 0; 95 1 out 0; 99 2 in 0')
        self.assertEqual(self.folded('--on-cpu', '--off-cpu'), [
            'fabric;0xa 1000', 'fabric;0xc;[blocked: disk] 70000', 'fabric;[blocked] 4000'])
        self.assertEqual(self.folded('--off-cpu', '--from', '+40us', '--to', '+50us'),
                         ['fabric;0xc;[blocked: disk] 10000'])
        self.assertEqual(self.sql('select count(*) from perf_sample'), [['1']])

    def test_without_evidence_it_says_what_to_record(self):
        self.compose('10 1 begin a; 20 1 end a')
        for option in '--on-cpu', '--off-cpu':
            self.assertIn('record with --causes',
                          self.tracebus('export', '-o', self.tmp / 'a.folded', option,
                                        self.dir).stderr)


class RealWait(ExportTest):
    causes = True

    def test_a_program_that_a_shell_starts_keeps_its_pid(self):
        self.require_perfetto()
        self.record('sh', '-c', 'sleep 0.05; exec "$0" app', program('script'), input='mark here\n')
        here, = self.events('--name', 'here')
        picture = self.load(self.export('out.pftrace'))
        self.assertEqual(picture.one('here').process, 'app')
        self.assertIn(['app', str(here['pid'])], picture.rows['processes'])

    def test_a_sleep_is_off_the_cpu_in_its_span(self):
        self.record(program('script'), 'app', input='sleep 100\nbegin nap\nsleep 300\nend nap\n')
        folded = self.export('off.folded', '--off-cpu', '--name', 'nap').read_text()
        self.assertRegex(folded, r'(?m)^app;nap;.*sleep.*;\[blocked: timer\] \d{8,}$')
        self.require_perfetto()
        self.assertTrue(self.load(self.export('out.pftrace')).all('blocked: timer'))
