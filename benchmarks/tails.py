"""How long the commands take that look at every request, beside stats, on one core and on all."""
from functools import partial
from pathlib import Path

from rig import ALL_CPUS, BUILD, TRACEBUS, Bench, Command, Figures, run, scratch, timed

TITLE = 'Ten million requests'
TRACES = {'scopes': ('scope', '--no-causes'), 'async spans': ('async', '--no-causes'),
          'flows': ('flow', '--no-causes'), 'scopes with --causes': ('scope', '--causes')}
COMMANDS: dict[str, Command] = {
    'explain --tail 1%': ['explain', '--name', 'request', '--tail', '1%'],
    'report': ['report', '--name', 'request', '-o', '-']}
PLAIN_COMMANDS: dict[str, Command] = {'stats': ['stats'], 'verify': ['verify'], 'spans': ['spans']}


def beside_stats(command: Command, trace: Path) -> Figures:
    """The four runs follow one another, so that the host's drift hits them alike."""
    one, own = timed([TRACEBUS, 'stats', trace]), timed([TRACEBUS, *command, trace])
    shared = timed([TRACEBUS, *command, trace], ALL_CPUS)
    all_cores = timed([TRACEBUS, 'stats', trace], ALL_CPUS)
    return {'seconds': own['seconds'], 'times stats': own['seconds'] / one['seconds'],
            'on all cores': shared['seconds'] / all_cores['seconds'],
            'speed-up': own['seconds'] / shared['seconds'], 'MiB': own['MiB']}


def alone(command: Command, trace: Path) -> Figures:
    own, shared = timed([TRACEBUS, *command, trace]), timed([TRACEBUS, *command, trace], ALL_CPUS)
    return {**own, 'speed-up': own['seconds'] / shared['seconds']}


def measure(bench: Bench, _: object) -> None:
    for title, (style, flag) in TRACES.items():
        with scratch() as folder:
            run([TRACEBUS, 'record', flag, '-o', folder, '--', BUILD / 'benchmarks' / 'requests',
                 style, bench.count(1e7)], {'TRACEBUS_ON_FULL': 'wait'})
            for name, command in COMMANDS.items():
                bench.add(TITLE, f'{title}: {name}',
                          bench.median(partial(beside_stats, command, folder)))
            for name, command in PLAIN_COMMANDS.items() if title == 'scopes' else ():
                bench.add(TITLE, f'{title}: {name}', bench.median(partial(alone, command, folder)))
