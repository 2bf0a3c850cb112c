"""What an event costs the program, the collector and the disk."""
import time
from collections.abc import Callable
from functools import partial

from rig import ALL_CPUS, BUILD, PRODUCER_CPU, Bench, Command, Figures, Load, Recorder, run, scratch
from tracers import LOAD, LOSSLESS, Lttng, bare, fprintf, tracebus

WORKS = {'mark': 'mark, one integer', 'span': 'span', 'text': 'mark with a string',
         'wide': 'mark, eight integers', 'mixed': 'mixed load'}
COST = 'Cost of an event'
STORED = ('collector ×', 'bytes', 'lost')
RANKS = ('p50', 'p90', 'p99', 'p99.9', 'p99.99', 'max')

Tracer = Callable[[Command], Figures]


def pick(figures: Figures, *keys: str) -> Figures:
    return {key: figures[key] for key in keys}


def peers(lttng: Lttng | None) -> dict[str, Tracer]:
    return {'LTTng-UST': lttng.measure, 'fprintf': fprintf} if lttng else {'fprintf': fprintf}


def mean(bench: Bench, lttng: Lttng | None) -> None:
    def add(row: str, tracer: Tracer, work: str, count: float, *columns: str) -> None:
        figures = bench.median(partial(tracer, ['mean', work, bench.count(count)]))
        bench.add(COST, row, pick(figures, 'ns', '×', 'least ×', *columns))

    add('rdtsc', bare, 'rdtsc', 2e7)
    add('clock_gettime', bare, 'gettime', 1e7)
    mark = WORKS['mark']
    add(f'{mark}: tracebus', tracebus, 'mark', 1e8, *STORED)
    add(f'{mark}: tracebus, shared library', partial(tracebus, variant='-shared'), 'mark', 1e8,
        *STORED)
    # In flight mode nothing drains the ring, so these time the producer alone.
    for work, title in (('mark', mark), ('triple', 'mark, three integers'),
                        ('text', WORKS['text'])):
        add(f'{title}: tracebus, flight mode', partial(tracebus, flags=['--flight']), work, 5e7)
    # A dropped event is a cheap one, so where writerd may fall behind the producer waits for it.
    waiting = partial(tracebus, flags=LOSSLESS)
    for work, title in WORKS.items():
        if work != 'mark':
            add(f'{title}: tracebus', waiting, work, 2e7, *STORED)
        if work in ('mark', 'mixed'):
            add(f'{title}: tracebus, zstd', partial(tracebus, flags=[*LOSSLESS, '--compress=zstd']),
                work, 2e7, *STORED)
        for name, tracer in peers(lttng).items():
            add(f'{title}: {name}', tracer, work, 3e6, *STORED)
    add('stack of 5 frames: tracebus', waiting, 'stack', 2e7, *STORED)
    add('disabled site: tracebus', tracebus, 'disabled', 5e8)
    if lttng:
        add('disabled site: LTTng-UST', lttng.measure, 'disabled', 5e8)


def tail(bench: Bench, lttng: Lttng | None) -> None:
    tracers: dict[str, Tracer] = {'the timer alone': bare, 'tracebus': tracebus, **peers(lttng)}
    for title, method, count, ranks in (
            ('One mark, timed alone (ns, with the timer)', 'tail', 3e6, RANKS),
            ('One mark from cold caches (ns, with the timer)', 'cold', 100, RANKS[:2])):
        for name, tracer in tracers.items():
            work = 'nothing' if tracer is bare else 'mark'
            figures = bench.median(partial(tracer, [method, work, bench.count(count)]))
            bench.add(title, name, pick(figures, *ranks, 'lost'))


def setup(bench: Bench, _: Lttng | None) -> None:
    def once() -> Figures:
        with scratch() as folder, Recorder(folder) as recorder:
            lines = run([BUILD / 'benchmarks/setup'], recorder.env, PRODUCER_CPU).splitlines()
        return {step: float(time) for time, step in (line.split(' ', 1) for line in lines)}

    for step, microseconds in bench.median(once).items():
        bench.add('Set-up', step, {'µs': microseconds})
    sections = run(['size', '-A', BUILD / 'libbus/libbus.so']).split()
    bench.add('Size', 'libbus .text', {'KiB': int(sections[sections.index('.text') + 1]) / 1024})


def burst_from_idle(count: int) -> Figures:
    with scratch() as folder:
        with Recorder(folder) as recorder:
            producer = Load([LOAD, 'mean', 'mark', count], recorder.env)
            time.sleep(0.25)
            producer.go().result()
        return recorder.totals()


def rate(bench: Bench, lttng: Lttng | None) -> None:
    title = 'Rate to file, one producer'

    def add(row: str, measure: Callable[[], Figures]) -> Figures:
        figures = bench.median(measure)
        bench.add(title, row, {'M/s': 1e3 / figures['ns'], 'lost': figures['lost']})
        return figures

    marks = ['mean', 'mark', bench.count(5e7)]
    add('tracebus, 32 MiB ring', partial(tracebus, marks))
    add('tracebus, default ring, waiting', partial(tracebus, marks, ['--on-full', 'wait']))
    if lttng:
        add('LTTng-UST, blocking', partial(lttng.measure, ['mean', 'mark', bench.count(3e6)], True))
    for millions in (100, 50, 25, 10, 5):
        paced = ['mean', 'mark', bench.count(millions * 5e5), millions * 1e6]
        if add(f'tracebus, defaults, paced at {millions} M/s',
               partial(tracebus, paced, []))['lost'] == 0:
            break
    for count in (125_000, 250_000, 1_000_000):
        bench.add('A burst at full speed, into the default ring of an idle writerd',
                  f'{count:,} marks', pick(bench.median(partial(burst_from_idle, count)), 'lost'))


def service(bench: Bench, _: Lttng | None) -> None:
    """The demo and writerd share all the cores. Runs alternate, so that drift hits each alike."""
    requests = bench.count(3e4)

    def seconds(env: dict[str, str]) -> float:
        return float(run([BUILD / 'examples/demo', requests], env).split()[3])

    def traced(*flags: str) -> float:
        with scratch() as folder, Recorder(folder, '--cpus', ALL_CPUS, *flags) as recorder:
            return seconds(recorder.env)

    def once() -> Figures:
        return {'every site disabled': traced('--enable=-*'), 'recording': traced(),
                'recording with --sched': traced('--sched')}

    medians = bench.median(once)
    for row, time_taken in medians.items():
        bench.add('The demo service, 18 events a request', row, {
            'requests/s': requests / time_taken,
            '% slower': 100 * (time_taken / medians['every site disabled'] - 1)})
