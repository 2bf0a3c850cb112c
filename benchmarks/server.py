"""Packing and reading the trace of a real server, so that neither is tuned to a generator."""
import os
import socket
import subprocess
from pathlib import Path

from rig import (BUILD, COLLECTOR_CPU, PRODUCER_CPU, TRACEBUS, Bench, Figures, Load, Recorder, have,
                 run, scratch, size_of, timed, words)
from tracers import LOAD, LOSSLESS, Lttng

PROBE = BUILD / 'benchmarks' / 'server_probe.so'
COMMANDS = 'set,get,incr,lpush,rpop,sadd,hset,zadd,lrange_100'


def serve(requests: int, env: dict[str, str]) -> None:
    with socket.create_server(('127.0.0.1', 0)) as free:
        port = free.getsockname()[1]
    command = ['env', f'LD_PRELOAD={PROBE}', 'redis-server', '--bind', '127.0.0.1', '--port', port,
               '--save', '']
    with subprocess.Popen(words(command, PRODUCER_CPU), env={**os.environ, **env}, text=True,
                          stdout=subprocess.PIPE) as server:
        assert server.stdout
        try:
            if not any('Ready to accept' in line for line in server.stdout):
                raise SystemExit('bench: redis-server did not start')
            run(['redis-benchmark', '-h', '127.0.0.1', '-p', port, '-n', requests, '-r', 100000,
                 '-t', COMMANDS, '-q'], cpu=COLLECTOR_CPU)
        finally:
            server.terminate()
            server.stdout.read()


def record_and_read(bench: Bench, folder: Path) -> Figures:
    with Recorder(folder / 'idle') as idle:
        rdtsc = Load([LOAD, 'mean', 'nothing', 10**7], idle.env).go().result()['rdtsc']
    trace = folder / 'trace'
    with Recorder(trace, *LOSSLESS) as recorder:
        serve(bench.count(5e4), recorder.env)
    events = recorder.totals()['events']
    return {'events': events, 'bytes': size_of(trace) / events,
            'writerd ×': recorder.cpu * 1e9 / events / rdtsc,
            **{f'{command} M/s': events / timed([TRACEBUS, command, trace])['seconds'] / 1e6
               for command in ('verify', 'stats', 'dump')}}


def measure(bench: Bench, _: Lttng | None) -> None:
    def once() -> Figures:
        with scratch() as folder:
            return record_and_read(bench, folder)

    if have('redis-server', 'redis-benchmark'):
        bench.add('The trace of a real server', 'Redis: nine commands from 50 clients',
                  bench.median(once))
