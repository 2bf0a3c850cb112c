"""Records one generated program with one version of tracebus, and judges what `explain` says."""
import json
import os
import secrets
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import causes
import scoring
import shapes

HERE = Path(__file__).resolve().parent
DISTURBED, NOT_RUN, FAILED = 'disturbed', 'not run', 'failed'
EXIT_DISTURBED, EXIT_NOT_ALLOWED = 75, 77
PARANOID = Path('/proc/sys/kernel/perf_event_paranoid')
# Raises the priority of a recording, if that is allowed, so that other work disturbs it less. Linux
# shares the CPUs between sessions first, so it needs one of its own.
SHIELD = ('setsid', '--wait', 'sh', '-c',
          '{ echo -10 >/proc/self/autogroup; renice -n -10 $$; } >/dev/null 2>&1; exec "$@"', '-')
CGROUP_QUOTA, CGROUP_PERIOD = 2000, 20000  # microseconds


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


class NotAllowed(Exception):
    """This user, or this machine, cannot run the seed."""


class Setup:
    """One way to run seeds. A subclass gives `with_kernel`, generate() and record()."""

    def __init__(self, version, mode):
        self.version = version
        self.label = mode

    def run(self, seed, folder, attempts, scale=1):
        """Leaves the trace in `folder`. Runs again while the machine disturbs the program.

        `scale` multiplies the stall, so that it stands out on a busy machine too.
        """
        folder.mkdir(parents=True, exist_ok=True)
        program = self.generate(seed, scale)
        truth = program.truth
        for attempt in range(attempts):
            shutil.rmtree(folder / 'trace', ignore_errors=True)
            try:
                done = self.record(program, folder)
            except NotAllowed as reason:
                return Outcome(seed, truth, NOT_RUN, str(reason))
            if done.returncode == EXIT_DISTURBED:
                continue
            if done.returncode:
                return Outcome(seed, truth, FAILED, done.stderr.strip())
            if not scoring.disturbed(truth, [int(word) for word in done.stdout.split()]):
                return Outcome(seed, truth, *self.explain(truth, folder / 'trace'), reruns=attempt)
        return Outcome(seed, truth, DISTURBED, reruns=attempts - 1)

    def record_plan(self, interpreter, plan, folder, flags, prefix=()):
        (folder / 'plan').write_text(plan)
        environment = {k: v for k, v in os.environ.items() if not k.startswith('TRACEBUS_')}
        done = execute(*SHIELD, *prefix, self.version.tracebus, 'record', '-o', 'trace', *flags,
                       '--ring-size', '64K', '--', self.version.scratch / interpreter, 'plan',
                       cwd=folder, env=environment)
        if done.returncode == EXIT_NOT_ALLOWED:
            raise NotAllowed(done.stderr.strip() or 'a real-time priority is refused')
        return done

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
    generate = shapes.Program

    def __init__(self, version, mode):
        super().__init__(version, mode)
        self.with_kernel = mode != 'plain'
        self.flags = ['--sched'] if self.with_kernel else []
        if version.has_causes and mode != 'causes':
            self.flags.append('--no-causes')
        version.compile('shapes')

    def record(self, program, folder):
        return self.record_plan('shapes', program.plan.text(), folder, self.flags)


@contextmanager
def limited_cgroup(name):
    """Yields the file by which anyone can join a new cgroup beneath this process's own."""
    own = dict(line.split(':', 2)[1:] for line in Path('/proc/self/cgroup').read_text().split())
    old = next((path for names, path in own.items() if 'cpu' in names.split(',')), None)
    parent = Path(f'/sys/fs/cgroup/cpu{old}' if old else f'/sys/fs/cgroup{own.get("")}')
    group = parent / f'{name}-{secrets.token_hex(4)}'
    limits = {'cpu.cfs_period_us': CGROUP_PERIOD, 'cpu.cfs_quota_us': CGROUP_QUOTA} if old else \
        {'cpu.max': f'{CGROUP_QUOTA} {CGROUP_PERIOD}'}
    with ExitStack() as cleanup:
        try:
            group.mkdir()
            cleanup.callback(group.rmdir)
            for file, value in limits.items():
                (group / file).write_text(str(value))
            (group / 'cgroup.procs').chmod(0o666)
        except OSError as error:
            raise NotAllowed(f'cannot make a cgroup with a CPU limit: {error}') from None
        yield group / 'cgroup.procs'


class CausesSetup(Setup):
    """Programs of one span: as root, as a user who may use perf, and as one who may not."""
    MODES = ('root', 'perf', 'proc')
    generate = causes.Program
    with_kernel = True

    def __init__(self, version, mode):
        super().__init__(version, mode)
        version.compile('causes', '-fomit-frame-pointer')
        version.compile('confine')

    def record(self, program, folder):
        if self.label == 'root' and os.geteuid():
            raise NotAllowed('this is not root')
        if self.label == 'perf' and int(PARANOID.read_text()) > 2:
            raise NotAllowed('this kernel refuses perf to ordinary users')
        prefix = () if self.label == 'root' else (self.version.scratch / 'confine', self.label)
        flags = [] if self.version.has_causes else ['--sched'] * (self.label != 'proc')
        folder.chmod(0o777)
        with limited_cgroup(program.cgroup) if program.cgroup else nullcontext('-') as file:
            return self.record_plan('causes', program.text(file), folder, flags, prefix)


SETUPS = {mode: setup for setup in (ShapesSetup, CausesSetup) for mode in setup.MODES}
