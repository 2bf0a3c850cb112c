"""How fast each reading command is, and in how much memory."""
import json
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rig import (BUILD, TRACEBUS, Bench, Command, Figures, Load, Recorder, run, scratch, size_of,
                 timed)
from tracers import LOAD, Lttng

TITLE = 'Reading'


def commands(out: Path) -> dict[str, Command]:
    exports: dict[str, Command] = {
        f'export {form}': ['export', '--format', form, '-o', out if form == 'ctf' else '-']
        for form in ('perfetto', 'chrome', 'ctf', 'folded')}
    return {'verify': ['verify'], 'dump': ['dump'], 'dump jsonl': ['dump', '--format', 'jsonl'],
            'dump csv': ['dump', '--format', 'csv'], 'merge': ['merge', '-o', out],
            'stats': ['stats'], 'explain': ['explain', '--name', 'span'], **exports}


def record(folder: Path, work: str, producers: int, each: int, *flags: str) -> float:
    """Returns the number of events."""
    with Recorder(folder, '--on-full', 'wait', *flags) as recorder:
        loads = [Load([LOAD, 'mean', work, each], recorder.env) for _ in range(producers)]
        for load in [load.go() for load in loads]:
            load.result()
    return recorder.totals()['events']


def speed(bench: Bench, events: float, measure: Callable[[], Figures]) -> Figures:
    figures = bench.median(measure)
    return {'M/s': events / figures['seconds'] / 1e6, 'MiB': figures['MiB']}


def own(command: Command, trace: Path, out: Path) -> Figures:
    shutil.rmtree(out, ignore_errors=True)
    return timed([TRACEBUS, *command, trace])


def beside_peers(bench: Bench, lttng: Lttng | None) -> None:
    for work in ('mark', 'mixed'):
        with scratch() as folder:
            events = record(folder / 'own', work, 1, bench.count(2e7))
            for name in ('verify', 'dump'):
                bench.add(TITLE, f'{work}: tracebus {name}', speed(
                    bench, events, partial(timed, [TRACEBUS, name, folder / 'own'])))
            if not lttng:
                continue
            events = lttng.into(folder / 'ctf', ['mean', work, bench.count(1e6)], True)['emitted']
            for flags in (['-o', 'dummy'], list[str]()):
                bench.add(TITLE, ' '.join([f'{work}: babeltrace2', *flags]), speed(
                    bench, events, partial(timed, ['babeltrace2', *flags, folder / 'ctf'])))


def growth(bench: Bench, _: Lttng | None) -> None:
    """The mixed load of 64 processes: a usual input, ten times that, and that in tiny segments."""
    inputs: dict[str, tuple[float, list[str]]] = {
        '2 M events': (3e4, []), '20 M': (3e5, []),
        '20 M, 10,000 segments': (3e5, ['--segment-size', '14K', '--ring-size', '256K'])}
    for column, (each, flags) in inputs.items():
        with scratch() as folder:
            events = record(folder / 'own', 'mixed', 64, bench.count(each), *flags)
            bench.add('The inputs below', column, {
                'events': events, 'segments': len(list((folder / 'own').iterdir()))})
            for name, command in commands(folder / 'out').items():
                figures = speed(bench, events,
                                partial(own, command, folder / 'own', folder / 'out'))
                bench.add('Reading the mixed load of 64 processes', name,
                          {f'{column}: {unit}': value for unit, value in figures.items()})


def forget_cached(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open('rb') as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def window(bench: Bench, _: Lttng | None) -> None:
    """One second of the demo service, from amid 10 GB of the mixed load."""
    with scratch() as folder:
        with Recorder(folder, '--on-full', 'wait') as recorder:
            bulk = [LOAD, 'mean', 'mixed', bench.count(9e8)]
            Load(bulk, recorder.env).go().result()
            start = time.monotonic_ns()
            run([BUILD / 'examples/demo', 50000], recorder.env)
            Load(bulk, recorder.env).go().result()
        second = ['--from', start + 10**8, '--to', start + 11 * 10**8, folder]

        def once() -> Figures:
            forget_cached(folder)
            return timed([TRACEBUS, 'export', '--format', 'perfetto', '-o', '-', *second])

        events = json.loads(run([TRACEBUS, 'verify', '--format', 'json', *second]))['events']
        bench.add('One second to Perfetto, from a cold page cache', 'export --from --to',
                  {'input GB': size_of(folder) / 1e9, 'events': events, **bench.median(once)})
