"""What every system test uses: a private bus, a scratch folder and real processes."""
import glob
import json
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get('TRACEBUS_BUILD', SOURCE / 'build')).resolve()
TRACEBUS = BUILD / 'tools' / 'tracebus'
WRITERD = BUILD / 'writerd' / 'writerd'
PATIENCE = 120  # seconds; only a hang reaches it


def program(name):
    """A producer from tests/programs."""
    return BUILD / 'tests' / 'programs' / name


def sanitizers():
    """The flags with which this build's libraries must be linked."""
    words = (BUILD / 'compile_commands.json').read_text().split()
    return sorted({word for word in words if word.startswith('-fsanitize=')})


def recipe(page, words):
    """The one block of code in docs/PAGE.md that has these words."""
    text = (SOURCE / 'docs' / f'{page}.md').read_text()
    block, = [block for block in text.split('```')[1::2] if words in block]
    return block.partition('\n')[2]


def wait_for(condition, what):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f'gave up waiting for {what}')
        time.sleep(0.01)
    return result


def refuse_constant(name):
    raise AssertionError(f'{name} is not JSON')


def parse_json(text):
    return json.loads(text, parse_constant=refuse_constant)


class BusTest(unittest.TestCase):
    """Each test has the bus `self.bus`, the folder `self.tmp`, and `self.dir` for segments."""

    maxDiff = 4000
    # The kernel's evidence differs from run to run: a stray sample can add a thread or a warning.
    # So record() leaves it out, unless a class or a call asks for it.
    causes = False

    def setUp(self):
        self.bus = f'test-{secrets.token_hex(6)}'
        self.tmp = Path(tempfile.mkdtemp(prefix='tracebus-test-'))
        self.dir = self.tmp / 'trace'
        self.env = {k: v for k, v in os.environ.items() if not k.startswith('TRACEBUS_')}
        self.env['TRACEBUS_BUS'] = self.bus
        self.env['ASAN_OPTIONS'] = 'verify_asan_link_order=0'  # see flags_of() in compiled.py
        self.addCleanup(shutil.rmtree, self.tmp, ignore_errors=True)
        self.addCleanup(self.remove_shared_memory)

    def shared_memory(self):
        return sorted(glob.glob(f'/dev/shm/tracebus.{self.bus}.*'))

    def regions(self):
        return [path for path in self.shared_memory() if not path.endswith('.control')]

    def remove_shared_memory(self):
        for path in self.shared_memory():
            Path(path).unlink(missing_ok=True)

    def require(self, *commands):
        for command in commands:
            if not shutil.which(command):
                self.skipTest(f'{command} is not installed')

    def spawn(self, *command, env=None, **options):
        """Starts a process, with pipes for stdin and stdout, that ends with the test."""
        options = {'stdin': subprocess.PIPE, 'stdout': subprocess.PIPE, 'text': True, **options}
        process = subprocess.Popen([str(word) for word in command],
                                   env={**self.env, **(env or {})}, **options)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def execute(self, *command, status=0, env=None, **options):
        """Runs a command to its end and checks its status, unless that is None."""
        options = {'capture_output': True, 'text': True, 'timeout': PATIENCE, **options}
        done = subprocess.run([str(word) for word in command],
                              env={**self.env, **(env or {})}, **options)
        if status is not None:
            self.assertEqual(done.returncode, status, f'{done.args}\n{done.stderr}')
        return done

    def tracebus(self, *arguments, **options):
        return self.execute(TRACEBUS, *arguments, **options)

    def start_writerd(self, *arguments, prefix=(), **options):
        """Returns a writerd that is ready. writerd_log() has its messages."""
        ready, notify = os.pipe()
        with open(self.tmp / 'writerd.log', 'a') as log:
            daemon = self.spawn(*prefix, WRITERD, '--dir', self.dir, '--bus', self.bus,
                                '--ready-fd', notify, *arguments,
                                pass_fds=[notify], stderr=log, **options)
        os.close(notify)
        with open(ready) as pipe:
            self.assertEqual(pipe.readline(), '\n', self.writerd_log())
        return daemon

    def stop_writerd(self, daemon):
        daemon.send_signal(signal.SIGTERM)
        self.assertEqual(daemon.wait(PATIENCE), 0, self.writerd_log())

    def writerd_log(self):
        return (self.tmp / 'writerd.log').read_text(errors='replace')

    def drain_once(self, *arguments, **options):
        return self.execute(WRITERD, '--dir', self.dir, '--bus', self.bus, '--once', *arguments,
                            **options)

    def record(self, *command, flags=(), **options):
        """Records a command into `self.dir`."""
        if not self.causes and '--causes' not in flags:
            flags = ['--no-causes', *flags]
        return self.tracebus('record', '-o', self.dir, *flags, '--', *command, **options)

    def events(self, *arguments, path=None, **options):
        """What `dump` finds, as dictionaries."""
        done = self.tracebus('dump', '--format', 'jsonl', *arguments, path or self.dir, **options)
        return [parse_json(line) for line in done.stdout.split('\n') if line]

    def verify(self, path=None, **options):
        return parse_json(
            self.tracebus('verify', '--format', 'json', path or self.dir, **options).stdout)

    def segments(self):
        """The sealed segments, oldest first."""
        return sorted(self.dir.glob('*.tbs'))
