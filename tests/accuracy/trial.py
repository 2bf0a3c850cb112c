"""Records one generated program with one version of tracebus, and judges what `explain` says."""
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import scoring
import shapes

HERE = Path(__file__).resolve().parent
DISTURBED, NOT_RUN, FAILED = 'disturbed', 'not run', 'failed'
EXIT_NOT_ALLOWED = 77


def execute(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True,
                          timeout=120, **options)


class Version:
    """A build folder or an installed prefix, with a folder for the programs that link to it."""

    def __init__(self, path, scratch):
        self.path = path = Path(path).resolve()
        self.scratch = scratch
        self.compiled = set()
        self.flags = []
        if (path / 'build.ninja').exists():
            self.tracebus = path / 'tools' / 'tracebus'
            source = json.loads((path / 'meson-info' / 'meson-info.json').read_text())
            self.include = Path(source['directories']['source']) / 'include'
            words = (path / 'compile_commands.json').read_text().split()
            self.flags = sorted({word for word in words if word.startswith('-fsanitize=')})
            libraries = path.glob('libbus/libbus.so')
        else:
            self.tracebus = path / 'bin' / 'tracebus'
            self.include = path / 'include'
            libraries = path.glob('lib*/**/libbus.so')
        self.library = next(libraries, None)
        if not self.library or not self.tracebus.exists():
            raise FileNotFoundError(f'{path} is neither a build of tracebus nor its prefix')
        self.has_causes = '--no-causes' in execute(self.tracebus, 'record', '--help').stdout
        scratch.mkdir(parents=True, exist_ok=True)

    def compile(self, name, *flags):
        if name in self.compiled:
            return
        self.compiled.add(name)
        subprocess.run(['cc', '-O2', '-g', '-Wall', '-D_GNU_SOURCE', '-pthread',
                        f'-I{self.include}', *self.flags, *flags,
                        '-o', self.scratch / name, HERE / f'{name}.c',
                        self.library, f'-Wl,-rpath,{self.library.parent}'], check=True)


@dataclass
class Outcome:
    seed: int
    truth: scoring.Truth
    verdict: str
    sentence: str = ''
    reruns: int = 0


class Setup:
    """One way to run seeds. A subclass gives `with_kernel`, `label` and prepare()."""

    def __init__(self, version):
        self.version = version

    def run(self, seed, folder, attempts):
        """Leaves the trace in `folder`. Runs again while the machine disturbs the program."""
        folder.mkdir(parents=True, exist_ok=True)
        truth, record = self.prepare(seed, folder)
        trace = folder / 'trace'
        environment = {k: v for k, v in os.environ.items() if not k.startswith('TRACEBUS_')}
        for attempt in range(attempts):
            shutil.rmtree(trace, ignore_errors=True)
            done = execute(*record, env=environment)
            if done.returncode:
                verdict = NOT_RUN if done.returncode == EXIT_NOT_ALLOWED else FAILED
                return Outcome(seed, truth, verdict, done.stderr.strip())
            if not scoring.disturbed(truth, [int(word) for word in done.stdout.split()]):
                return Outcome(seed, truth, *self.explain(truth, trace), reruns=attempt)
        return Outcome(seed, truth, DISTURBED, reruns=attempts - 1)

    def explain(self, truth, trace):
        done = execute(self.version.tracebus, 'explain', '--name', truth.name, '--format', 'json',
                       '--worst', scoring.WORST, trace)
        if done.returncode:
            return FAILED, f'explain exited with {done.returncode}: {done.stderr.strip()}'
        instance = scoring.find_instance(truth, json.loads(done.stdout)['instances'])
        sentence = instance['summary'] if instance else '(it is not among the slowest)'
        return scoring.judge(truth, instance, self.with_kernel), sentence


class ShapesSetup(Setup):
    """Instrumented programs, with the scheduler's records, all the kernel's, or none."""
    MODES = ('plain', 'sched', 'causes')

    def __init__(self, version, mode):
        super().__init__(version)
        self.label = mode
        self.with_kernel = mode != 'plain'
        self.flags = ['--sched'] if self.with_kernel else []
        if version.has_causes and mode != 'causes':
            self.flags.append('--no-causes')
        version.compile('interpreter')

    def prepare(self, seed, folder):
        program = shapes.Program(seed)
        (folder / 'plan').write_text(program.plan.text())
        return program.truth, [self.version.tracebus, 'record', '-o', folder / 'trace',
                               '--ring-size', '64K', *self.flags, '--',
                               self.version.scratch / 'interpreter', folder / 'plan']
