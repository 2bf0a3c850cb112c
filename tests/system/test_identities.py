"""Whose an event is: its process, its thread, and the begin of its scope."""
from compiled import compiled
from harness import SOURCE, BusTest, parse_json, program, wait_for

IDENTITIES = program('identities')


class Processes(BusTest):
    def ids_event(self, mode):
        self.record(IDENTITIES, mode)
        event, = self.events('--name', 'ids')
        self.assertEqual({'pid': event['pid'], 'tid': event['tid']}, event['fields'])
        return event

    def test_a_child_that_was_forked_in_a_scope_takes_the_name_of_its_first_open(self):
        event = self.ids_event('named-child')
        self.assertEqual((event['process_name'], event['thread_name']), ('mailer', 'mailer'))

    def test_vfork_before_a_forked_child_has_emitted(self):
        self.ids_event('vfork-in-child')

    def test_vfork_before_a_thread_has_emitted(self):
        self.ids_event('vfork-in-thread')

    def test_a_fork_that_libc_knows_nothing_of(self):
        self.ids_event('raw-fork')


class Threads(BusTest):
    def names(self):
        return [e['thread_name'] for e in self.events('--name', 'named', status=None)]

    def test_a_short_thread_that_names_itself_after_its_first_event(self):
        self.execute(IDENTITIES, 'late-name', 'decoder')
        self.drain_once()
        self.assertEqual(self.names(), ['decoder'])

    def test_a_thread_that_names_itself_and_runs_on(self):
        self.start_writerd()
        producer = self.spawn(IDENTITIES, 'late-name', 'stays')

        def shows_its_name():
            print(file=producer.stdin, flush=True)
            return 'stays' in self.names()
        wait_for(shows_its_name, 'the name of the thread')


class Scopes(BusTest):
    def test_coroutines_that_interleave_and_move_keep_their_own_ends(self):
        self.record(compiled('g++', SOURCE / 'tests/programs/embedded/coroutines.cc', 'libbus',
                             '-std=c++20'))
        marks = {(e['name'], e['fields']['number']): e['ts']
                 for e in self.events('--name', 'before,after')}
        rows = self.tracebus('spans', '--format', 'jsonl', '--name', 'job', self.dir).stdout
        ends = {span['fields']['number']: span['start'] + span['dur']
                for span in map(parse_json, rows.splitlines())}
        self.assertCountEqual(ends, [1, 2, 3, 4])
        for number, end in ends.items():
            self.assertLessEqual(marks['before', number], end + 1)
            self.assertLessEqual(end, marks['after', number] + 1)

    def snapshots(self, rule):
        self.dir = self.tmp / rule
        self.record(IDENTITIES, 'slow', flags=['--flight', '--trigger-slow', rule])
        if not self.segments():
            return []
        return [e['fields']['reason'].partition(' in ')[0]
                for e in self.events('--name', 'tracebus.snapshot') if e['kind'] == 'mark']

    def test_slow_rules_pair_async_spans_and_flows_by_their_ids(self):
        for name in 'async', 'flow':
            self.assertIn(f'slow span {name}', self.snapshots(f'{name}>250ms'))
        self.assertEqual([reason for reason in self.snapshots('*>1h') if 'slow' in reason], [])
