"""What `meson install` puts under DESTDIR. packages.py has the slower ways to install."""
import re

from harness import BUILD, SOURCE, parse_json, recipe
from installed import InstalledTest

OPTIONS = {option['name']: option['value'] for option in
           parse_json((BUILD / 'meson-info' / 'intro-buildoptions.json').read_text())}


class Install(InstalledTest):
    def setUp(self):
        super().setUp()
        stage = self.tmp / 'stage'
        self.execute('meson', 'install', '--no-rebuild', '-C', BUILD, env={'DESTDIR': str(stage)})
        self.bin, self.lib, self.man = (stage / OPTIONS['prefix'][1:] / OPTIONS[name]
                                        for name in ('bindir', 'libdir', 'mandir'))
        self.env.update(PKG_CONFIG_SYSROOT_DIR=str(stage), LD_LIBRARY_PATH=str(self.lib),
                        PKG_CONFIG_PATH=str(self.lib / 'pkgconfig'))

    def test_make_and_pkg_config(self):
        if OPTIONS['b_sanitize'] != 'none':
            self.skipTest('a sanitized library needs more than pkg-config gives')
        self.require('make', 'g++')
        for suffix, compiler in ('c', 'cc'), ('cc', 'c++'):
            static = recipe('install', '-Bstatic').replace('cc', compiler, 1)
            folder = self.project({'Makefile': recipe('install', 'LDLIBS'), 'static': static},
                                  suffix)
            for command, shared in (['make'], True), (['sh', 'static'], False):
                self.execute(*command, cwd=folder)
                self.check_hello(self.bin / 'tracebus', folder / 'hello', shared)

    def test_cmake_finds_every_target_in_a_prefix_that_was_moved(self):
        if OPTIONS['b_sanitize'] != 'none':
            self.skipTest('a sanitized library needs more than CMake gives')
        self.require('cmake', 'ninja')
        folder = self.project({
            'read.c': (SOURCE / 'examples/read.c').read_text(),
            'plain.c': 'int main(void) { return 0; }',
            'CMakeLists.txt': recipe('install', 'cmake_minimum') + ''.join(
                f'add_executable({name} {source})\n'
                f'target_link_libraries({name} PRIVATE tracebus::libbus-{name})\n'
                for name, source in [('static', 'hello.c'), ('reader', 'read.c'),
                                     ('functions', 'plain.c'), ('functions-static', 'plain.c')])})
        self.execute('cmake', '-GNinja', '-B.', f'-DCMAKE_PREFIX_PATH={self.bin.parent}',
                     '-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON', cwd=folder)
        self.execute('ninja', cwd=folder)
        self.check_hello(self.bin / 'tracebus', folder / 'hello', shared=True)
        self.check_hello(self.bin / 'tracebus', folder / 'static', shared=False)
        for name in 'functions', 'functions-static':
            self.dir = self.tmp / name
            self.record(folder / name)
            self.assertEqual([event['name'] for event in self.events()], ['main', 'main'])
        self.assertEqual(len(self.execute(folder / 'reader', self.dir).stdout.splitlines()), 2)

    def test_cmake_with_clang_finds_the_xray_adapter(self):
        if OPTIONS['b_sanitize'] != 'none':
            self.skipTest('a sanitized library needs more than CMake gives')
        self.require('cmake', 'ninja', 'clang')
        folder = self.project({
            'hello.c': 'void called(void) {}\nint main(void) { called(); return 0; }',
            'CMakeLists.txt': recipe('install', 'cmake_minimum').replace('libbus', 'libbus-xray')})
        self.execute('cmake', '-GNinja', '-B.', f'-DCMAKE_PREFIX_PATH={self.bin.parent}',
                     '-DCMAKE_C_COMPILER=clang', cwd=folder)
        self.execute('ninja', cwd=folder)
        self.record(folder / 'hello')
        self.assertEqual([e['kind'] for e in self.events('--name', 'called')], ['begin', 'end'])

    def test_libraries_export_only_versioned_names_of_their_headers(self):
        headers = ''.join(path.read_text() for path in self.tmp.glob('stage/**/tracebus/*.h'))
        for name in 'libbus', 'libbus-reader':
            library = self.lib / f'{name}.so'
            self.assertIn(f'soname: [{name}.so.1]', self.execute('readelf', '-d', library).stdout)
            listing = self.execute('nm', '--dynamic', '--defined-only', library).stdout
            symbols = re.findall(r'(?m)^\w+ [^A] (.*)', listing)
            self.assertTrue(symbols)
            for symbol in symbols:
                self.assertRegex(symbol, r'^tbus_\w+@@TBUS_')
                self.assertIn(symbol.partition('@')[0] + '(', headers)

    def test_the_static_library_takes_no_name_from_a_program(self):
        listing = self.execute('nm', '--extern-only', '--defined-only', self.lib / 'libbus.a')
        names = re.findall(r'(?m)^\w+ \w ([a-zA-Z].*)', listing.stdout)
        self.assertIn('tbus_open', names)
        self.assertEqual([name for name in names if not name.startswith('tbus_')], [])

    def manual(self, name):
        done = self.execute('man', '--warnings', '-l', self.man / f'man{name[-1]}' / name,
                            env={'MANWIDTH': '80', 'LC_ALL': 'C.UTF-8'})
        self.assertEqual(done.stderr, '')
        self.assertNotRegex(done.stdout, r'```|\|---|\]\(|<sup>', 'Markdown shows through')
        return done.stdout

    def test_man_pages_render_and_know_every_option(self):
        self.require('man')
        if not self.man.exists():
            self.skipTest('the man pages were not built; install lowdown')

        def options(*command):
            return set(re.findall(r'(?m)^  (?:-., )?(--[a-z-]+)', self.execute(*command).stdout))

        def missing(names, page):
            return names - set(re.findall('--[a-z-]+', self.manual(page))) - {'--help'}

        tracebus, writerd = self.bin / 'tracebus', options(self.bin / 'writerd', '--help')
        commands = re.findall(r'(?m)^  (\w+)  +\w', self.execute(tracebus, '--help').stdout)
        theirs = set().union(*(options(tracebus, 'help', command) for command in commands))
        self.assertEqual(missing(writerd, 'writerd.1'), set())
        self.assertEqual(missing(theirs - writerd, 'tracebus.1'), set())
        shown = re.findall(r'tracebus\s+(\w+)', self.manual('tracebus.1'))
        self.assertEqual(set(commands) - set(shown), set())
        self.assertIn('TBUS_SCOPE', self.manual('libbus.3'))
        self.assertIn('tbus_reader_next', self.manual('libbus-reader.3'))
        self.assertIn('XXH3', self.manual('tracebus-segment.5'))
