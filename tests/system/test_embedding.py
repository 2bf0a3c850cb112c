"""libbus inside programs that wrap libc, load plugins, and give it texts with no NUL."""
from collections import Counter

from compiled import compiled
from faults import FaultTest
from harness import BUILD, SOURCE, BusTest, sanitizers
from test_api import STRICT

PROGRAMS = SOURCE / 'tests/programs/embedded'
STATIC = (f'-I{SOURCE}/include', '-xnone', BUILD / 'libbus/libbus.a', *sanitizers())


class WrappedLibc(BusTest):
    def build(self):
        """Wraps every function that libbus imports, but for the compiler's own."""
        if sanitizers():
            self.skipTest('the sanitizers wrap libc themselves')
        listing = self.execute('nm', '-D', '--undefined-only', '--format=sysv',
                               BUILD / 'libbus/libbus.so').stdout
        names = [line.split('@')[0] for line in listing.splitlines()
                 if 'FUNC' in line and not line.startswith('_')]
        self.assertIn('madvise', names)
        return compiled('gcc', PROGRAMS / 'wrapped.c', 'libbus', '-fno-builtin', '-rdynamic',
                        '-DWRAPPED=' + ' '.join(f'WRAP({name})' for name in names))

    def check(self, *arguments, **options):
        self.record(self.build(), *arguments, flags=['--ring-size', '4M'], **options)
        events = self.events('--name', 'own.*')
        self.assertEqual(Counter(e['name'] for e in events if e['kind'] != 'lost'),
                         {'own.span': 6000, 'own.flow': 3000, 'own.stack': 3})

    def test_no_event_is_lost_to_the_calls_of_libbus(self):
        self.check()
        self.assertEqual(self.verify()['lost'], 0)

    def test_a_wrapper_opens_the_bus(self):
        self.check('lazily')

    def test_on_the_monotonic_clock(self):
        self.check(env={'TRACEBUS_CLOCK': 'monotonic'})


class Plugins(FaultTest):
    def reload(self, compiler, package, *flags):
        """Returns the host's count of mappings after it has loaded two builds in turn."""
        builds = [compiled(compiler, PROGRAMS / 'plugin.c', package, '-O0', '-shared', '-fPIC',
                           f'-DBUILD={number}', *flags) for number in (1, 2)]
        host = compiled('gcc', PROGRAMS / 'host.c', None, *sanitizers())
        numbers, mappings, allocations = self.record(host, *builds * 5,
                                                     cwd=self.tmp).stdout.splitlines()
        self.assertEqual(numbers.split(), ['1', '2'] * 5)
        self.assertEqual(allocations, '0')
        events = self.events()
        self.assertEqual([e['value'] for e in events if 'value' in e], [1, 2] * 5)
        self.assertEqual(Counter(e['name'] for e in events), {
            'plugin.run': 20, 'plugin.level': 10, 'plugin.mark': 10, 'plugin.goodbye': 10})
        return int(mappings)

    def test_c_with_a_static_libbus_leaves_nothing_mapped(self):
        self.assertEqual(self.reload('gcc', None, *STATIC), 0)

    def test_cxx_with_a_static_libbus_leaves_nothing_mapped(self):
        self.assertEqual(self.reload('g++', None, *STATIC), 0)

    def test_cxx_with_the_shared_libbus(self):
        self.assertGreater(self.reload('g++', 'libbus'), 0)

    def test_a_new_thread_with_an_old_id_keeps_off_the_old_ring(self):
        plugin = compiled('gcc', PROGRAMS / 'plugin.c', None, '-shared', '-fPIC', *STATIC)
        host = compiled('gcc', PROGRAMS / 'reused_id.c', None, *sanitizers())
        self.execute(*self.unshare('--pid', '--fork', '--mount-proc'), host, plugin,
                     env={'ASAN_OPTIONS': 'detect_leaks=0'})
        self.drain_once()
        marks = Counter((e['kind'], e['tid']) for e in self.events('--name', 'plugin.mark'))
        self.assertEqual(marks, {('mark', 500): 2, ('mark', 2): 20})


class Texts(BusTest):
    ARRAYS = {'member': 'EURO', 'shorter': 'EU', 'trailing': 'PESO', 'row': 'abc',
              'flexible': 'flexible'}
    CLASSES = {'string': 'with\0nul', 'temporary': 'x' * 40 + 'y', 'view': 'it', 'empty': ''}

    def check(self, compiler, *flags, prefix=()):
        binary = compiled(compiler, PROGRAMS / 'texts.c', 'libbus', *STRICT, *flags)
        self.dir = self.tmp / f'{compiler}{flags}'
        self.record(*prefix, binary)
        events = self.events()
        self.assertEqual({e['name']: e['fields']['text'] for e in events if e['name'] != 'length'},
                         self.ARRAYS | (self.CLASSES if '++' in compiler else {}))
        texts = [''.join(chr(48 + i) for i in range(size)) for size in range(70)]
        self.assertEqual([e['fields'] for e in events if e['name'] == 'length'],
                         [{'text': text, 'copy': text} for text in texts])

    def test_every_compiler(self):
        for compiler, *flags in (('gcc', '-O0'), ('gcc',), ('clang',), ('g++', '-O0'),
                                 ('clang++', '-Wno-deprecated', '-std=c++17')):
            with self.subTest((compiler, flags)):
                self.check(compiler, *flags)

    def test_clean_under_valgrind(self):
        self.require('valgrind')
        if sanitizers():
            self.skipTest('the sanitizers cannot run under valgrind')
        self.check('gcc', prefix=['valgrind', '-q', '--error-exitcode=1'])
