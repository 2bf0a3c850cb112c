"""Measures tracebus beside its peers. docs/performance.md has the method."""
import argparse
import json
import os
import platform
import re
import resource
from contextlib import nullcontext
from pathlib import Path

import calls
import causes
import crowds
import daemon
import delays
import events
import reading
import server
import servers
import tails
from report import chart, markdown
from rig import BUILD, Bench, have
from tracers import lttng_daemon

PARTS = {'mean': events.mean, 'calls': calls.measure, 'tail': events.tail, 'setup': events.setup,
         'rate': events.rate, 'service': events.service, 'scaling': daemon.scaling,
         'writing': daemon.writing, 'threads': daemon.threads, 'delays': delays.measure,
         'crowds': crowds.measure, 'reading': reading.beside_peers, 'growth': reading.growth,
         'window': reading.window, 'causes': causes.measure, 'server': server.measure,
         'servers': servers.measure, 'tails': tails.measure}


def machine() -> str:
    model = re.search(r'model name\s*: (.*)', Path('/proc/cpuinfo').read_text())
    return (f'{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, '
            f'Linux {platform.release().split("-")[0]}')


def main() -> None:
    parser = argparse.ArgumentParser(prog='./dev bench', description=__doc__)
    parser.add_argument('parts', nargs='*', metavar='PART', help=f'any of: {", ".join(PARTS)}')
    parser.add_argument('--runs', type=int, default=5, help='for each median (5)')
    parser.add_argument('--scale', type=float, default=1, help='of every count, such as 0.1')
    parser.add_argument('--out', type=Path, default=BUILD / 'bench.json',
                        help='the JSON, with the chart beside it (build/bench.json)')
    options = parser.parse_args()
    for part in set(options.parts) - set(PARTS):
        parser.error(f'there is no part {part!r}; choose from {", ".join(PARTS)}')
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    bench = Bench(options.runs, options.scale)
    print(machine())
    with lttng_daemon() if have('lttng', 'babeltrace2') else nullcontext() as lttng:
        for part in options.parts or PARTS:
            shown = {title: len(table) for title, table in bench.tables.items()}
            PARTS[part](bench, lttng)
            for title, table in bench.tables.items():
                if len(table) > shown.get(title, 0):
                    print('\n' + markdown(title, dict(list(table.items())[shown.get(title, 0):])),
                          flush=True)

    options.out.write_text(json.dumps({'machine': machine(), 'runs': bench.runs,
                                       'scale': bench.scale, 'tables': bench.tables},
                                      indent=1, ensure_ascii=False) + '\n')
    if events.COST in bench.tables:
        options.out.with_suffix('.svg').write_text(chart(bench.tables[events.COST]))
    print(f'\nwrote {options.out}')


if __name__ == '__main__':
    main()
