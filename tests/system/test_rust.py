"""The Rust crate, with real tokio, and the example that passes through three languages."""
import shutil

from bindings import BindingTest, cargo, python, rust_example, with_sanitizers
from compiled import flags_of
from harness import SOURCE


def scenes():
    return *with_sanitizers(), rust_example('scenes')


class Macros(BindingTest):
    def test_events_and_their_fields(self):
        self.assertEqual(self.record(*scenes(), 'macros').stdout, 'true\n')
        self.assertEqual(self.story(), [
            ('begin', 'outer', {'rows': -3, 'table': 'üsers', 'ratio': 0.5, 'hit': True}),
            ('begin', 'inner', {'key': '01ff', 'text': 'üsers!', 'empty': ''}),
            ('end', 'inner', {}),
            *(('mark', 'generic', {'value': value}) for value in (2**64 - 1, 'text', None, 7)),
            ('counter', 'depth', {'queue': 'a'}),
            ('flow_begin', 'job', {}), ('flow_step', 'job', {}), ('flow_end', 'job', {'ok': True}),
            ('begin', 'panics', {}), ('end', 'panics', {}),
            ('mark', 'done', {}), ('end', 'outer', {})])
        self.assertEqual(self.events('--name', 'depth')[0]['value'], 6)
        self.assertEqual(len({event['id'] for event in self.events('--name', 'job')}), 1)

    def test_without_a_bus_the_program_runs_on(self):
        for scene, output in ('macros', 'false\n'), ('threads', ''):
            done = self.execute(*scenes(), scene, env={'TRACEBUS_RING_SIZE': 'much'})
            self.assertEqual((done.stdout, done.stderr), (output, ''))

    def test_the_example_compiles_and_a_span_cannot_be_sent(self):
        self.assertIn('2 passed', cargo('test', '--doc'))


class Layer(BindingTest):
    def test_a_span_on_several_threads_is_one_span(self):
        self.record(*scenes(), 'threads')
        spans = self.spans('*,-tracing.*')
        self.assertEqual([span['name'] for span in spans],
                         ['moves', 'shared', 'part', 'part', 'never entered'])
        fields = spans[0]['fields']
        self.assertEqual((fields['user'], fields['status']), ('ann', 200))
        self.assertGreaterEqual(fields['busy_ns'], 40e6)
        self.assertGreaterEqual(fields['idle_ns'], 100e6)
        self.assertGreaterEqual(spans[0]['dur'], 139e6)
        self.assertEqual(self.story('--name', 'disk'),
                         [('mark', 'disk', {'message': 'nearly full', 'free': 3, 'level': 'WARN'})])

    def test_the_slow_await_of_a_tokio_task_is_named(self):
        for scene in 'awaits', 'joins':
            with self.subTest(scene):
                shutil.rmtree(self.dir, ignore_errors=True)
                self.record(*scenes(), scene)
                self.assertEqual(sorted(span['fields']['n'] for span in self.spans('request')),
                                 list(range(60)))
                answer = self.explain('--id', f'{0xabc00 + 20:032x}')
                self.assertEqual(answer['fields']['n'], 20)
                self.assertIn('db.query', answer['summary'])
                self.assertNotRegex(answer['summary'], 'render|cache')


class ThreeLanguages(BindingTest):
    def test_a_stall_in_each_is_named(self):
        self.require('g++')
        example = SOURCE / 'examples' / 'languages'
        self.execute('g++', '-Wall', '-Werror', '-o', self.tmp / 'pricing', example / 'pricing.cpp',
                     *flags_of('libbus'))
        stalls = {'python': 'shop.authorize', 'c++': 'pricing.discount', 'rust': 'store.read'}
        for language in stalls:
            with self.subTest(language):
                shutil.rmtree(self.dir, ignore_errors=True)
                self.record(*python(), example / 'shop.py', self.tmp / 'pricing',
                            rust_example('store'), language)
                sentence = self.explain('--where', 'item=12')['summary']
                self.assertEqual([name for name in stalls.values() if name in sentence],
                                 [stalls[language]], sentence)
