"""What --causes costs in each tier: a computing program, two servers, and threads that only switch.

A shared host changes speed by more than recording does. So one process does the same short piece of
work many times, with `tracebus record --attach` on for every other piece, and each recorded piece
is compared with the mean of its two neighbours. The slowdown is the median of those ratios, and ±
is half of that median's 95 % confidence interval. The program has one CPU, a server's clients have
another, and writerd runs wherever the scheduler puts it.
"""
import math
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import (BUILD, PRODUCER_CPU, TRACEBUS, Bench, Command, cpu_seconds, have, run, scratch,
                 size_of, words)
from servers import POSTGRES, number_in, serving

TITLE = 'The cost of --causes'
WORKLOAD = BUILD / 'benchmarks' / 'workload'
SWITCHING = BUILD / 'tests' / 'programs' / 'switching'
NO_CAPABILITIES = ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] if os.geteuid() == 0 else []
PIECES_PER_RUN = 8
SETTLING_SECONDS = 0.5

Work = Callable[[], float]  # does one piece, and returns the seconds that it took


@dataclass
class Recording:
    seconds: float
    writerd_share: float
    bytes_per_second: float


def tiers() -> dict[str, Command]:
    """For each tier that this machine allows, what to put before `tracebus record`."""
    def allows(prefix: Command, pid: int) -> bool:
        return subprocess.run(words([*prefix, SWITCHING, 'probe-perf', pid])).returncode == 0
    found: dict[str, Command] = {}
    if allows([], -1):
        found['privileged'] = []
    if allows(NO_CAPABILITIES, 0) and not allows(NO_CAPABILITIES, -1):
        found['perf'] = NO_CAPABILITIES
    return {**found, 'proc': [*NO_CAPABILITIES, SWITCHING, 'forbid-perf', 'exec']}


def record(pid: int, tier: Command, work: Work) -> Recording:
    """The start is not timed: writerd reads symbols then, and finds which threads are busy."""
    with scratch() as folder, subprocess.Popen(
            words([*tier, TRACEBUS, 'record', '-o', folder, '--attach', pid]),
            stderr=subprocess.PIPE, text=True) as recorder:
        assert recorder.stderr
        try:
            if not any('recording process' in line for line in recorder.stderr):
                raise SystemExit('bench: record could not attach')
            writerd = int(run(['pgrep', '-P', recorder.pid, '-x', 'writerd']))
            attached = time.perf_counter()
            while time.perf_counter() < attached + SETTLING_SECONDS:
                work()
            start, used = time.perf_counter(), cpu_seconds(writerd)
            seconds = work()
            end, used = time.perf_counter(), cpu_seconds(writerd) - used
        finally:
            recorder.terminate()
            recorder.communicate()
        return Recording(seconds, used / (end - start), size_of(folder) / (end - attached))


def margin(values: list[float]) -> float:
    """Half of the median's 95 % confidence interval, from the order of the values alone."""
    outside = max(0, math.floor((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1)
    ordered = sorted(values)
    return (ordered[-1 - outside] - ordered[outside]) / 2


def compare(bench: Bench, row: str, pid: int, ways: dict[str, Command], work: Work,
            switches: int = 0) -> None:
    work()
    for name, tier in ways.items():
        plains, recordings = [work()], []
        for _ in range(PIECES_PER_RUN * bench.runs):
            recordings.append(record(pid, tier, work))
            plains.append(work())
        pairs = [(one.seconds, (before + after) / 2)
                 for one, before, after in zip(recordings, plains, plains[1:])]
        slowdowns = [100 * (recorded / usual - 1) for recorded, usual in pairs]
        figures = {
            'slowdown, %': statistics.median(slowdowns), '±': margin(slowdowns),
            'writerd, % of a core': 100 * statistics.median(r.writerd_share for r in recordings),
            'KB/s': statistics.median(r.bytes_per_second for r in recordings) / 1000}
        if switches:
            figures['switches/s'] = switches / statistics.median(r.seconds for r in recordings)
            figures['added to a switch, µs'] = 1e6 / switches * statistics.median(
                recorded - usual for recorded, usual in pairs)
        bench.add(TITLE, f'{row}: {name}', figures)


@contextmanager
def workload(name: str, rounds: int) -> Iterator[tuple[int, Work]]:
    with subprocess.Popen(words([*NO_CAPABILITIES, WORKLOAD, name, rounds], PRODUCER_CPU),
                          text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        def work() -> float:
            assert process.stdout
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())
        yield process.pid, work


def computing(bench: Bench, ways: dict[str, Command]) -> None:
    with workload('compute', bench.count(4e4)) as (pid, work):
        compare(bench, 'computing', pid, ways, work)


def spinning(bench: Bench, ways: dict[str, Command]) -> None:
    """The interruptions of a computing thread alone, which vary far less than its speed."""
    with workload('spin', bench.count(4e5)) as (pid, work):
        compare(bench, 'spinning', pid, ways, work)


def switching(bench: Bench, ways: dict[str, Command]) -> None:
    rounds = bench.count(8e4)
    with workload('switch', rounds) as (pid, work):
        compare(bench, 'switching', pid, ways, work, 2 * rounds)


def redis(bench: Bench, ways: dict[str, Command]) -> None:
    if not have('redis-server', 'redis-benchmark'):
        return
    with tempfile.TemporaryDirectory(prefix='tracebus-bench-') as folder:
        socket, count = Path(folder) / 'redis.sock', bench.count(8e4)
        load = ['redis-benchmark', '-s', socket, '-q', '-t', 'get', '-n', count]
        with serving([*NO_CAPABILITIES, 'redis-server', '--port', 0, '--unixsocket', socket,
                      '--save', ''], ['redis-cli', '-s', socket, 'ping']) as pid:
            compare(bench, 'Redis GET', pid, ways,
                    lambda: count / number_in(r'([\d.]+) requests per second', load))


def postgres(bench: Bench, ways: dict[str, Command]) -> None:
    """It runs as a user of its own, whom only the top tier can watch."""
    if os.geteuid() != 0 or 'privileged' not in ways or not have(str(POSTGRES / 'pgbench')):
        return
    with tempfile.TemporaryDirectory(prefix='tracebus-bench-') as folder:
        shutil.chown(folder, 'postgres')
        user = ['setpriv', '--reuid=postgres', '--regid=postgres', '--init-groups']
        address, count = ['-h', folder, '-U', 'postgres'], bench.count(4e3)
        run([*user, POSTGRES / 'initdb', '--no-sync', '--auth=trust', f'{folder}/data'])
        load = [POSTGRES / 'pgbench', *address, '-S', '-n', '-c', 4, '-t', count, 'postgres']
        with serving([*user, POSTGRES / 'postgres', '-D', f'{folder}/data', '-k', folder, '-h', ''],
                     [POSTGRES / 'pg_isready', *address]) as pid:
            run([POSTGRES / 'pgbench', *address, '--initialize', 'postgres'])
            compare(bench, 'PostgreSQL SELECT', pid, {'privileged': ways['privileged']},
                    lambda: 4 * count / number_in(r'tps = ([\d.]+)', load))


def measure(bench: Bench, _: object) -> None:
    if have('pgrep') and SWITCHING.exists():
        for part in computing, spinning, redis, postgres, switching:
            part(bench, tiers())
