"""How long things take to arrive: an event in a segment or on a screen, and a filter's change."""
import json
import random
import subprocess
import time

from rig import TRACEBUS, Bench, Figures, Load, Recorder, run, scratch, size_of, words
from tracers import LOAD, Lttng

TRIES = 20


def milliseconds_since(start: int) -> float:
    return (time.monotonic_ns() - start) / 1e6


def measure(bench: Bench, _: Lttng | None) -> None:
    """A load emits one event as it starts. Random pauses keep it out of step with the polls."""
    delays: dict[str, list[float]] = {'a lone event is in the segment': [],
                                      'dump --follow has printed it': [],
                                      'tracebus enable has run': []}
    stored, printed, enabled = delays.values()
    with scratch() as folder, Recorder(folder) as recorder, subprocess.Popen(
            words([TRACEBUS, 'dump', '--follow', '--format', 'jsonl', '--name', 'mark', folder]),
            stdout=subprocess.PIPE) as follower:
        assert follower.stdout
        for _try in range(max(int(TRIES * bench.scale), 2)):
            time.sleep(0.2 + random.random() / 10)
            size = size_of(folder)
            load = Load([LOAD, 'mean', 'mark', 1], recorder.env)
            while size_of(folder) == size:
                time.sleep(0.001)
            written = time.monotonic_ns()
            emitted = json.loads(follower.stdout.readline())['ts']
            printed.append(milliseconds_since(emitted))
            stored.append((written - emitted) / 1e6)
            start = time.monotonic_ns()
            run([TRACEBUS, 'enable', 'mark'], recorder.env)
            enabled.append(milliseconds_since(start))
            load.close()
        follower.terminate()
    for row, times in delays.items():
        figures: Figures = {'median ms': sorted(times)[len(times) // 2], 'max ms': max(times)}
        bench.add('Time until', row, figures)
