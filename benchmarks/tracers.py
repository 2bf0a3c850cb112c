"""Runs benchmarks/load.c through each tracer, and counts what reached the file."""
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import (BUILD, COLLECTOR_CPU, SOURCE, Command, Figures, Load, Recorder, cpu_seconds, run,
                 scratch, size_of, words)

LOAD = BUILD / 'benchmarks' / 'load'
LARGE_RING = ('--ring-size', '32M')
LOSSLESS = (*LARGE_RING, '--on-full', 'wait')


def account(figures: Figures, stored: float, size: int, collector_seconds: float) -> Figures:
    """Adds the ratios. Whatever was emitted and is not in the file is lost."""
    each = max(stored, 1)
    figures.update({'lost': figures['emitted'] - stored, 'bytes': size / each,
                    'collector ×': collector_seconds * 1e9 / each / figures['rdtsc']})
    if 'ns' in figures:
        figures['×'] = figures['least ×'] = figures['ns'] / figures['rdtsc']
    return figures


def bare(load: Command) -> Figures:
    """Work that emits nothing."""
    with scratch() as folder:
        figures = Load([f'{LOAD}-fprintf', *load], {'BENCH_LOG': str(folder / 'log')}).go().result()
    return account(figures, 0, 0, 0)


def fprintf(load: Command) -> Figures:
    with scratch() as folder:
        figures = Load([f'{LOAD}-fprintf', *load], {'BENCH_LOG': str(folder / 'log')}).go().result()
        lines = int(run(['wc', '-l', folder / 'log']).split()[0])
        return account(figures, lines, size_of(folder), 0)


def tracebus_into(folder: Path, load: Command, flags: Command = LARGE_RING,
                  variant: str = '') -> Figures:
    with Recorder(folder, *flags) as recorder:
        figures = Load([f'{LOAD}{variant}', *load], recorder.env).go().result()
    return account(figures, recorder.totals()['events'], size_of(folder), recorder.cpu)


def tracebus(load: Command, flags: Command = LARGE_RING, variant: str = '') -> Figures:
    with scratch() as folder:
        return tracebus_into(folder, load, flags, variant)


class Lttng:
    """Per-user buffers of 32 MiB for each CPU, the same room as tracebus's large ring."""

    def __init__(self, home: Path, daemon: 'subprocess.Popen[bytes]'):
        self.env = {'LTTNG_HOME': str(home), 'LTTNG_UST_ALLOW_BLOCKING': '1'}
        self.daemon = daemon
        self.load = home / 'load-lttng'
        run(['cc', '-O2', '-D_GNU_SOURCE', '-DWITH_LTTNG', '-DLTTNG_UST_TRACEPOINT_DEFINE',
             '-DLTTNG_UST_TRACEPOINT_CREATE_PROBES', f'-I{SOURCE}', SOURCE / 'benchmarks/load.c',
             SOURCE / 'benchmarks/callee.c', '-o', self.load, '-llttng-ust', '-ldl'])

    def command(self, *arguments: object) -> None:
        run(['lttng', '--no-sessiond', *arguments], self.env)

    def consumer_seconds(self) -> float:
        tasks = Path(f'/proc/{self.daemon.pid}/task')
        return sum(cpu_seconds(int(child)) for listing in tasks.glob('*/children')
                   for child in listing.read_text().split())

    def into(self, folder: Path, load: Command, blocking: bool = False) -> Figures:
        self.command('create', 'bench', f'--output={folder}')
        try:
            self.command('enable-channel', '--userspace', '--buffers-uid', '--subbuf-size=4M',
                         '--num-subbuf=8', *(['--blocking-timeout=inf'] if blocking else []), 'c')
            self.command('enable-event', '--userspace', '--channel=c', 'bench:*',
                         '--exclude=bench:off')
            self.command('start')
            producer = Load([self.load, *load], self.env)
            before = self.consumer_seconds()
            figures = producer.go().result()
            self.command('stop')
            seconds = self.consumer_seconds() - before
        finally:
            self.command('destroy')
        counts = run(['babeltrace2', folder, '-c', 'sink.utils.counter', '-p', 'step=+0'])
        stored = re.search(r'(\d+) Event message', counts)
        return account(figures, int(stored[1]) if stored else 0, size_of(folder), seconds)

    def measure(self, load: Command, blocking: bool = False) -> Figures:
        with scratch() as folder:
            return self.into(folder, load, blocking)


@contextmanager
def lttng_daemon() -> Iterator[Lttng]:
    with scratch() as home:
        env = {**os.environ, 'LTTNG_HOME': str(home)}
        daemon = subprocess.Popen(
            words(['lttng-sessiond', '--no-kernel', '--quiet'], COLLECTOR_CPU), env=env)
        try:
            lttng = Lttng(home, daemon)
            while daemon.poll() is None and subprocess.run(['lttng', '--no-sessiond', 'list'],
                                                           env=env, capture_output=True).returncode:
                time.sleep(0.1)
            if daemon.poll() is not None:
                raise SystemExit('bench: lttng-sessiond did not start; stop the one that is '
                                 'running, or run as another user')
            yield lttng
        finally:
            daemon.terminate()
            daemon.wait()
