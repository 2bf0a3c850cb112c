"""The Python package under asyncio."""
from bindings import BindingTest

SERVER = '''
import asyncio
@tracebus.span('db.query')
async def query(slow):
    await asyncio.sleep(0.5 if slow else 0.002)
@tracebus.span('cache.get')
async def cache():
    await asyncio.sleep(0.001)
@tracebus.span('audit')
async def audit(slow):
    await asyncio.sleep(0.495 if slow else 0)
async def request(n):
    with tracebus.span('request', n=n, traceparent=f'00-{0xabc00 + n:032x}-00f067aa0ba902b7-01'):
        slow = n == 5
        %s
        with tracebus.span('render'):
            time.sleep(0.002)
async def main():
    requests = []
    for n in range(40):
        requests.append(asyncio.create_task(request(n)))
        await asyncio.sleep(0.005)
    await asyncio.gather(*requests)
asyncio.run(main())
'''


class Tasks(BindingTest):
    def assert_query_is_blamed(self, body):
        self.record_python(SERVER % body)
        answer = self.explain()
        self.assertEqual(answer['fields']['n'], 5)
        self.assertIn('db.query', answer['summary'])
        self.assertNotRegex(answer['summary'], 'render|cache|audit')

    def test_a_slow_await_is_named_and_other_tasks_are_not(self):
        self.assert_query_is_blamed('await query(slow)')
        self.assertEqual(self.explain('--id', f'{0xabc07:032x}')['fields']['n'], 7)

    def test_the_slow_one_of_gathered_children_is_named(self):
        self.assert_query_is_blamed(
            'await asyncio.gather(asyncio.wait_for(query(slow), 9), cache())')

    def test_a_child_that_nobody_awaits_is_not_named(self):
        self.assert_query_is_blamed('job = asyncio.create_task(audit(slow)); await query(slow)')

    def by_task(self):
        """Each event with the task that it came from."""
        running, found = 0, []
        for event in self.events('--name', '*,-python.gc'):
            if event['kind'] == 'task':
                running = event['id']
            else:
                found.append((running, event))
        self.assertEqual(running, 0)
        return found

    def test_the_flow_of_a_child_ends_in_the_parent_only_if_it_resumed_that(self):
        self.record_python('''
            import asyncio
            async def pause(turns):
                for _ in range(turns):
                    await asyncio.sleep(0)
            async def awaited(): await pause(1)
            async def first(): await pause(1)
            async def last(): await pause(9)
            async def timed(): await pause(1)
            async def forgotten(): await pause(1)
            async def cancelled(): await asyncio.sleep(99)
            async def outside(): await pause(1)
            async def main():
                with tracebus.span('request'):
                    await asyncio.create_task(awaited())
                    await asyncio.gather(last(), first())
                    await asyncio.wait([asyncio.create_task(timed())], timeout=99)
                    jobs = asyncio.create_task(forgotten()), asyncio.create_task(cancelled())
                    await pause(9)
                await asyncio.create_task(outside())
            asyncio.run(main())
        ''')
        events = self.by_task()
        parent = events[0][0]
        names = {task: event['name'].removeprefix('asyncio.task.') for task, event in events
                 if event['kind'] == 'begin'}
        flows = {event['id']: names[task] for task, event in events if event['kind'] == 'flow_step'}
        self.assertEqual({flows[event['id']]: task == parent
                          for task, event in events if event['kind'] == 'flow_end'},
                         {'awaited': True, 'first': False, 'last': True, 'timed': True,
                          'forgotten': False, 'cancelled': False})

    def test_a_task_that_never_emits_is_seen_to_hold_the_loop(self):
        self.record_python('''
            import asyncio
            async def silent():
                time.sleep(0.2)
            async def main():
                job = asyncio.create_task(silent())
                with tracebus.span('request'):
                    await job
            asyncio.run(main())
        ''')
        switches = [event for event in self.events() if event['kind'] == 'task']
        self.assertEqual([bool(event['id']) for event in switches], [True, False, True, False])
        self.assertGreaterEqual(switches[2]['ts'] - switches[1]['ts'], 199e6)
        self.assertGreaterEqual(self.spans('asyncio.callback.silent')[0]['dur'], 199e6)

    def test_a_child_that_a_task_forks_has_whole_spans(self):
        self.record_python('''
            import asyncio, os
            async def main():
                with tracebus.span('parent'):
                    if os.fork() == 0:
                        with tracebus.span('child'):
                            pass
                        os._exit(0)
                    os.wait()
                    await asyncio.sleep(0)
            asyncio.run(main())
        ''')
        parent, child = self.spans('parent,child')
        self.assertNotEqual(parent['pid'], child['pid'])
        self.assertLess(child['dur'], parent['dur'])
