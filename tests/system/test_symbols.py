"""Finding the right binaries, or doing without them."""
import os
import re
import shutil

from compiled import call_tree, compiled
from harness import BusTest

TREE = 'main{recursion{recurse{recurse{recurse}} leaf}}'
OFFSETS = re.sub(r'\w+', 'offset', TREE)


def plugin(name, package='libbus-functions'):
    return compiled('gcc', 'plugin.c', package, '-shared', '-fPIC', f'-DNAME={name}')


def calls(*flags):
    return compiled('gcc', 'calls.c', 'libbus-functions', *flags)


class Files(BusTest):
    def setUp(self):
        super().setUp()
        self.binary = self.tmp / 'my program'
        self.elsewhere = self.tmp / 'symbols'
        (self.elsewhere / 'deep').mkdir(parents=True)

    def run_copy(self, binary, case='recursion'):
        shutil.copy(binary, self.binary)
        self.record(self.binary, case)

    def check(self, expected, *arguments, warning=None, path=None):
        self.assertEqual(re.sub(r'my program\+0x[0-9a-f]+', 'offset',
                                call_tree(self.events(*arguments, path=path))), expected)
        said = self.tracebus('dump', *arguments, path or self.dir).stderr.splitlines()
        self.assertEqual([warning in line for line in said], [True] if warning else [], said)

    def test_a_missing_binary_gives_offsets_until_it_is_found(self):
        self.run_copy(calls())
        self.binary.rename(self.elsewhere / 'deep' / 'renamed')
        self.check(OFFSETS, warning='my program is not there')
        self.assertEqual(self.tracebus('verify', self.dir).stderr, '')
        self.check(TREE, '--symbols', self.elsewhere)
        self.tracebus('dump', '--symbols', self.tmp / 'absent', self.dir, status=2)

    def test_a_rebuilt_binary_gives_no_wrong_name(self):
        self.run_copy(calls())
        shutil.copy(plugin('first'), self.binary)
        self.check(OFFSETS, warning='no longer the build that ran')

    def test_a_binary_with_no_build_id_is_not_trusted(self):
        self.run_copy(calls('-O0', '-Wl,--build-id=none'))
        self.check(OFFSETS, warning='--build-id')

    def test_what_is_no_binary_is_passed_over(self):
        self.run_copy(calls())
        whole = self.binary.read_bytes()
        self.binary.unlink()
        os.mkfifo(self.binary)
        (self.elsewhere / 'cut').write_bytes(whole[:200])
        (self.elsewhere / 'loop').symlink_to(self.elsewhere)
        self.check(OFFSETS, '--symbols', self.elsewhere, warning='my program')

    def test_a_program_that_is_run_through_its_loader(self):
        loader = re.search(rb'/lib[^\0]*/ld-linux[^\0]*', calls().read_bytes())[0].decode()
        self.record(loader, calls(), 'recursion')
        self.check(TREE)

    def test_separate_debug_files(self):
        self.require('objcopy')
        self.run_copy(calls())
        debug = self.elsewhere / 'deep' / 'program.debug'
        self.execute('objcopy', '--only-keep-debug', '--compress-debug-sections', self.binary,
                     debug)
        self.execute('objcopy', '--strip-all', f'--add-gnu-debuglink={debug}', self.binary)
        self.check(OFFSETS, warning='is stripped')
        self.check(TREE, '--symbols', self.elsewhere)
        debug.rename(self.tmp / debug.name)
        self.check(TREE)

    def test_a_file_of_dwz_is_used_only_if_it_is_of_the_same_build(self):
        def share(binary, name):
            copies = [shutil.copy(binary, self.tmp / f'{name}{n}') for n in range(2)]
            self.execute('dwz', '-m', self.tmp / name, '-M', 'shared', *copies)
            return copies[0]

        def check(expected, *arguments, warned=False):
            stack, = self.events(*arguments)
            self.assertEqual([frame['function'] for frame in stack['frames'][:2]], expected)
            said = self.tracebus('dump', *arguments, self.dir).stderr
            self.assertEqual('needs shared' in said, warned, said)

        self.require('dwz')
        self.run_copy(share(compiled('gcc', 'stacks.c', 'libbus'), 'shared'), 'through_libc')
        check(['inlined', 'innermost'])
        (self.tmp / 'shared').rename(self.elsewhere / 'deep' / 'renamed')
        check(['innermost', 'compare'], warned=True)
        share(calls(), 'shared')
        check(['innermost', 'compare'], warned=True)
        check(['inlined', 'innermost'], '--symbols', self.elsewhere)

    def test_embedded_names_travel_without_binaries(self):
        self.run_copy(calls())
        stacks = shutil.copy(compiled('gcc', 'stacks.c', 'libbus'), self.tmp)
        for case in 'through_libc', 'generated':
            self.record(stacks, case)
        before = self.events()
        self.tracebus('merge', '--symbolize', '--segment-size=4k', '-o', self.tmp / 'a', self.dir)
        self.binary.unlink()
        os.unlink(stacks)
        self.assertNotEqual(self.events(), before)
        self.assertEqual(self.events(path=self.tmp / 'a'), before)
        self.tracebus('merge', '--name', 'leaf', '-o', self.tmp / 'b', self.tmp / 'a')
        self.check('leaf', path=self.tmp / 'b')


class Plugins(BusTest):
    def test_plugins_that_take_turns_at_one_address(self):
        places = self.record(calls(), 'plugins', 500, plugin('first'), plugin('other')).stdout
        self.assertEqual(len(set(places.split())), 1)
        rounds = ' '.join(['entry{first} entry{other}'] * 500)
        self.assertEqual(call_tree(self.events()), f'main{{plugins{{{rounds}}}}}')
        # Once at its first use and once in the trailer, not once for each load.
        self.assertEqual(self.segments()[0].read_bytes().count(bytes(plugin('first'))), 2)

    def test_a_traced_plugin_with_a_relative_path_in_a_host_that_is_not_traced(self):
        host = compiled('gcc', 'calls.c', None, '-O0')
        self.record(host, 'plugins', 2, './plugin', cwd=plugin('first').parent)
        self.assertEqual(call_tree(self.events()), 'entry{first} entry{first}')
