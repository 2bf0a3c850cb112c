"""Names and lines across compilers, linkers and the ways to keep debug information.

A few builds cover every choice. TRACEBUS_WHOLE_MATRIX=1 makes every combination of them.
"""
import itertools
import os
import shutil
from pathlib import Path

from compiled import CODE, call_tree, compiled, flags_of, line_of
from harness import BusTest, parse_json, sanitizers

COMPILERS = 'gcc', 'clang'
LINKERS = 'bfd', 'gold', 'lld'
OPTIMISERS = {'plain': [], 'lto': ['-flto']}
LAYOUTS = {'pie': ['-fPIE', '-pie'], 'fixed': ['-fno-pie', '-no-pie'], 'static': ['-static']}
SECTIONS = {'all': [], 'gc': ['-ffunction-sections', '-Wl,--gc-sections']}
DEBUG = {'dwarf5': ['-gdwarf-5'], 'dwarf4': ['-gdwarf-4', '-gz'], 'dwo': ['-g', '-gsplit-dwarf'],
         'debuglink': ['-g'], 'symtab': [], 'stripped': []}

COVERING = [
    ('gcc', 'bfd', 'lto', 'pie', 'all', 'dwarf5'),
    ('gcc', 'bfd', 'plain', 'static', 'all', 'debuglink'),
    ('gcc', 'bfd', 'plain', 'pie', 'gc', 'dwo'),
    ('gcc', 'gold', 'plain', 'pie', 'gc', 'dwarf4'),
    ('gcc', 'gold', 'lto', 'fixed', 'all', 'stripped'),
    ('gcc', 'lld', 'plain', 'fixed', 'gc', 'symtab'),
    ('clang', 'bfd', 'plain', 'pie', 'all', 'dwo'),
    ('clang', 'gold', 'lto', 'fixed', 'all', 'dwarf5'),
    ('clang', 'lld', 'plain', 'pie', 'gc', 'debuglink'),
    ('clang', 'lld', 'lto', 'static', 'all', 'dwarf4'),
]
# gcc's LTO works neither with lld nor with .dwo files.
WHOLE = [build for build
         in itertools.product(COMPILERS, LINKERS, OPTIMISERS, LAYOUTS, SECTIONS, DEBUG)
         if not ({'gcc', 'lto'} <= set(build) and {'lld', 'dwo'} & set(build))]

FRAMES = [(name, file, line_of(file, name)) for name, file in [
    ('inner', 'release.c'), ('middle', 'release.c'), ('flush', 'release.c'),
    ('call_back', 'release_other.c'), ('main', 'release.c')]]
TREE = 'main{call_back{flush flush flush{middle{inner}}}}'


class Builds(BusTest):
    def build(self, compiler, *flags):
        """Builds release.c in `self.tmp`, where any .dwo files stay too."""
        self.require(compiler)
        self.binary = self.tmp / 'release'
        self.execute(compiler, '-O2', *flags, '-o', self.binary, CODE / 'release.c',
                     CODE / 'release_other.c', *flags_of('libbus-functions'), cwd=self.tmp)

    def read(self):
        """The tree of calls, the stack's frames as far as main, and the warnings."""
        done = self.tracebus('dump', '--format', 'jsonl', self.dir)
        events = [parse_json(line) for line in done.stdout.splitlines()]
        stack, = [event for event in events if event['kind'] == 'stack']
        frames = [(frame['function'], frame['file'] and Path(frame['file']).name, frame['line'])
                  for frame in stack['frames']]
        self.assertNotIn('cut', stack)
        names = [frame[0] for frame in frames] + ['main']
        return call_tree(events), frames[:names.index('main') + 1], done.stderr


class Matrix(Builds):
    def by_addr2line(self, command, binary):
        """What addr2line makes of the offsets that the trace holds."""
        hidden = self.binary.rename(self.tmp / 'hidden')
        offsets = [name.partition('+')[2] for name, _, _ in self.read()[1]
                   if name.startswith('release+')]
        hidden.rename(self.binary)
        self.require(command)
        lines = self.execute(command, '-fie', binary, *offsets).stdout.splitlines()
        places = [place.split()[0].rpartition(':') for place in lines[1::2]]
        return [(name.partition('.')[0], Path(file).name, int(line.replace('?', '0')))
                for name, (file, _, line) in zip(lines[::2], places)]

    def check(self, compiler, linker, optimiser, layout, sections, debug):
        self.require(f'ld.{linker}', 'objcopy')
        if layout == 'static' and sanitizers():
            self.skipTest("this build's sanitizers cannot be linked statically")
        self.build(compiler, f'-fuse-ld={linker}', *OPTIMISERS[optimiser], *LAYOUTS[layout],
                   *SECTIONS[sections], *DEBUG[debug])
        whole = shutil.copy(self.binary, self.tmp / 'whole')
        if debug == 'debuglink':
            self.execute('objcopy', '--only-keep-debug', whole, self.tmp / 'release.debug')
            self.execute('objcopy', '--strip-all', '--add-gnu-debuglink=release.debug',
                         self.binary, cwd=self.tmp)
        elif debug == 'stripped':
            self.execute('objcopy', '--strip-all', self.binary)
        self.record(self.binary)

        tree, frames, warnings = self.read()
        if debug == 'stripped':
            self.assertRegex(frames[0][0], r'^release\+0x[0-9a-f]+$')
            self.assertIn('release is stripped', warnings)
            os.replace(whole, self.binary)
            tree, frames, warnings = self.read()
        self.assertEqual((tree, warnings), (TREE, ''))
        if not DEBUG[debug]:
            self.assertEqual((frames[0][0], frames[-1][0]), ('flush', 'main'))
            return
        self.assertEqual(frames, FRAMES)
        # Both addr2lines go wrong on discarded code and on .dwo files, and GNU's also on LTO.
        if sections == 'all' and debug != 'dwo':
            gnu = compiler == 'gcc' and optimiser == 'plain'
            theirs = self.by_addr2line('addr2line' if gnu else 'llvm-addr2line', whole)
            self.assertEqual(frames, theirs[:len(frames)])


for choices in WHOLE if os.environ.get('TRACEBUS_WHOLE_MATRIX') else COVERING:
    setattr(Matrix, 'test_' + '_'.join(choices), lambda self, build=choices: self.check(*build))


class Unreadable(Builds):
    def check_read_or_explained(self, reason):
        """Which of the two depends on the version of libdw."""
        self.record(self.binary)
        tree, frames, warnings = self.read()
        self.assertEqual(tree, TREE)
        if frames == FRAMES:
            self.assertEqual(warnings, '')
        else:
            self.assertRegex(warnings, f'^tracebus: lines or inlined .*/release .*{reason}.*\n$')
            self.assertEqual([frame[0] for frame in frames], ['flush', 'call_back', 'main'])

    def test_a_package_of_dwo_files(self):
        self.require('dwp')
        self.build('gcc', '-gdwarf-4', '-gsplit-dwarf')
        self.execute('dwp', '-e', self.binary, cwd=self.tmp)
        for dwo in self.tmp.glob('*.dwo'):
            dwo.unlink()
        self.check_read_or_explained(r'\.dwp')

    def test_sections_that_are_compressed_with_zstd(self):
        self.build('gcc', '-g', '-Wl,--compress-debug-sections=zstd')
        self.check_read_or_explained('zstd')

    def test_dwo_files_that_gcc_writes_under_lto(self):
        self.build('gcc', '-g', '-gsplit-dwarf', '-flto')
        self.check_read_or_explained('-flto')

    def test_a_supplementary_file(self):
        self.require('dwz')
        self.build('gcc', '-g')
        twin = shutil.copy(self.binary, self.tmp / 'twin')
        self.execute('dwz', '-5', '-m', self.tmp / 'shared', self.binary, twin)
        self.check_read_or_explained(r'\.debug_sup')


class Identity(Builds):
    def test_static_functions_of_one_name_have_a_row_each(self):
        for debug in '-g', '-g0':
            self.dir = self.tmp / f'trace{debug}'
            self.build('gcc', debug)
            self.record(self.binary)
            rows = parse_json(self.tracebus('stats', '--format', 'json', self.dir).stdout)['spans']
            self.assertEqual(sorted(row['count'] for row in rows if 'flush' in row['name']), [1, 2])

    def check_twins(self, compiler, flags, erase):
        self.record(compiled(compiler, 'twins.c', 'libbus-functions', *flags))
        self.assertEqual(call_tree(self.events()), f'main{{{erase} total}}')

    def test_aliases_have_one_name_and_clones_that_of_their_function(self):
        self.check_twins('gcc', [], 'erase')

    def test_clones_in_a_static_program(self):
        self.check_twins('gcc', ['-static'], 'erase')

    def test_folded_functions_have_all_their_names(self):
        self.require('ld.lld')
        self.check_twins('clang', ['-ffunction-sections', '-fuse-ld=lld', '-Wl,--icf=all'],
                         'erase or save')
