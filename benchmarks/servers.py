"""What attaching costs Debian's own Redis and PostgreSQL, under their own benchmarks."""
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rig import (COLLECTOR_CPU, PRODUCER_CPU, TRACEBUS, Bench, Command, Figures, have, run, scratch,
                 size_of, words)

TITLE = 'Servers under record --attach'
POSTGRES = max(Path('/usr/lib/postgresql').glob('*/bin'), default=Path('/nowhere'))

Load = Callable[[], tuple[int, float]]  # makes requests, and returns their number and rate


@contextmanager
def serving(command: Command, is_ready: Command) -> Iterator[int]:
    """The server has one core. Its clients and writerd share another."""
    server = subprocess.Popen(words(command, PRODUCER_CPU), cwd='/', stdout=subprocess.DEVNULL,
                              stderr=subprocess.DEVNULL)
    try:
        while subprocess.run(words(is_ready), capture_output=True).returncode != 0:
            if server.poll() is not None:
                raise SystemExit(f'bench: {words(command)} did not start')
            time.sleep(0.05)
        yield server.pid
    finally:
        server.terminate()
        server.wait()


def cpu_of_family(pid: int) -> float:
    """Seconds, with those of the children that have ended."""
    fields = Path(f'/proc/{pid}/stat').read_text().rpartition(') ')[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf('SC_CLK_TCK')


def loaded(pid: int, load: Load) -> Figures:
    """The rate may be the clients' limit, so the server's own time for a request is given too."""
    before = cpu_of_family(pid)
    requests, rate = load()
    time.sleep(0.1)  # for the server to collect its children
    return {'requests/s': rate, 'server µs': (cpu_of_family(pid) - before) / requests * 1e6}


def recorded(pid: int, flags: Command, load: Load) -> Figures:
    with scratch() as folder, subprocess.Popen(
            words([TRACEBUS, 'record', '-o', folder, '--attach', pid, *flags], COLLECTOR_CPU),
            stderr=subprocess.PIPE, text=True) as record:
        assert record.stderr
        if not any('recording process' in line for line in record.stderr):
            raise SystemExit('bench: record could not attach')
        start = time.perf_counter()
        figures = loaded(pid, load)
        seconds = time.perf_counter() - start
        record.terminate()
        record.communicate()
        return {**figures, 'MB/s': size_of(folder) / seconds / 1e6}


def compare(bench: Bench, name: str, pid: int, span: str, load: Load) -> None:
    """The ways take turns, so that a change in the machine's speed falls on all alike."""
    ways: dict[str, Command] = {'--causes': [], '--span': ['--no-causes', '--span', span],
                                '--causes --span': ['--span', span]}
    rounds = [{'not recorded': {**loaded(pid, load), 'MB/s': 0.0},
               **{way: recorded(pid, flags, load) for way, flags in ways.items()}}
              for _ in range(bench.runs)]
    for way in rounds[0]:
        figures = {key: statistics.median(one[way][key] for one in rounds)
                   for key in rounds[0][way]}
        figures['slower %'] = 100 - 100 * statistics.median(
            one[way]['requests/s'] / one['not recorded']['requests/s'] for one in rounds)
        bench.add(TITLE, f'{name}, {way}', figures)


def number_in(pattern: str, command: Command) -> float:
    return float(re.findall(pattern, run(command, cpu=COLLECTOR_CPU))[-1])


def redis(bench: Bench, folder: Path) -> None:
    socket = folder / 'redis.sock'
    with serving(['redis-server', '--port', 0, '--unixsocket', socket, '--save', ''],
                 ['redis-cli', '-s', socket, 'ping']) as pid:
        count = bench.count(500_000)
        command = ['redis-benchmark', '-s', socket, '-q', '-t', 'get', '-n', count]
        compare(bench, 'Redis GET', pid, 'processCommand',
                lambda: (count, number_in(r'([\d.]+) requests per second', command)))


def postgres(bench: Bench, folder: Path) -> None:
    shutil.chown(folder, 'postgres')
    user = ['setpriv', '--reuid=postgres', '--regid=postgres', '--init-groups']
    address: Command = ['-h', folder, '-U', 'postgres']
    run([*user, POSTGRES / 'initdb', '--no-sync', '--auth=trust', folder / 'data'])
    with serving([*user, POSTGRES / 'postgres', '-D', folder / 'data', '-k', folder, '-h', ''],
                 [POSTGRES / 'pg_isready', *address]) as pid:
        run([POSTGRES / 'pgbench', *address, '--initialize', 'postgres'])
        count = bench.count(15_000)
        command = [POSTGRES / 'pgbench', *address, '-S', '-n', '-c', 4, '-t', count, 'postgres']
        compare(bench, 'PostgreSQL SELECT', pid,
                'postgresql:query__start..query__done,sql=arg0:str',
                lambda: (4 * count, number_in(r'tps = ([\d.]+)', command)))


def measure(bench: Bench, _lttng: object) -> None:
    if os.geteuid() != 0:
        print('bench: skipping the servers, as --span needs root')
        return
    for server, programs in [(redis, ['redis-server', 'redis-benchmark']),
                             (postgres, [str(POSTGRES / 'pgbench')])]:
        if have(*programs):
            with tempfile.TemporaryDirectory(prefix='tracebus-bench-') as folder:
                server(bench, Path(folder))
