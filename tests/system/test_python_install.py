"""Every way to install the Python package, each used from outside the checkout."""
import shutil
from pathlib import Path

from bindings import BindingTest, python
from harness import BUILD, SOURCE, parse_json

USER = '''
import asyncio, pathlib, tracebus
@tracebus.span('installed', n=1)
async def main():
    print(*sorted(path.name for path in pathlib.Path(tracebus.__file__).parent.glob('*.*')))
asyncio.run(main())
'''


class Install(BindingTest):
    def assert_works(self, folder):
        shutil.rmtree(self.dir, ignore_errors=True)
        done = self.record(*python(folder), '-c', USER, cwd=self.tmp)
        self.assertEqual(self.story(), [('begin', 'installed', {'n': 1}), ('end', 'installed', {})])
        self.assertLess({'_native.pyi', 'py.typed'}, set(done.stdout.split()))

    def test_meson_installs_it(self):
        python()
        plan = parse_json(self.execute('meson', 'introspect', '--installed', BUILD).stdout)
        self.execute('meson', 'install', '-C', BUILD, '--no-rebuild',
                     '--destdir', self.tmp / 'root')
        target, = [Path(path) for path in plan.values() if path.endswith('tracebus/__init__.py')]
        self.assert_works(self.tmp / 'root' / target.parents[1].relative_to('/'))

    def test_pip_makes_a_wheel_from_a_git_url_and_installs_it(self):
        self.require('git')
        interpreter = python()[-2]
        if self.execute(interpreter, '-c', 'import pip', status=None).returncode:
            self.skipTest('pip is not installed')
        clone = self.tmp / 'clone'
        shutil.copytree(SOURCE, clone, symlinks=True, ignore=lambda folder, names: [
            name for name in names if name in ('.git', 'target', '.mypy_cache') or
            Path(folder) == SOURCE and name.startswith('build')])
        git = 'git', '-C', clone, '-c', 'user.name=Test', '-c', 'user.email=test@localhost'
        for command in ['init'], ['add', '.'], ['commit', '-m', 'All']:
            self.execute(*git, *command)
        pip = interpreter, '-m', 'pip', '--isolated', '--no-cache-dir'
        self.execute(*pip, 'wheel', '--no-index', f'git+file://{clone}', cwd=self.tmp)
        wheel, = self.tmp.glob('tracebus-*.whl')
        self.execute(*pip, 'install', '--no-index', '--target', self.tmp / 'site', wheel)
        shutil.rmtree(clone)
        self.assert_works(self.tmp / 'site')
