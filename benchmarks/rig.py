"""What every benchmark uses: pinned processes, CPU time, medians and a table of results."""
import json
import os
import re
import secrets
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get('TRACEBUS_BUILD', SOURCE / 'build')).resolve()
TRACEBUS = BUILD / 'tools' / 'tracebus'
WRITERD = BUILD / 'writerd' / 'writerd'
PRODUCER_CPU = min(os.sched_getaffinity(0))
COLLECTOR_CPU = max(os.sched_getaffinity(0))
ALL_CPUS = ','.join(map(str, sorted(os.sched_getaffinity(0))))

Command = Sequence[object]
Figures = dict[str, float]
Table = dict[str, Figures]


@dataclass
class Bench:
    """`scale` shrinks every count, for a quick look. Tables are keyed by title, row and column."""
    runs: int
    scale: float
    tables: dict[str, Table] = field(default_factory=dict)

    def count(self, full: float) -> int:
        return max(int(full * self.scale), 100)

    def median(self, measure: Callable[[], Figures]) -> Figures:
        """The median of each figure, but the worst of `lost` and the best of `least ×`."""
        samples = [measure() for _ in range(self.runs)]
        series = {key: [sample[key] for sample in samples] for key in samples[0]}
        extremes: dict[str, Callable[[list[float]], float]] = {'lost': max, 'least ×': min}
        return {key: extremes.get(key, statistics.median)(values) for key, values in series.items()}

    def add(self, title: str, row: str, figures: Figures) -> None:
        self.tables.setdefault(title, {}).setdefault(row, {}).update(figures)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the build's disk, because /tmp may be memory."""
    with tempfile.TemporaryDirectory(dir=BUILD, prefix='bench-') as folder:
        yield Path(folder)


def words(command: Command, cpu: int | str | None = None) -> list[str]:
    return [str(word) for word in (*(() if cpu is None else ('taskset', '-c', cpu)), *command)]


def run(command: Command, env: Mapping[str, str] | None = None, cpu: int | None = None) -> str:
    done = subprocess.run(words(command, cpu), env={**os.environ, **(env or {})}, text=True,
                          capture_output=True)
    if done.returncode != 0:
        raise SystemExit(f'bench: {" ".join(done.args)} failed:\n{done.stderr}')
    return done.stdout


def timed(command: Command, cpus: int | str = PRODUCER_CPU) -> Figures:
    """Wall time and peak memory, with the output thrown away."""
    start = time.perf_counter()
    done = subprocess.run(words(['/usr/bin/time', '-f', '%M', *command], cpus), text=True,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        raise SystemExit(f'bench: {" ".join(done.args)} failed:\n{done.stderr}')
    return {'seconds': seconds, 'MiB': int(done.stderr.split()[-1]) / 1024}


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, io_uring's workers among them."""
    return time.clock_gettime(~pid << 3 | 2)


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob('*') if path.is_file())


def have(*programs: str) -> bool:
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        print(f'bench: skipping what needs {", ".join(missing)}')
    return not missing


class Load:
    """A benchmarks/load.c that has set itself up, and waits for go()."""

    def __init__(self, command: Command, env: Mapping[str, str] | None = None, quiet: bool = False):
        self.process = subprocess.Popen(words(command, PRODUCER_CPU), text=True,
                                        env={**os.environ, **(env or {})},
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        stderr=subprocess.DEVNULL if quiet else None)
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        if self.output.readline() != 'ready\n':
            raise SystemExit(f'bench: {words(command)} did not start')

    def go(self) -> 'Load':
        print(file=self.input, flush=True)
        return self

    def figures(self) -> Figures:
        figures: Figures = json.loads(self.output.readline())
        return figures

    def result(self) -> Figures:
        """The figures, once the process has ended."""
        figures = self.figures()
        self.close()
        return figures

    def close(self) -> None:
        self.input.close()
        self.output.close()
        self.process.wait()


class Recorder:
    """A writerd on a bus of its own, for the length of a `with`."""

    def __init__(self, folder: Path, *flags: object):
        self.folder = folder
        self.env = {'TRACEBUS_BUS': f'bench-{secrets.token_hex(6)}'}
        self.process = subprocess.Popen(
            words([WRITERD, '--dir', folder, '--bus', self.env['TRACEBUS_BUS'], '--transient',
                   '--ready-fd', 1, '--enable=-off', *flags], COLLECTOR_CPU),
            stdout=subprocess.PIPE)
        assert self.process.stdout
        if not self.process.stdout.readline():
            raise SystemExit('bench: writerd did not start')
        self.cpu = self.peak_mib = 0.0

    def __enter__(self) -> 'Recorder':
        return self

    def __exit__(self, *_: object) -> None:
        peak = re.search(r'VmHWM:\s+(\d+)', Path(f'/proc/{self.process.pid}/status').read_text())
        self.peak_mib = int(peak[1]) / 1024 if peak else 0
        self.process.terminate()
        usage = os.wait4(self.process.pid, 0)[2]
        self.cpu = usage.ru_utime + usage.ru_stime
        self.process.communicate()

    def totals(self) -> Figures:
        if not any(self.folder.iterdir()):
            return {'events': 0, 'lost': 0}
        totals: Figures = json.loads(run([TRACEBUS, 'verify', '--format', 'json', self.folder]))
        return totals
