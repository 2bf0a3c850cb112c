"""What --causes costs in each tier: a computing program, Redis, and a thread that keeps switching.

Each run does the same work without `tracebus record` and then under it in each tier, so that a
change in the machine's speed falls on all alike. The program has one CPU, Redis's client has
another, and writerd runs wherever the scheduler puts it.
"""
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rig import (BUILD, COLLECTOR_CPU, PRODUCER_CPU, TRACEBUS, Bench, Command, Figures,
                 cpu_seconds, have, run, scratch, size_of, words)

TITLE = 'The cost of --causes'
WORKLOAD = BUILD / 'benchmarks' / 'workload'
SWITCHING = BUILD / 'tests' / 'programs' / 'switching'
NO_CAPABILITIES = ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] if os.geteuid() == 0 else []


@dataclass
class Outcome:
    seconds: float = 0
    writerd_seconds: float = 0
    size: int = 0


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


@contextmanager
def started(command: Command, tier: Command | None, outcome: Outcome
            ) -> Iterator['subprocess.Popen[str]']:
    with scratch() as folder:
        record = [] if tier is None else [*tier, TRACEBUS, 'record', '-o', folder, '--']
        with subprocess.Popen(words([*record, *words(command, PRODUCER_CPU)]), text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL) as process:
            yield process
        outcome.size = size_of(folder)


@contextmanager
def counting_writerd(record: int, outcome: Outcome) -> Iterator[None]:
    pids = subprocess.run(words(['pgrep', '-P', record, '-x', 'writerd']), text=True,
                          capture_output=True).stdout.split()
    time.sleep(0.2)  # writerd reads the kernel's symbols once, at its start
    before = sum(cpu_seconds(int(pid)) for pid in pids)
    yield
    outcome.writerd_seconds = sum(cpu_seconds(int(pid)) for pid in pids) - before


def run_workload(name: str, rounds: int, tier: Command | None) -> Outcome:
    outcome = Outcome()
    with started([WORKLOAD, name, rounds], tier, outcome) as process:
        assert process.stdin and process.stdout
        process.stdout.readline()
        with counting_writerd(process.pid, outcome):
            print(file=process.stdin, flush=True)
            outcome.seconds = float(process.stdout.readline())
    return outcome


def run_redis(requests: int, tier: Command | None) -> Outcome:
    with socket.create_server(('127.0.0.1', 0)) as probe:
        port = probe.getsockname()[1]
    outcome = Outcome()
    server = ['redis-server', '--bind', '127.0.0.1', '--port', port, '--save', '']
    with started(server, tier, outcome) as process:
        assert process.stdout
        try:
            if not any('Ready to accept' in line for line in process.stdout):
                raise SystemExit('bench: redis-server did not start')
            with counting_writerd(process.pid, outcome):
                rows = run(['redis-benchmark', '-h', '127.0.0.1', '-p', port, '-n', requests,
                            '-r', 100000, '-t', 'set,get', '--csv'], cpu=COLLECTOR_CPU)
        finally:
            process.terminate()
            process.stdout.read()
    outcome.seconds = sum(requests / float(row.split('"')[3]) for row in rows.splitlines()[1:])
    return outcome


def compare(bench: Bench, row: str, work: Callable[[Command | None], Outcome],
            switches: int = 0) -> None:
    ways = tiers()
    runs = [{'none': work(None), **{name: work(tier) for name, tier in ways.items()}}
            for _ in range(bench.runs)]

    def figures(plain: Outcome, traced: Outcome) -> Figures:
        found = {'slowdown, %': 100 * (traced.seconds / plain.seconds - 1),
                 'writerd, % of a core': 100 * traced.writerd_seconds / traced.seconds,
                 'KB/s': traced.size / traced.seconds / 1000}
        if switches:
            found['switches/s'] = switches / traced.seconds
            found['added to a switch, µs'] = 1e6 * (traced.seconds - plain.seconds) / switches
        return found
    for name in ways:
        samples = [figures(outcomes['none'], outcomes[name]) for outcomes in runs]
        bench.add(TITLE, f'{row}: {name}',
                  {key: statistics.median(sample[key] for sample in samples) for key in samples[0]})


def computing(bench: Bench) -> None:
    compare(bench, 'computing', lambda tier: run_workload('compute', bench.count(1e5), tier))


def serving(bench: Bench) -> None:
    if have('redis-server', 'redis-benchmark'):
        compare(bench, 'Redis', lambda tier: run_redis(bench.count(1e5), tier))


def switching(bench: Bench) -> None:
    rounds = bench.count(2e5)
    compare(bench, 'switching', lambda tier: run_workload('switch', rounds, tier), 2 * rounds)


def measure(bench: Bench, _: object) -> None:
    if have('pgrep') and SWITCHING.exists():
        for part in computing, serving, switching:
            part(bench)
