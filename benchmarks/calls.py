"""Function tracing: tracebus's two adapters beside uftrace and XRay's flight recorder."""
import os
import re
import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from events import COST, STORED, pick
from reading import TITLE as READING, speed
from rig import (BUILD, COLLECTOR_CPU, SOURCE, TRACEBUS, Bench, Command, Figures, Load, Recorder,
                 cpu_seconds, have, run, scratch, size_of, timed)
from tracers import LOSSLESS, Lttng, account

Tracer = Callable[[Path, int], Figures]


def flags_of(package: str, which: str) -> list[str]:
    flags = shlex.split(run(['pkg-config', which, package],
                            {'PKG_CONFIG_PATH': str(BUILD / 'meson-uninstalled')}))
    return flags + [f'-Wl,-rpath,{flag[2:]}' for flag in flags if flag.startswith('-L')]


def build(binary: Path, compiler: str, traced: Command, linked: Command) -> Path:
    """benchmarks/load.c, with only its callee instrumented."""
    common = [compiler, '-O2', '-D_GNU_SOURCE', f'-I{SOURCE}', f'-I{SOURCE}/include']
    run([*common, *traced, '-c', SOURCE / 'benchmarks/callee.c', '-o', f'{binary}.o'])
    run([*common, '-c', SOURCE / 'benchmarks/load.c', '-o', f'{binary}-load.o',
         *(flag for flag in linked if str(flag).startswith('-D'))])
    run([compiler, f'{binary}-load.o', f'{binary}.o', '-o', binary, *linked])
    return binary


def adapter(binary: Path, env: dict[str, str], folder: Path, count: int) -> Figures:
    with Recorder(folder, *LOSSLESS) as recorder:
        figures = Load([binary, 'mean', 'call', count], recorder.env | env).go().result()
    return account(figures, recorder.totals()['events'], size_of(folder), recorder.cpu)


def uftrace(binary: Path, folder: Path, count: int) -> Figures:
    load = Load(['uftrace', 'record', '--no-libcall', '--no-event', '--buffer=4M',
                 '-d', folder / 'data', binary, 'mean', 'call', count])
    pid = load.process.pid
    for thread in Path(f'/proc/{pid}/task').iterdir():
        os.sched_setaffinity(int(thread.name), {COLLECTOR_CPU})
    before = cpu_seconds(pid)
    figures = load.go().figures()
    seconds = cpu_seconds(pid) - before
    load.close()
    calls = re.search(r'(\d+) +callee', run(['uftrace', 'report', '-d', folder / 'data']))
    size = sum(path.stat().st_size for path in folder.glob('data/*.dat'))
    return account(figures, 2 * int(calls[1]) if calls else 0, size, seconds)


def xray_fdr(binary: Path, folder: Path, count: int) -> Figures:
    """Its buffers hold the whole run, and are written at exit: it has no collector."""
    figures = Load([binary, 'mean', 'call', count], {
        'XRAY_OPTIONS': f'xray_logfile_base={folder}/',
        'XRAY_FDR_OPTIONS': f'func_duration_threshold_us=0 buffer_size={1 << 20} '
                            f'buffer_max={count // 50000 + 2}'}, quiet=True).go().result()
    records = run(['llvm-xray', 'fdr-dump', *folder.iterdir()])
    return account(figures, records.count('<Function '), size_of(folder), 0)


def cost(bench: Bench, row: str, tracer: Tracer, count: float, *columns: str) -> None:
    def once() -> Figures:
        with scratch() as folder:
            return tracer(folder, bench.count(count))

    bench.add(COST, row, pick(bench.median(once), 'ns', '×', 'least ×', *columns))


def summary(bench: Bench, row: str, tracer: Tracer, count: float,
            command: Callable[[Path], Command]) -> None:
    with scratch() as folder:
        events = tracer(folder, bench.count(count))['emitted']
        bench.add(READING, f'calls: {row}', speed(bench, events, partial(timed, command(folder))))


def measure(bench: Bench, _: Lttng | None) -> None:
    with scratch() as binaries:
        def own(compiler: str, package: str) -> Path:
            return build(binaries / package, compiler, flags_of(package, '--cflags'),
                         flags_of(package, '--libs'))

        adapters = {'tracebus': own('gcc', 'libbus-functions')}
        if have('clang'):
            adapters['tracebus, XRay'] = own('clang', 'libbus-xray')
        for name, binary in adapters.items():
            cost(bench, f'function call: {name}', partial(adapter, binary, {}), 2e7, *STORED)
        if have('uftrace'):
            peer = partial(uftrace, build(binaries / 'pg', 'gcc', ['-pg', '-mfentry'],
                                          ['-DWITH_UFTRACE']))
            cost(bench, 'function call: uftrace', peer, 5e6, *STORED)
            summary(bench, 'uftrace report', peer, 5e6,
                    lambda folder: ['uftrace', 'report', '-d', folder / 'data'])
        summary(bench, 'tracebus stats', partial(adapter, adapters['tracebus'], {}), 2e7,
                lambda folder: [TRACEBUS, 'stats', folder])
        if have('clang', 'llvm-xray'):
            fdr = build(binaries / 'fdr', 'clang',
                        ['-fxray-instrument', '-fxray-instruction-threshold=1'],
                        ['-DWITH_XRAY_FDR', '-fxray-instrument', '-fxray-modes=xray-fdr'])
            cost(bench, 'function call: XRay FDR', partial(xray_fdr, fdr), 2e6, 'bytes', 'lost')
        for name, binary in adapters.items():
            cost(bench, f'call under a minimum duration: {name}',
                 partial(adapter, binary, {'TRACEBUS_MIN_DURATION': '1s'}), 2e7)
            cost(bench, f'disabled call: {name}',
                 partial(adapter, binary, {'TRACEBUS_ENABLE': '-function'}), 1e8)
