"""Builds and runs users of the Python and Rust bindings."""
import functools
import json
import os
import shutil
import subprocess
import textwrap
import unittest
from pathlib import Path

from harness import BUILD, SOURCE, BusTest, parse_json, sanitizers

CRATE = SOURCE / 'bindings' / 'rust'


def sanitizer_runtimes():
    """What a program that was not built with the sanitizers needs, to use a libbus that was."""
    return [subprocess.check_output(['gcc', f'-print-file-name={name}'], text=True).strip()
            for name in ('libasan.so', 'libubsan.so') if sanitizers()]


def with_sanitizers():
    """The start of a command that loads them first. Neither runtime frees all at its exit."""
    return ['env', f'LD_PRELOAD={" ".join(sanitizer_runtimes())}', 'ASAN_OPTIONS=detect_leaks=0']


@functools.cache
def python(packages=BUILD / 'bindings' / 'python'):
    """The command that runs the interpreter for which the package was built."""
    program = shutil.which('python3')
    ask = 'import sys, sysconfig; print(sys.executable, sysconfig.get_path("include"), sep="\\n")'
    executable, include = subprocess.check_output([program, '-c', ask], text=True).splitlines()
    if not (Path(include) / 'Python.h').exists():
        raise unittest.SkipTest("Python's headers are not installed")
    return [*with_sanitizers(), f'PYTHONPATH={packages}', 'PYTHONDEVMODE=1', executable, '-B']


def cargo(*arguments):
    """Runs cargo on the crate, offline."""
    if not shutil.which('cargo') or not list(Path('/usr/share/cargo/registry').glob('tokio-1*')):
        raise unittest.SkipTest("cargo or Debian's librust-tokio-dev is not installed")
    flags = ['-Cdebuginfo=0', *(f'-Clink-arg={library}' for library in sanitizer_runtimes())]
    done = subprocess.run(
        ['cargo', '--config', CRATE / 'debian.toml', *arguments], cwd=CRATE, text=True,
        capture_output=True,
        env={**os.environ, 'PKG_CONFIG_PATH': str(BUILD / 'meson-uninstalled'),
             'CARGO_TARGET_DIR': str(BUILD / 'cargo'), 'RUSTFLAGS': ' '.join(flags)})
    if done.returncode:
        raise AssertionError(done.stdout + done.stderr)
    return done.stdout


@functools.cache
def rust_example(name):
    cargo('build', '--example', name)
    return BUILD / 'cargo' / 'debug' / 'examples' / name


class BindingTest(BusTest):
    def record_python(self, code, **options):
        """Records a script that has `tracebus`, `sys` and `time` at hand."""
        script = self.tmp / 'app.py'
        script.write_text('import sys, time, tracebus\n' + textwrap.dedent(code))
        done = self.record(*python(), script, **options)
        self.assertNotRegex(done.stderr, 'Warning|Traceback|Exception')
        return done

    def spans(self, name):
        done = self.tracebus('spans', '--name', name, '--format', 'jsonl', self.dir)
        return sorted(map(json.loads, done.stdout.splitlines()), key=lambda span: span['start'])

    def explain(self, *arguments):
        """The slowest request, or the one that the arguments choose."""
        done = self.tracebus('explain', '--name', 'request', '--format', 'json', *arguments,
                             self.dir)
        return parse_json(done.stdout)['instances'][0]

    def story(self, *arguments):
        """Each event's kind, name and fields, without those that a binding adds itself."""
        return [(event['kind'], event['name'], event.get('fields', {}))
                for event in self.events(*arguments) if event['kind'] != 'task' and
                not event['name'].startswith(('python.', 'asyncio.'))]
