"""The macros in a demanding program, under both compilers and both languages."""
from compiled import CODE
from harness import BUILD, BusTest, sanitizers
from test_api import STRICT

TEXT = 'x' * 40
IN_BOTH = [
    ('in_header', {'unit': 1}), ('in_header', {'unit': 2}),
    ('case', {}), ('else', {}), ('out', {}), ('default', {}), ('default', {}), ('out', {}),
    ('bool', 1), ('char', 97), ('enum', 3), ('atomic', -4), ('volatile', 0.5), ('bits', 5),
    ('once', 1), ('comma', {'calls': 2}), ('function', {'null': '0x0'}),
    ('temporary', {'text': 'label'}),
]
IN_CXX = [
    ('c_str', {'text': TEXT, 'null': '0x0'}), ('enum class', 9),
    ('scaled', {'by': 2}), ('scaled.value', 0.25), ('scaled', {}), ('template', 0.5),
    ('scaled', {'by': 3}), ('scaled.value', -1), ('scaled', {}),
    ('throwing', {'code': 7, 'text': TEXT}), ('throwing', {}), ('caught', {'what': 'failed'}),
]
SOURCES = CODE / 'macros.c', CODE / 'macros_other.c'


class Macros(BusTest):
    def check(self, compiler, *flags):
        self.require(compiler)
        if sanitizers() and 'clang' in compiler:
            self.skipTest("the library needs gcc's sanitizers")
        binary = self.tmp / 'macros'
        self.execute(compiler, *STRICT, *flags, *SOURCES, '-xnone', BUILD / 'libbus/libbus.a',
                     *sanitizers(), '-o', binary)
        self.record(binary)
        events = self.events()
        function, = [e['fields'] for e in events if e['name'] == 'function']
        self.assertEqual(function.pop('named'), function.pop('pointer'))
        self.assertEqual([(e['name'], e.get('value', e['fields'])) for e in events],
                         IN_BOTH + (IN_CXX if '-xc++' in flags else []))

    def test_gcc(self):
        self.check('gcc', '-std=c2x', '-flto', '-Wvla')

    def test_clang(self):
        self.check('clang', '-std=c2x', '-O0')

    def test_gxx(self):
        self.check('g++', '-xc++', '-std=c++20', '-O0')

    def test_clangxx(self):
        self.check('clang++', '-xc++', '-std=c++20')

    def test_compiled_out(self):
        for compiler in 'gcc', 'g++':
            self.execute(compiler, *STRICT, '-DTBUS_DISABLE', '-fsyntax-only', *SOURCES)

    def test_a_jump_past_a_scope_does_not_compile(self):
        source = ('#include <tracebus/bus.h>\n'
                  'void f(int x) { if (x) goto out; TBUS_SCOPE("s"); out:; }')
        done = self.execute('gcc', *STRICT, '-fsyntax-only', '-xc', '-', input=source, status=1)
        self.assertIn('jump into scope', done.stderr)
