"""./dev package: the ways to install that need a build of their own, from the last commit."""
import functools
import os
import shutil
import subprocess

from harness import BUILD, SOURCE, TRACEBUS, recipe
from installed import InstalledTest

RESULTS = BUILD / 'package'


def run(*command, **options):
    """With no time limit, as these are whole builds."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          **options)
    assert done.returncode == 0, f'{command}\n{done.stdout}'
    return done.stdout


@functools.cache
def tarball():
    shutil.rmtree(RESULTS, ignore_errors=True)
    shutil.rmtree(BUILD / 'meson-dist', ignore_errors=True)
    run('meson', 'dist', '-C', BUILD, '--no-tests', '--allow-dirty')
    archive, = shutil.copytree(BUILD / 'meson-dist', RESULTS).glob('*.tar.xz')
    return archive


class Packages(InstalledTest):
    def unpack(self):
        run('tar', '-xf', tarball(), '-C', self.tmp)
        return self.tmp / tarball().name.removesuffix('.tar.xz')

    def without_libraries(self):
        return {**self.env, 'PKG_CONFIG_LIBDIR': str(self.tmp), 'CMAKE': 'false'}

    def check_rust_user(self, crate):
        folder = self.project({
            'Cargo.toml': '[package]\nname = "user"\nversion = "0.1.0"\nedition = "2021"\n'
                          '[dependencies]\n'
                          f'tracebus = {{ path = "{crate}", default-features = false }}\n',
            'src/main.rs': 'fn main() { tracebus::open().unwrap(); tracebus::mark!("rust"); }'})
        run('cargo', '--config', crate / 'debian.toml', 'build', cwd=folder, env=self.env)
        self.record(folder / 'target/debug/user')
        self.assertEqual([event['name'] for event in self.events()], ['rust'])

    def test_libbus_alone_under_a_prefix_serves_cmake_meson_and_cargo(self):
        source, prefix = self.unpack(), self.tmp / 'prefix'
        run('meson', 'setup', 'build', '-Dtools=disabled', f'--prefix={prefix}', '--libdir=lib',
            cwd=source, env=self.without_libraries())
        run('meson', 'install', '-C', 'build', cwd=source)
        self.assertFalse((prefix / 'bin').exists())
        self.env.update(PKG_CONFIG_PATH=f'{prefix}/lib/pkgconfig', LD_LIBRARY_PATH=f'{prefix}/lib',
                        CMAKE_PREFIX_PATH=str(prefix))
        cmake, meson = recipe('install', 'cmake_minimum'), recipe('install', "project('hello'")
        for suffix, cmake_name, meson_name in ('c', 'C', 'c'), ('cc', 'CXX', 'cpp'):
            folder = self.project({'CMakeLists.txt': cmake.replace(' C)', f' {cmake_name})'),
                                   'meson.build': meson.replace("'c'", f"'{meson_name}'")}, suffix)
            run('sh', '-ec', 'cmake -B a; cmake --build a; meson setup b; meson compile -C b',
                cwd=folder, env=self.env)
            for build in 'ab':
                self.check_hello(TRACEBUS, folder / build / 'hello', shared=True)
        self.check_rust_user(source / 'bindings/rust')
        run('ninja', '-C', 'build', 'uninstall', cwd=source)
        self.assertEqual([path for path in prefix.rglob('*') if not path.is_dir()], [])

    def test_a_subproject_from_git(self):
        wrap = recipe('install', 'wrap-git').replace('URL', SOURCE.as_uri())
        for suffix, language, library in ('c', 'c', 'shared'), ('cc', 'cpp', 'static'):
            meson = recipe('install', "project('hello'").replace("'c'", f"'{language}'")
            folder = self.project({'meson.build': meson, 'subprojects/tracebus.wrap': wrap}, suffix)
            run('meson', 'setup', 'build', f'-Ddefault_library={library}', cwd=folder,
                env=self.without_libraries())
            run('meson', 'compile', '-C', 'build', cwd=folder)
            self.check_hello(TRACEBUS, folder / 'build' / 'hello', library == 'shared')
            self.assertEqual(list(folder.glob('build/**/writerd')), [])

    def test_debian_packages_install_record_and_go(self):
        run('dpkg-buildpackage', '--build=binary', '--no-sign', cwd=self.unpack())
        packages = [shutil.copy(path, RESULTS) for path in self.tmp.glob('*.deb')]
        library, = RESULTS.glob('libbus1_*.deb')
        self.assertRegex(run('dpkg-deb', '--field', library, 'Depends'), r'^libc6 [^,]*$')
        if os.geteuid() != 0:
            self.skipTest('the packages were built, but only root can try to install them')
        (self.tmp / 'overlay').mkdir()
        run('unshare', '--mount', '--pid', '--fork', '--net', SOURCE / 'tests/tools/try-packages',
            self.tmp / 'overlay', SOURCE / 'examples/hello.c', *packages, env=self.env)
