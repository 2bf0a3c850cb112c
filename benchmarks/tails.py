"""How long the commands take that look at every request, beside stats, on one core and on all."""
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rig import ALL_CPUS, BUILD, TRACEBUS, Bench, Command, Figures, run, scratch, timed

TITLE = 'Ten million requests'
BESIDE_STATS: dict[str, Command] = {
    'explain --tail 1%': ['explain', '--name', 'request', '--tail', '1%'],
    'report': ['report', '--name', 'request', '-o', '-']}
# For each trace: the style of requests.c, the flag of record, and the commands that run alone.
TRACES = {'scopes': ('scope', '--no-causes', ('stats', 'verify', 'spans')),
          'one thread': ('serial', '--no-causes', ('stats', 'spans')),
          'async spans': ('async', '--no-causes', ('stats', 'spans')),
          'flows': ('flow', '--no-causes', ('stats', 'spans')),
          'scopes with --causes': ('scope', '--causes', ())}


def alone(command: Command, trace: Path) -> Figures:
    """The ceiling is what the machine gives just then to one independent copy on each core."""
    line = [TRACEBUS, *command, trace]
    own, shared = timed(line), timed(line, ALL_CPUS)
    cpus = os.sched_getaffinity(0)
    with ThreadPoolExecutor(len(cpus)) as pool:
        copies = list(pool.map(partial(timed, line), cpus))
    return {'seconds': own['seconds'], 'speed-up': own['seconds'] / shared['seconds'],
            'ceiling': sum(own['seconds'] / copy['seconds'] for copy in copies), 'MiB': own['MiB']}


def beside_stats(command: Command, trace: Path) -> Figures:
    """The runs follow one another, so that the host's drift hits them alike."""
    all_cores, one = timed([TRACEBUS, 'stats', trace], ALL_CPUS), timed([TRACEBUS, 'stats', trace])
    own = alone(command, trace)
    return {**own, 'times stats': own['seconds'] / one['seconds'],
            'on all cores': own['seconds'] / own['speed-up'] / all_cores['seconds']}


def measure(bench: Bench, _: object) -> None:
    for title, (style, flag, plain) in TRACES.items():
        with scratch() as folder:
            run([TRACEBUS, 'record', flag, '-o', folder, '--', BUILD / 'benchmarks' / 'requests',
                 style, bench.count(1e7)], {'TRACEBUS_ON_FULL': 'wait'})
            for name, command in BESIDE_STATS.items():
                bench.add(TITLE, f'{title}: {name}',
                          bench.median(partial(beside_stats, command, folder)))
            for name in plain:
                bench.add(TITLE, f'{title}: {name}', bench.median(partial(alone, [name], folder)))
