"""Time and memory as threads, processes and sites grow tenfold. It runs the tests' programs."""
from functools import partial

from rig import BUILD, TRACEBUS, Bench, Command, Figures, Recorder, scratch, timed
from tracers import Lttng

PROGRAMS = BUILD / 'tests' / 'programs'

# A name, the command without its count, the usual count, the events for each, and the ring.
CROWDS: list[tuple[str, Command, int, int, str]] = [
    ('short threads', [PROGRAMS / 'hazards', 'short-threads'], 20_000, 1, '4M'),
    ('live threads', [PROGRAMS / 'hazards', 'live-threads'], 200, 2, '4M'),
    ('short processes', [PROGRAMS / 'hazards', 'short-processes'], 1000, 1, '32K'),
    ('sites', [PROGRAMS / 'api', 'names'], 10_000, 2, '16M')]


def once(command: Command, emitted: int, ring: str) -> Figures:
    with scratch() as folder:
        with Recorder(folder, '--ring-size', ring) as recorder:
            program = timed(['env', *(f'{k}={v}' for k, v in recorder.env.items()), *command])
        reader = timed([TRACEBUS, 'verify', folder])
        return {'program s': program['seconds'], 'program MiB': program['MiB'],
                'writerd s': recorder.cpu, 'writerd MiB': recorder.peak_mib,
                'verify s': reader['seconds'], 'verify MiB': reader['MiB'],
                'lost': emitted - recorder.totals()['events']}


def measure(bench: Bench, _: Lttng | None) -> None:
    for name, command, usual, events, ring in CROWDS:
        for count in bench.count(usual), bench.count(10 * usual):
            bench.add('Crowds', f'{count:,} {name}',
                      bench.median(partial(once, [*command, count], count * events, ring)))
