"""Measures a span with one field in Python, beside those of the peers that are installed.

    PYTHONPATH=build/bindings/python build/tools/tracebus record -o /tmp/trace --no-causes -- \\
        python3 benchmarks/python/span_cost.py

The rows take turns, and each figure is the median of its rounds. It includes the loop.
"""
import importlib
import subprocess
import sys
import sysconfig
import tempfile
import timeit
from pathlib import Path
from statistics import median

ROUNDS = 21
SECONDS = 0.03  # for each row in a round
YARDSTICK = 'An empty `with`, on one object of a C type'

# What a row needs, its set-up, and the statement.
ROWS = {
    YARDSTICK: ('empty', 'block = empty.Empty()', 'with block: pass'),
    'The same, on a new object': ('empty', '', 'with empty.Empty(): pass'),
    'tracebus, an int': ('tracebus', 'assert tracebus.open()',
                         'with tracebus.span("db.query", rows=3): pass'),
    'tracebus, a str': ('tracebus', '', 'with tracebus.span("db.query", table="users"): pass'),
    'tracebus, a decorated call': ('tracebus', 'call = tracebus.span("call", rows=3)(lambda: 0)',
                                   'call()'),
    'VizTracer': ('viztracer',
                  'tracer = viztracer.VizTracer(verbose=0, log_sparse=True, register_global=False)',
                  'with tracer.log_event("db.query"): pass'),
    'OpenTelemetry SDK, with no exporter':
        ('opentelemetry.sdk.trace',
         'tracer = opentelemetry.sdk.trace.TracerProvider().get_tracer("bench")',
         'with tracer.start_as_current_span("db.query", attributes={"rows": 3}): pass'),
}


def make_timers() -> dict[str, tuple[timeit.Timer, int]]:
    timers = {}
    for title, (module, setup, statement) in ROWS.items():
        try:
            importlib.import_module(module)
        except ImportError:
            print(f'{module} is not installed', file=sys.stderr)
            continue
        names: dict[str, object] = {}
        exec(f'import {module}\n{setup}', names)
        timer = timeit.Timer(statement, globals=names)
        timer.timeit(1000)
        timers[title] = timer, int(SECONDS * 1000 / timer.timeit(1000)) + 1
    return timers


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(['cc', '-O2', '-shared', '-fPIC', f'-I{sysconfig.get_path("include")}',
                        '-o', f'{folder}/empty.so', Path(__file__).with_name('empty.c')],
                       check=True)
        sys.path.append(folder)
        timers = make_timers()
    rounds = [{title: timer.timeit(count) / count * 1e9 for title, (timer, count) in timers.items()}
              for _ in range(ROUNDS)]
    costs = {title: median(costs[title] for costs in rounds) for title in timers}
    print('| | ns | Times the first |\n|---|---|---|')
    for title, cost in costs.items():
        print(f'| {title} | {cost:,.0f} | {cost / costs[YARDSTICK]:.1f} |')


if __name__ == '__main__':
    main()
