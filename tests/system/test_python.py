"""The Python package: values, spans, decorators, threads and processes."""
from bindings import BindingTest, python
from harness import SOURCE, recipe


class Events(BindingTest):
    def test_every_sort_of_value_is_stored(self):
        self.record_python('''
            import enum, pathlib
            class Broken:
                def __str__(self): raise ValueError
            class Index:
                def __index__(self): return 5
            for value in (-1, 2**64 - 1, 2**64, -2**70, 0.5, True, 'é', '\\udcff', b'\\1\\xff',
                          None, enum.IntEnum('E', 'A').A, pathlib.Path('/a'), Broken(), Index(),
                          -2):
                tracebus.mark('m', name=value)
        ''')
        self.assertEqual([fields['name'] for _, _, fields in self.story()],
                         [-1, 2**64 - 1, str(2**64), str(-2**70), 0.5, True, 'é', '\\udcff', '01ff',
                          None, 1, '/a', '<Broken>', 5, -2])

    def test_counters_flows_and_triggers(self):
        done = self.record_python('''
            flow = tracebus.flow_id()
            print(flow)
            tracebus.counter('level', -3, queue='a')
            tracebus.counter('level', 2.5, queue='a')
            for emit in tracebus.flow_begin, tracebus.flow_step, tracebus.flow_end:
                emit('job', flow, id=1)
            tracebus.trigger('now')
        ''')
        events = self.events('--name', 'level,job,now')
        flow = int(done.stdout)
        self.assertEqual([(e['kind'], e.get('value', e.get('id'))) for e in events],
                         [('counter', -3), ('counter', 2.5), ('flow_begin', flow),
                          ('flow_step', flow), ('flow_end', flow), ('mark', None)])
        self.assertEqual({event['process_name'] for event in events}, {'app.py'})

    def test_names_made_at_run_time_keep_their_own_fields(self):
        self.record_python('''
            for n in range(3000):
                tracebus.mark(f'm{n % 1500}', **{f'f{n % 7}': n})
        ''')
        self.assertEqual(self.story(),
                         [('mark', f'm{n % 1500}', {f'f{n % 7}': n}) for n in range(3000)])

    def test_a_wrong_call_says_what_is_expected(self):
        done = self.record_python('''
            for call in ('span()', 'span(3)', 'mark("m", 3)', 'counter("c")', 'counter("c", "x")',
                         'flow_end("f", "x")', 'mark("m", **{f"f{n}": n for n in range(33)})',
                         'span("s")(3)'):
                try:
                    eval(call, vars(tracebus))
                except TypeError as error:
                    print(error)
            tracebus.mark('last')
        ''')
        for line, words in zip(done.stdout.splitlines(),
                               ['a name', 'a name', 'only keywords', 'a number', 'real number',
                                'integer', '32 fields', 'decorates a function'], strict=True):
            self.assertIn(words, line)
        self.assertEqual(self.story(), [('mark', 'last', {})])

    def test_no_reference_is_kept(self):
        self.record_python('''
            text, data = 'x' * int('50'), b'y' * int('50')
            def work():
                shared = tracebus.span('s', text=text, data=data)
                with shared, shared, shared.__copy__():
                    tracebus.mark('m', text=text, other=[text], large=2**80)
            work()
            before = sys.getrefcount(text), sys.getrefcount(data)
            blocks = sys.getallocatedblocks()
            for _ in range(2000):
                work()
            assert (sys.getrefcount(text), sys.getrefcount(data)) == before
            assert sys.getallocatedblocks() - blocks < 200
        ''')

    def test_collections_are_recorded(self):
        self.record_python('''
            import gc
            gc.disable()
            tracebus.mark('open')
            gc.collect()
            for _ in range(1000):
                cycle = []
                cycle.append(cycle)
            del cycle
            with tracebus.span('request'):
                gc.collect()
        ''')
        request, = self.spans('request')
        pause = self.spans('python.gc')[1]
        self.assertEqual(pause['fields'], {'generation': 2, 'collected': 1000})
        self.assertLess(0, pause['start'] - request['start'])
        self.assertLess(pause['start'] + pause['dur'], request['start'] + request['dur'])


class Spans(BindingTest):
    def test_an_exception_is_recorded_and_passed_on(self):
        done = self.record_python('''
            try:
                with tracebus.span('outer'), tracebus.span('inner', rows=3):
                    {}['key']
            except KeyError:
                print('caught')
        ''')
        self.assertEqual(done.stdout, 'caught\n')
        self.assertEqual([span['fields'] for span in self.spans('outer,inner')],
                         [{'error': 'KeyError'}, {'rows': 3, 'error': 'KeyError'}])

    def test_decorators_keep_the_sort_of_function_and_cover_its_whole_run(self):
        self.record_python('''
            import asyncio, inspect
            class Shop:
                @tracebus.span
                def method(self, n):
                    "Its doc."
                    return n and self.method(n - 1) + 1
            @tracebus.span('generator', size=2)
            def generator():
                tracebus.mark('got', value=(yield 1))
                return 2
            @tracebus.span('coroutine')
            async def coroutine():
                await asyncio.sleep(0)
                tracebus.mark('resumed')
                return 3
            @tracebus.span('stream')
            async def stream():
                try:
                    yield (yield 4)
                except KeyError:
                    yield 6
                finally:
                    tracebus.mark('closed')
            async def main():
                assert await coroutine() == 3
                items = stream()
                assert [await anext(items), await items.asend(5),
                        await items.athrow(KeyError())] == [4, 5, 6]
                await items.aclose()
            assert inspect.iscoroutinefunction(coroutine) and Shop.method.__doc__ == 'Its doc.'
            assert Shop().method(1) == 1
            items = generator()
            next(items)
            try:
                items.send('a')
            except StopIteration as stop:
                assert stop.value == 2
            asyncio.run(main())
        ''')
        self.assertEqual(' '.join(f'{kind}:{name}' for kind, name, _ in self.story()),
                         'begin:Shop.method begin:Shop.method end:Shop.method end:Shop.method '
                         'begin:generator mark:got end:generator '
                         'begin:coroutine mark:resumed end:coroutine '
                         'begin:stream mark:closed end:stream')

    def test_one_span_object_serves_threads_that_overlap(self):
        self.record_python('''
            import threading
            shared = tracebus.span('shared')
            def work(inside, leave):
                with shared:
                    inside.set()
                    leave.wait()
            workers = []
            for name in 'abc':
                inside, leave = threading.Event(), threading.Event()
                workers.append((threading.Thread(target=work, args=(inside, leave), name=name),
                                leave))
                workers[-1][0].start()
                inside.wait()
            for thread, leave in workers[1], workers[0], workers[2]:
                leave.set()
                thread.join()
        ''')
        by_end = sorted(self.spans('shared'), key=lambda span: span['start'] + span['dur'])
        self.assertEqual([span['thread_name'] for span in by_end], ['b', 'a', 'c'])


class SetUp(BindingTest):
    def test_child_processes_need_nothing(self):
        self.record_python('''
            import multiprocessing
            @tracebus.span('work')
            def work(method):
                tracebus.mark('in', method=method)
            if __name__ == '__main__':
                with tracebus.span('parent'):
                    for method in 'fork', 'spawn', 'forkserver':
                        child = multiprocessing.get_context(method).Process(target=work,
                                                                            args=[method])
                        child.start()
                        child.join()
        ''')
        self.assertEqual([fields['method'] for _, _, fields in self.story('--name', 'in')],
                         ['fork', 'spawn', 'forkserver'])
        self.assertEqual(len({span['pid'] for span in self.spans('parent,work')}), 4)

    def test_settings_are_given_to_open(self):
        self.record_python('''
            assert tracebus.open(name='shop', enable='db.*')
            with tracebus.span('off'), tracebus.span('db.on'):
                pass
        ''')
        self.assertEqual([(event['name'], event['process_name']) for event in self.events()],
                         [('db.on', 'shop')] * 2)

    def test_without_a_bus_the_program_runs_on(self):
        code = ('import tracebus\n'
                'with tracebus.span("s", n=1): tracebus.flow_begin("f", tracebus.flow_id())\n')
        env = {'TRACEBUS_RING_SIZE': 'nonsense'}
        self.assertEqual(self.execute(*python(), '-c', code, env=env).stderr, '')
        done = self.execute(*python(), '-c', code + 'print(tracebus.open())', env=env)
        self.assertEqual(done.stdout, 'False\n')
        self.assertIn('cannot open the trace bus: Invalid argument', done.stderr)
        self.assertEqual(self.shared_memory(), [])

    def test_a_finaliser_may_emit_as_the_interpreter_ends(self):
        self.record_python('''
            class Late:
                def __del__(self, mark=tracebus.mark):
                    mark('late')
            late = Late()
            tracebus.mark('early')
        ''')
        self.assertEqual([name for _, name, _ in self.story()], ['early', 'late'])

    def test_the_example_of_the_manual_runs_and_has_the_right_types(self):
        self.require('mypy')
        code = recipe('languages', 'def lookup')
        self.record_python(code)
        self.assertEqual([span['name'] for span in self.spans('*,-python.gc')],
                         ['request', 'db.query'])
        (self.tmp / 'user.py').write_text(f'{code}\nlookup(3)\n')
        done = self.execute('mypy', '--strict', '--cache-dir=/dev/null', 'user.py', cwd=self.tmp,
                            env={'MYPYPATH': str(SOURCE / 'bindings' / 'python')}, status=1)
        self.assertRegex(done.stdout, r'^user.py:\d+: error: Argument 1 to "lookup".*\nFound 1 ')
