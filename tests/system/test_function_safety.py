"""A program that is built for function tracing runs as it does untraced."""
import collections
import re

from compiled import call_tree, compiled
from harness import BUILD, BusTest, sanitizers

SHARED, STATIC = 'libbus-functions', 'static libbus-functions'


class ReplacedLibc(BusTest):
    def calls(self, package, compiler='gcc', **env):
        self.record(compiled(compiler, 'own_libc.c', package, '-O0', '-fno-builtin'), env=env)
        return collections.Counter(event['name'] for event in self.events()
                                   if event['kind'] in ('begin', 'span'))

    def check_only_the_program_s_calls(self, *build):
        calls = self.calls(*build)
        self.assertEqual([calls[name] for name in ('main', 'work', 'strlen', 'strnlen')],
                         [1, 2, 2, 2], calls)
        self.assertEqual(self.verify()['lost'], 0)

    def test_with_the_shared_adapter(self):
        self.check_only_the_program_s_calls(SHARED)

    def test_with_the_static_adapter(self):
        self.check_only_the_program_s_calls(STATIC)

    def test_with_xray(self):
        self.assertEqual(self.calls('libbus-xray', 'clang')['work'], 2)

    def test_with_a_minimum_duration_and_the_kernel_s_clock(self):
        calls = self.calls(SHARED, TRACEBUS_MIN_DURATION='1ms', TRACEBUS_CLOCK='monotonic')
        self.assertEqual((calls['main'], calls['work']), (1, 2))


class WrappedLibc(BusTest):
    """Every function of libc that the libraries call is wrapped in a traced one."""

    def build(self, *flags):
        self.require('nm')
        symbols = self.execute('nm', '-Du', BUILD / 'libbus' / 'libbus.so', BUILD / 'libbus' /
                               'adapters' / 'functions' / 'libbus-functions.so').stdout
        names = set(re.findall(r' U (?!tbus_)([a-z]\w+)', symbols)) | {'pthread_getcpuclockid'}
        names -= {'stderr', 'program_invocation_short_name'}  # which are no functions
        self.assertGreater(len(names), 50)
        return compiled('gcc', 'wrapping.c', STATIC, *flags,
                        '-DWRAPPED=' + ' '.join(f'WRAP({name})' for name in sorted(names)),
                        *(f'-Wl,--wrap={name}' for name in sorted(names)))

    def check(self, *command, **env):
        self.record(*command, env=env)
        kinds = [event['kind'] for event in self.events('--name', 'work,here')
                 if event['kind'] not in ('end', 'lost')]
        self.assertEqual((len(kinds), kinds.count('stack')), (4, 2), kinds)

    def test_in_a_program(self):
        self.check(self.build())
        self.assertEqual(self.verify()['lost'], 0)

    def test_with_a_minimum_duration_and_the_kernel_s_clock(self):
        self.check(self.build(), TRACEBUS_MIN_DURATION='1ms', TRACEBUS_CLOCK='monotonic')

    def test_in_a_plugin(self):
        self.check(compiled('gcc', 'calls.c', None), 'plugins', 1, self.build('-shared', '-fPIC'))


class Early(BusTest):
    def check(self, *flags):
        self.record(compiled('gcc', 'early.c', SHARED, *flags))
        self.assertEqual(call_tree(self.events()), 'main{portable}')

    def test_in_a_dynamic_program(self):
        self.check()

    def test_in_a_static_program(self):
        self.check('-static')

    def test_in_a_static_program_that_relocates_itself(self):
        self.check('-static-pie')


class Valgrind(BusTest):
    def test_frames_with_unset_locals_and_jumps_raise_no_error(self):
        self.require('valgrind')
        if sanitizers():
            self.skipTest('valgrind cannot run a build with sanitizers')
        self.record('valgrind', '-q', '--vgdb=no', '--error-exitcode=9',
                    '--read-inline-info=no', compiled('gcc', 'calls.c', SHARED), 'jumping')
        self.assertEqual(call_tree(self.events()),
                         'main{jumping{skipped{jump!}! skipped{jump!}! roomy}}')


class Plugins(BusTest):
    def check_reloading(self, package):
        plugins = [compiled('gcc', 'plugin.c', package, '-shared', '-fPIC', f'-DNAME={name}')
                   for name in ('first', 'other')]
        growth = self.record(compiled('gcc', 'reloading.c', None), *plugins).stdout
        self.assertEqual(call_tree(self.events()), ' '.join(['entry{first} entry{other}'] * 5))
        self.assertLess(int(growth), 512, 'pages, which is one stack of calls')

    def test_with_the_shared_adapter(self):
        self.check_reloading(SHARED)

    def test_with_the_static_adapter(self):
        self.check_reloading(STATIC)
