"""Builds the programs of tests/programs/code as a user would: with flags from pkg-config."""
import atexit
import functools
import os
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import BUILD, SOURCE, sanitizers

CODE = SOURCE / 'tests' / 'programs' / 'code'
FOLDER = Path(tempfile.mkdtemp(prefix='tracebus-test-'))
atexit.register(shutil.rmtree, FOLDER)


def output_of(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          **options)
    assert done.returncode == 0, f'{done.args}\n{done.stderr}'
    return done.stdout


def pkg_config(*arguments):
    """Asks about a package of the build folder, whose name comes last."""
    if not (BUILD / 'meson-uninstalled' / f'{arguments[-1]}-uninstalled.pc').exists():
        raise unittest.SkipTest(f'{arguments[-1]} is not built on this machine')
    env = {**os.environ, 'PKG_CONFIG_PATH': str(BUILD / 'meson-uninstalled')}
    return shlex.split(output_of('pkg-config', *arguments, env=env))


@functools.cache
def flags_of(package):
    """Those of the build folder, and run paths that stand in for an installation.

    'static PACKAGE' links our libraries statically, and libc as usual.
    """
    static, _, package = package.rpartition(' ')
    flags = pkg_config('--cflags', '--libs', package)
    if static:
        flags = ['-Wl,-Bstatic', *flags, '-Wl,-Bdynamic']
    # After libc, the sanitizers check our code but replace none of libc's functions.
    # A plain -lc could also put the loader before them, where they would not find it.
    runtimes = ['-Wl,--no-as-needed', '-l:libc.so.6', '-lasan', '-lubsan'] if sanitizers() else []
    return flags + [f'-Wl,-rpath,{flag[2:]}' for flag in flags if flag.startswith('-L')] + runtimes


@functools.cache
def compiled(compiler, source, package, *flags):
    """Returns the binary, which has the source's name and a folder to itself."""
    if not shutil.which(compiler):
        raise unittest.SkipTest(f'{compiler} is not installed')
    if sanitizers() and {'-static', '-static-pie'} & set(flags):
        raise unittest.SkipTest("this build's sanitizers cannot be linked statically")
    binary = Path(tempfile.mkdtemp(dir=FOLDER)) / Path(source).stem
    given = flags_of(package) if package else []
    if '-static-pie' in flags:  # glibc crashes on a run path in such a program
        given = [flag for flag in given if '-rpath' not in flag]
    output_of(compiler, '-O2', '-g', '-D_GNU_SOURCE', '-o', binary, CODE / source, *given, *flags)
    return binary


def line_of(source, label):
    """The number of the line that ends in the comment `line: LABEL`."""
    lines = (CODE / source).read_text().splitlines()
    number, = [i + 1 for i, line in enumerate(lines) if line.endswith(f'/* line: {label} */')]
    return number


def call_tree(events):
    """Begins and ends, which must nest, as text such as 'main{a{b} c}'. ! is cut short."""
    text, opened = '', []
    for event in events:
        if event['kind'] == 'begin':
            opened.append(event['name'])
            text += f' {event["name"]}{{'
        elif event['kind'] == 'end':
            assert opened and opened.pop() == event['name'], f'{event} after {text[-200:]}'
            text += '}!' if event['fields'].get('cut_short') else '}'
    return text.replace('{ ', '{').replace('{}', '').strip()
