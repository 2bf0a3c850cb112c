"""Measures the timeline's error, and what --sched costs.

Each mark is emitted between two calls of clock_gettime, and its time is compared with theirs. One
program also runs under both tracebus and perf, whose times for the same switches are compared.
"""
import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from rig import BUILD, TRACEBUS, WRITERD, cpu_seconds, have

CLOCKED = BUILD / 'tests' / 'programs' / 'clocked'
SWITCHING = BUILD / 'tests' / 'programs' / 'switching'
NO_CAPABILITIES = ['setpriv', '--bounding-set=-all', '--inh-caps=-all'] if os.geteuid() == 0 else []


def run(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, capture_output=True,
                          text=True).stdout


def events(trace: Path, clock: str = 'mono') -> list[Any]:
    lines = run(TRACEBUS, 'dump', '--format=jsonl', '--clock', clock, trace).splitlines()
    return [json.loads(line) for line in lines]


@contextmanager
def writerd(trace: Path, *flags: str) -> Iterator[int]:
    command = [*NO_CAPABILITIES, str(WRITERD), f'--dir={trace}', '--ready-fd=1', *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        assert daemon.stdout
        daemon.stdout.readline()
        try:
            yield daemon.pid
        finally:
            daemon.terminate()


def show_brackets(title: str, trace: Path) -> None:
    for clock in 'mono', 'raw', 'boot', 'real':
        found = events(trace, clock)
        margins = [(mark['ts'] - read['fields']['before'], read['fields']['after'] - mark['ts'])
                   for mark, read in zip(found, found[1:]) if read['fields'].get('clock') == clock]
        print(f'{title}, {clock}: {len(margins)} brackets of {median(map(sum, margins)):.0f} ns; '
              f'{median((a - b) / 2 for a, b in margins):+.0f} ns from the middle; '
              f'at worst {max(max(0, -a, -b) for a, b in margins)} ns outside')


def against_clock_gettime(scratch: Path, wait: float) -> None:
    for source in 'auto', 'monotonic':
        run(TRACEBUS, 'record', '--clock', source, '-o', scratch / source, '--',
            CLOCKED, 'bracket', 3000, 1000)
        show_brackets(f'--clock {source}', scratch / source)
    run(CLOCKED, 'bracket', 3000, 1000)
    time.sleep(wait)
    run(WRITERD, '--once', '--dir', scratch / 'late')
    show_brackets(f'recovered after {wait:g} s', scratch / 'late')


def against_perf(scratch: Path) -> None:
    trace, data = scratch / 'faults', scratch / 'perf.data'
    run(TRACEBUS, 'record', '--sched', '-o', trace, '--', 'perf', 'record', '-k',
        'CLOCK_MONOTONIC_RAW', '--switch-events', '-e', 'page-faults:u', '-c', 1, '-d', '-N', '-o',
        data, '--', CLOCKED, 'faults', 10000)
    script = run('perf', 'script', '-i', data, '--ns', '--show-switch-events', '-F', 'time,addr')
    faults = {int(address, 16): int(seconds + nanoseconds) for seconds, nanoseconds, address
              in re.findall(r'(\d+)\.(\d{9}): +([0-9a-f]+) *$', script, re.M)}
    found = events(trace, 'raw')
    edges = [event for event in found if event['name'] == 'fault']
    margins = [(faults[page] - begin['ts'], end['ts'] - faults[page])
               for begin, end in zip(edges[::2], edges[1::2])
               if (page := begin['fields']['page']) in faults]
    print(f'perf: {sum(min(margin) < 0 for margin in margins)} of {len(margins)} faults outside '
          f'their span; at least {min(a for a, _ in margins)} ns after its begin and '
          f'{min(b for _, b in margins)} ns before its end')

    def while_faulting(times: list[int]) -> list[int]:
        return [ts for ts in times if edges[0]['ts'] < ts < edges[-1]['ts']]
    theirs = while_faulting([int(seconds + nanoseconds) for seconds, nanoseconds
                             in re.findall(r'(\d+)\.(\d{9}): PERF_RECORD_SWITCH', script)])
    ours = while_faulting([event['ts'] for event in found if event['kind'].startswith('switch')])
    apart = sorted(abs(a - b) for a, b in zip(ours, theirs))
    print(f'perf: {len(theirs)} switches, and {len(ours)} here; apart by {median(apart):.0f} ns, '
          f'99 % within {apart[len(apart) * 99 // 100]} ns')


def time_to_watch(scratch: Path) -> None:
    with writerd(scratch / 'watch', '--sched', '--ring-size=32K'):
        for _ in range(100):
            run(*NO_CAPABILITIES, CLOCKED, 'bracket', 100, 50)
    first: dict[tuple[str, bool], int] = {}
    for event in events(scratch / 'watch'):
        if event['kind'] != 'lost':
            first.setdefault((event['process'], event['kind'].startswith('switch')), event['ts'])
    delays = sorted(ts - first[process, False] for (process, switch), ts in first.items() if switch)
    print(f'first switch of {len(delays)} of 100 processes: {median(delays) / 1e6:.2f} ms after '
          f'the first event, at worst {delays[-1] / 1e6:.2f} ms')


def idle_cost(scratch: Path) -> None:
    idlers = [subprocess.Popen([*NO_CAPABILITIES, SWITCHING, 'nap', 'wait'], stdin=subprocess.PIPE,
                               stdout=subprocess.DEVNULL,
                               env={**os.environ, 'TRACEBUS_RING_SIZE': '32K'}) for _ in range(100)]
    for flags in (), ('--sched',):
        with writerd(scratch / 'idle', *flags) as pid:
            time.sleep(2)
            before = cpu_seconds(pid)
            time.sleep(3)
            print(' '.join(['idle writerd', *flags]) + ', 100 processes: '
                  f'{100 * (cpu_seconds(pid) - before) / 3:.2f} % of a core')
    for idler in idlers:
        idler.communicate()
    run(WRITERD, '--once', '--dir', scratch / 'idle')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--wait', type=float, default=10, help='seconds before the recovery (10)')
    options = parser.parse_args()
    os.environ['TRACEBUS_BUS'] = f'timeline-{os.getpid()}'
    with tempfile.TemporaryDirectory() as scratch:
        against_clock_gettime(Path(scratch), options.wait)
        if have('perf'):
            against_perf(Path(scratch))
        time_to_watch(Path(scratch))
        idle_cost(Path(scratch))


if __name__ == '__main__':
    main()
