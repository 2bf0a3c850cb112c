"""writerd itself: many producers, idle cost, ways of writing, and drain threads."""
import re
import signal
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rig import ALL_CPUS, Bench, Figures, Load, Recorder, cpu_seconds, scratch
from tracers import LARGE_RING, LOAD, LOSSLESS, Lttng, tracebus_into

SMALL_RING = {'TRACEBUS_RING_SIZE': '256K'}


def private_mib(pid: int) -> float:
    found = re.search(r'RssAnon:\s+(\d+)', Path(f'/proc/{pid}/status').read_text())
    return int(found[1]) / 1024 if found else 0


def crowd(bench: Bench, size: int) -> Figures:
    """One busy producer among idle ones: each has emitted once, and waits."""
    with scratch() as folder:
        with Recorder(folder, *LARGE_RING) as recorder, ExitStack() as idlers:
            pid = recorder.process.pid
            for _ in range(size - 1):
                idlers.callback(Load([LOAD, 'mean', 'mark', 1], recorder.env | SMALL_RING).close)
            producer = Load([LOAD, 'mean', 'mark', bench.count(3e7)], recorder.env)
            time.sleep(0.7)
            before, start = cpu_seconds(pid), time.perf_counter()
            time.sleep(2 * bench.scale)
            idle, seconds = cpu_seconds(pid), time.perf_counter() - start
            memory = private_mib(pid)
            figures = producer.go().result()
            busy = cpu_seconds(pid) - idle
        return {'idle % of a core': 100 * (idle - before) / seconds, 'idle MiB': memory,
                'mark ×': figures['ns'] / figures['rdtsc'],
                'writerd ×': busy * 1e9 / figures['emitted'] / figures['rdtsc'],
                'lost': figures['emitted'] + size - 1 - recorder.totals()['events']}


def all_busy(bench: Bench, size: int) -> Figures:
    """They share one core, so the cost is each one's own CPU time. Their rings are the default."""
    with scratch() as folder:
        with Recorder(folder, '--on-full', 'wait') as recorder:
            producers = [Load([LOAD, 'mean', 'mark', bench.count(5e7 / size)], recorder.env)
                         for _ in range(size)]
            before = cpu_seconds(recorder.process.pid)
            results = [producer.figures() for producer in [each.go() for each in producers]]
            time.sleep(0.15)  # past the next flush
            busy = cpu_seconds(recorder.process.pid) - before
            for producer in producers:
                producer.close()
        emitted = sum(result['emitted'] for result in results)
        rdtsc = min(result['rdtsc'] for result in results)
        return {'mark ×': sum(result['cpu_ns'] for result in results) / size / rdtsc,
                'writerd ×': busy * 1e9 / emitted / rdtsc,
                'lost': emitted - recorder.totals()['events']}


def scaling(bench: Bench, _: Lttng | None) -> None:
    for size in (1, 10, 100, 1000):
        bench.add('Processes on the bus, one of them busy', f'{size:,}',
                  bench.median(partial(crowd, bench, size)))
        bench.add('Processes on the bus, all busy', f'{size:,}',
                  bench.median(partial(all_busy, bench, size)))


def writing(bench: Bench, _: Lttng | None) -> None:
    def once(io: str, slow: bool) -> Figures:
        with scratch() as folder:
            # Every write to a file in such a folder waits for the disk.
            if slow and subprocess.run(['chattr', '+S', folder], capture_output=True).returncode:
                return {}
            figures = tracebus_into(folder, ['mean', 'mixed', bench.count(2e7)],
                                    [*LOSSLESS, '--io', io])
        return {'M/s': figures['emitted'] / bench.count(2e7) * 1e3 / figures['ns'],
                'writerd ×': figures['collector ×'], 'lost': figures['lost']}

    for slow in (False, True):
        for io in ('uring', 'pwrite'):
            bench.add('Ways of writing: the mixed load, waiting on a full ring',
                      f'{io}, {"synchronous disk" if slow else "page cache"}',
                      bench.median(partial(once, io, slow)))


def threads(bench: Bench, _: Lttng | None) -> None:
    """Full rings and a stopped writerd, so that two cores can show two drain threads."""
    def once(count: int) -> Figures:
        with scratch() as folder:
            with Recorder(folder, '--ring-size', '256M', '--threads', count, '--cpus', ALL_CPUS,
                          '--compress', 'zstd') as recorder:
                producers = [Load([LOAD, 'mean', 'mixed', bench.count(5e6)], recorder.env)
                             for _ in range(4)]
                recorder.process.send_signal(signal.SIGSTOP)
                emitted = sum(producer.go().result()['emitted'] for producer in producers)
                start = time.perf_counter()
                recorder.process.send_signal(signal.SIGCONT)
            seconds = time.perf_counter() - start
            return {'M/s': emitted / seconds / 1e6, 'lost': emitted - recorder.totals()['events']}

    for count in (1, 2):
        bench.add('Draining four full rings of the mixed load, with zstd', f'--threads {count}',
                  bench.median(partial(once, count)))
