#!/usr/bin/env python3
"""usage: load.py PATH...

Loads segments, or folders of them, into the tables of schema.sql: in any order, any number of
times. CLICKHOUSE_URL names the server's HTTP interface; CLICKHOUSE_USER and CLICKHOUSE_PASSWORD
are optional. docs/fleet.md has the recipe.

Status 0 means that the shards have the rows, so the segments may be deleted. Damage is reported,
and the rest is loaded. A span across segments counts once all of them are loaded, and only complete
spans count. The loader follows each thread alone: it leaves out a scope that ends on another thread
and knows nothing of tasks. It applies no --offset, and is far slower than writerd.
"""
import bisect
import http.client
import json
import os
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

Event = dict[str, Any]  # a line of `tracebus dump`
Thread = tuple[str, str, str]  # host, stream and thread

BATCH_BYTES = 32 << 20
THREADS_PER_QUERY = 1000
TIMEOUT = 300  # seconds
FILTER_NOTICE = 'tracebus.filter'
COMMON = ('host', 'process', 'process_name', 'pid', 'thread', 'thread_name', 'tid', 'stream', 'seq')
NO_DETAIL = {*COMMON, 'ts', 'name', 'fields', 'kind', 'cpu', 'id', 'id_text', 'id_key', 'reason',
             'mono', 'stamp'}
TAB_SEPARATED = str.maketrans({'\\': '\\\\', '\t': '\\t', '\n': '\\n', '\r': '\\r', '\0': '\\0'})

to_json = json.JSONEncoder(ensure_ascii=False, separators=(',', ':')).encode


class Server:
    """Users' text travels as data, never as SQL."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.rows: dict[str, bytearray] = defaultdict(bytearray)
        self.headers = {header: os.environ[variable] for header, variable in (
            ('X-ClickHouse-User', 'CLICKHOUSE_USER'), ('X-ClickHouse-Key', 'CLICKHOUSE_PASSWORD'))
            if variable in os.environ}

    def post(self, body: bytes, **settings: str) -> bytes:
        url = f'{self.url}?{urllib.parse.urlencode(settings)}'
        request = urllib.request.Request(url, body, self.headers)
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            return bytes(response.read())

    def add(self, table: str, *cells: object) -> None:
        line = '\t'.join([cell.translate(TAB_SEPARATED) if isinstance(cell, str) else str(cell)
                          for cell in cells])
        self.rows[table] += f'{line}\n'.encode()
        if len(self.rows[table]) >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        """Returns once the shards have the rows, so that success lets the segment be deleted."""
        while self.rows:
            table, rows = self.rows.popitem()
            self.post(bytes(rows), query=f'INSERT INTO tracebus.{table}_all FORMAT TabSeparated',
                      insert_distributed_sync='1')

    def select(self, query: str) -> Iterator[Event]:
        answer = self.post(f'{query} FORMAT JSONEachRow'.encode(),
                           output_format_json_quote_64bit_integers='0')
        return map(json.loads, answer.splitlines())

    def runs(self, threads: list[str]) -> Iterator[Event]:
        for at in range(0, len(threads), THREADS_PER_QUERY):
            ids = ','.join(map(literal, threads[at:at + THREADS_PER_QUERY]))
            yield from self.select(
                f'SELECT * FROM tracebus.runs_all WHERE thread IN ({ids}) ORDER BY seq, next_seq')

    def filter_changes(self, host: str, since: int) -> list[int]:
        return [row['ts'] for row in self.select(
            "SELECT ts FROM tracebus.events_all FINAL WHERE kind = 'mark' AND id = 0 "
            f"AND host = {literal(host)} AND name = '{FILTER_NOTICE}' "
            f'AND time >= toDateTime({since // 10**9}) ORDER BY ts')]


def literal(text: str) -> str:
    return "'" + ''.join(f'\\x{byte:02x}' for byte in text.encode()) + "'"


def seconds(ts: int) -> str:
    return f'{max(ts, 0) // 10**9:010}'


def common_cells(event: Event, ts: int) -> list[object]:
    return [seconds(ts), ts, *[event[key] for key in COMMON], event.get('name', ''),
            to_json(event.get('fields') or {})]


def add_event(server: Server, event: Event) -> None:
    details = {key: value for key, value in event.items() if key not in NO_DETAIL}
    server.add('events', *common_cells(event, event['ts']), event['kind'], event.get('cpu', -1),
               event.get('id', 0), float(event.get('value', 0)), event.get('count') or 0,
               event.get('reason', ''), to_json(details))
    if event['kind'] == 'span':
        server.add('spans', *common_cells(event, event['start']), event['dur'], '{}')


def add_span(server: Server, begin: Event, end: Event, filter_changes: list[int]) -> None:
    if filter_changes and 'scope' not in end:
        first, last = (bisect.bisect(filter_changes, edge['ts']) for edge in (begin, end))
        if last - first >= 2:
            return  # turning its name off and on may have hidden an end and the next begin
    server.add('spans', *common_cells(begin, begin['ts']), max(end['mono'] - begin['mono'], 0),
               to_json(end['fields']))


def edges_of(event: Event) -> Iterator[Event]:
    """The begins and ends that an event shows. Those that were lost have no name."""
    for kind in ('end', 'begin'):
        for nth in range(event.get(f'lost_{kind}s', 0)):
            yield {'kind': kind, 'name': None, 'seq': event['seq'], 'nth': nth}
    if event['kind'] in ('begin', 'end') and (event.get('scope') != 'stray' or 'stamp' in event):
        yield event


class Run:
    """A stretch of one thread's events, from `seq` to before `next_seq`, with no unknown hole."""

    def __init__(self, seq: int, ts: int = 0) -> None:
        self.seq = self.next_seq = seq
        self.ts = ts
        self.loose: list[Event] = []  # edges whose fate depends on what came before the run
        self.open: list[Event] = []
        self.names: Counter[str] = Counter()

    def pop(self) -> Event:
        self.names[self.open[-1]['name']] -= 1
        return self.open.pop()

    def take(self, edge: Event) -> Event | None:
        """Returns the begin of the span that this completes, by the rules of `tracebus stats`."""
        name = edge['name']
        if edge['kind'] == 'begin':
            self.open.append(edge)
            self.names[name] += 1
        elif 'stamp' in edge:
            return self.take_named(edge)
        elif self.open and None in (name, self.open[-1]['name']):
            self.pop()
        elif not self.names[name]:
            self.end_unknown(edge)
        else:
            sound = True
            while (begin := self.pop())['name'] != name:
                sound &= begin['name'] is not None  # or that may have been the true begin
            return begin if sound else None
        return None

    def take_named(self, end: Event) -> Event | None:
        """The end of a scope that is not the innermost has its begin's stamp, and cuts nothing."""
        for place in reversed(range(len(self.open))):
            if (self.open[place]['name'], self.open[place].get('stamp')) == (end['name'],
                                                                             end['stamp']):
                self.names[end['name']] -= 1
                return self.open.pop(place)
        self.loose.append(end)
        return None

    def end_unknown(self, end: Event) -> None:
        """If it closes a span from before the run, it cuts all that are open here."""
        self.loose += [*self.open, end]
        self.open.clear()
        self.names.clear()


class Chain(Run):
    """Runs that follow or overlap one another, from the first that is known."""

    def end_unknown(self, end: Event) -> None:
        """It closes nothing."""

    def extend(self, seq: int, next_seq: int, edges: list[Event]) -> Iterator[tuple[Event, Event]]:
        loose = {(edge['seq'], edge.get('nth')) for edge in edges if edge['kind'] == 'begin'}
        while self.open and (top := self.open[-1])['seq'] >= seq:
            if (top['seq'], top.get('nth')) in loose:
                break
            self.pop()  # it lies in the overlap, and the new run has dealt with it
        for edge in edges:
            if edge['seq'] >= self.next_seq and (begin := self.take(edge)):
                yield begin, edge
        self.next_seq = next_seq


def add_run(server: Server, thread: Thread, run: Run) -> None:
    server.add('runs', seconds(run.ts), *thread, run.seq, run.next_seq,
               to_json(run.loose + run.open))


def dump(path: str) -> Iterator[Event]:
    command = ['tracebus', 'dump', '--format', 'jsonl', '--sequence', '--clock', 'real', '--', path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        yield from map(json.loads, process.stdout or ())
    if process.returncode not in (0, 3):  # damage has been reported, and no retry would mend it
        sys.exit(1)


def load_events(server: Server, path: str) -> dict[Thread, range]:
    """Stores events, the spans within them and the runs. Returns each thread's numbers."""
    runs: dict[Thread, Run] = {}
    firsts: dict[Thread, int] = {}
    filter_changes: dict[str, list[int]] = defaultdict(list)
    for event in dump(path):
        add_event(server, event)
        if event.get('name') == FILTER_NOTICE:
            filter_changes[event['host']].append(event['ts'])
        if event['kind'].startswith('switch') or event.get('reason', 'full') != 'full':
            continue  # nobody knows what such a loss did to the spans, so it leaves a hole
        thread, seq = (event['host'], event['stream'], event['thread']), event['seq']
        run = runs.get(thread)
        if not run or run.next_seq != seq:
            if run:
                add_run(server, thread, run)
            run = runs[thread] = Run(seq, event['ts'])
            firsts.setdefault(thread, seq)
        run.next_seq += event.get('count', 1)
        for edge in edges_of(event):
            if begin := run.take(edge):
                add_span(server, begin, edge, filter_changes[event['host']])
    for thread, run in runs.items():
        add_run(server, thread, run)
    server.flush()
    return {thread: range(firsts[thread], run.next_seq) for thread, run in runs.items()}


def chain_runs(server: Server, loaded: dict[Thread, range]) -> Iterator[tuple[Event, Event]]:
    """Chains all the runs of these threads, and yields the spans that touch the new numbers."""
    chains: dict[Thread, Chain] = {}
    for row in server.runs(sorted({thread for _, _, thread in loaded})):
        thread = row['host'], row['stream'], row['thread']
        chain, new = chains.get(thread), loaded.get(thread)
        if not chain or row['seq'] > chain.next_seq:
            chain = chains[thread] = Chain(row['seq'])
        if not new or row['next_seq'] <= chain.next_seq:
            continue
        for begin, end in chain.extend(row['seq'], row['next_seq'], json.loads(row['edges'])):
            if begin['seq'] < new.stop and end['seq'] >= new.start:
                yield begin, end


def load(server: Server, path: str) -> None:
    spans = list(chain_runs(server, load_events(server, path)))
    spans.sort(key=lambda span: int(span[0]['ts']))
    filter_changes: dict[str, list[int]] = {}
    for begin, end in spans:
        if begin['host'] not in filter_changes:
            filter_changes[begin['host']] = server.filter_changes(begin['host'], begin['ts'])
        add_span(server, begin, end, filter_changes[begin['host']])
    server.flush()


def main(paths: list[str]) -> None:
    url = os.environ.get('CLICKHOUSE_URL', '')
    if not paths or paths[0] in ('-h', '--help'):
        print(__doc__, end='', file=sys.stdout if paths else sys.stderr)
        sys.exit(0 if paths else 2)
    if not url.startswith(('http://', 'https://')) or '@' in url or '?' in url:
        sys.exit('load.py: set CLICKHOUSE_URL to http://HOST:PORT or https://HOST:PORT')
    server = Server(url.rstrip('/') + '/')
    try:
        for path in paths:
            load(server, path)
    except urllib.error.HTTPError as error:
        cause = error.read(500).decode(errors='replace').partition('\n')[0]
        sys.exit(f'load.py: check the user, the shards and schema.sql; ClickHouse says {cause!r}')
    except FileNotFoundError:
        sys.exit('load.py: cannot run tracebus; put it on PATH')
    except (OSError, http.client.HTTPException) as error:
        sys.exit(f'load.py: no answer from {url} ({error}); check CLICKHOUSE_URL and the server')


if __name__ == '__main__':
    main(sys.argv[1:])
