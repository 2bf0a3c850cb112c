"""docs/servers.md: explain names real stalls of Redis and PostgreSQL, under load."""
import contextlib
import os
import re
import time

from harness import PATIENCE, parse_json, wait_for
from probing import ProbeTest
from servers import URGENT, Postgres, Redis

HOG = 'sha256sum'


class Stalls:
    """A subclass gives stall_and_check()."""

    def setUp(self):
        super().setUp()
        if self.execute(*URGENT, 'true', status=None).returncode != 0:
            self.skipTest('real-time priority is not ours to give')
        self.windows = {}

    @contextlib.contextmanager
    def stall(self, name):
        began = time.monotonic()
        yield
        self.windows[name] = '--from', f'{began:.9f}', '--to', f'{time.monotonic():.9f}'

    def run_time(self, pid):
        with open(f'/proc/{pid}/schedstat') as counters:
            return int(counters.read().split()[0])

    def take_cpu_from(self, pid, start_work):
        """Once the work has begun, a more urgent process computes on its CPU for a while."""
        allowed = os.sched_getaffinity(pid)
        os.sched_setaffinity(pid, {max(allowed)})
        hog = self.spawn('chrt', '--fifo', 3, 'sh', '-c', 'echo; read _; exec timeout 0.3 '
                         f'taskset -c {max(allowed)} chrt --fifo 2 {HOG} /dev/zero')
        hog.stdout.readline()
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(3))
        try:
            before = self.run_time(pid)
            start_work()
            wait_for(lambda: self.run_time(pid) > before + 10e6, 'the work to begin')
            hog.stdin.close()
        finally:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        hog.wait(PATIENCE)
        os.sched_setaffinity(pid, allowed)

    def test_five_stalls(self):
        """A writerd that the host starves misses the stack of a wait, and the answer is vague."""
        for _ in range(3):
            self.vague = []
            self.stall_and_check()
            if not self.vague:
                break
            self.doCleanups()
            self.setUp()
        self.assertEqual(self.vague, [])

    def check(self, span, expected):
        """Each stall's sentence has its cause, and the hog is blamed for no other."""
        for name, (pattern, *selection) in expected.items():
            with self.subTest(stall=name):
                told = self.tracebus('explain', '--name', span, *selection, *self.windows[name],
                                     self.dir).stdout
                if not re.search(pattern, told.partition('\n')[0]):
                    self.vague.append((pattern, told))
                self.assertEqual(HOG in told, name == 'hog', told)
        stats = parse_json(self.tracebus('stats', '--format', 'json', self.dir).stdout)
        self.assertEqual(self.verify()['lost'], 0)
        return {row['name']: row['count'] for row in stats['spans']}[span]


class RedisStalls(Stalls, ProbeTest):
    def stall_and_check(self):
        redis = Redis(self)
        redis.ask('debug', 'populate', 300_000, 'key', 500)
        recording = self.attach(redis.pid, '--span', redis.SPAN, '--span', 'flushAppendOnlyFile')
        load = redis.load()
        wait_for(lambda: 'cmdstat_get' in redis.ask('info', 'commandstats'), 'the load')
        with self.stall('command'):
            redis.ask('keys', '*x*')
        with self.stall('sleep'):
            redis.ask('debug', 'sleep', 0.1)
        with self.stall('fork'):
            redis.ask('bgsave')
        redis.ask('flushall', 'async')  # which ends the snapshot
        load.kill()
        with self.stall('hog'):
            self.take_cpu_from(redis.pid, lambda: self.spawn(
                'redis-cli', '-s', redis.socket, 'eval', 'for i = 1, 1e7 do end', 0))
            redis.ask('ping')
        redis.ask('config', 'set', 'appendonly', 'yes', 'appendfsync', 'always')
        wait_for(lambda: 'aof_rewrite_in_progress:0' in redis.ask('info') and
                 'aof_rewrite_scheduled:0' in redis.ask('info'), 'the log')
        redis.load()
        with self.stall('write'):
            redis.ask('-x', 'set', 'big', input='x' * (8 << 20))
        self.detach(recording)

        self.assertGreater(self.check('command', {
            'command': ['running in keysCommand'], 'sleep': ['sleeping .* debugCommand'],
            'fork': ['in the kernel in clone from redisFork'], 'hog': [f'preempted.* {HOG}']}), 100)
        self.check('flushAppendOnlyFile', {'write': [r'\b(fdatasync|write) from']})


class PostgresStalls(Stalls, ProbeTest):
    def stall_and_check(self):
        postgres = Postgres(self, '--work_mem=256MB', '--max_parallel_workers_per_gather=0')
        postgres.ask('create table words as select md5(i::text) from generate_series(1, 200000) i')
        holder, worker = postgres.connect(), postgres.connect()
        holder_pid, worker_pid = (int(postgres.tell(session, 'select pg_backend_pid();'))
                                  for session in (holder, worker))
        postgres.load()
        recording = self.attach(postgres.pid, '--span', postgres.SPAN)
        wait_for(lambda: postgres.ask('select count(*) > 20 from pgbench_history') == 't\n', 'load')
        update = 'update pgbench_branches set bbalance = 0'
        with self.stall('lock'):
            postgres.tell(holder, f'begin; {update} returning 1;')
            waiter = postgres.connect()
            print(update + ' returning 2;', file=waiter.stdin, flush=True)
            wait_for(lambda: postgres.ask('select 1 from pg_locks where not granted'), 'the wait')
            postgres.tell(holder, 'select pg_sleep(0.5); commit;')
            waiter.stdout.readline()
        with self.stall('sort'):
            postgres.ask('select from (table words limit 50000) w order by row(md5) offset 49999')
        with self.stall('sleep'):
            postgres.ask('select 1/0', 'select pg_sleep(0.2)')
        with self.stall('hog'):
            self.take_cpu_from(worker_pid, lambda: print(
                'select count(md5(md5)) from words;', file=worker.stdin, flush=True))
            worker.stdout.readline()
        with self.stall('checkpoint'):
            postgres.ask('checkpoint')
        self.detach(recording)

        self.assertGreater(self.check('query', {
            'lock': [f'XactLockTableWait in heap_update, woken by postgres {holder_pid}, which was '
                     r'.* under pg_sleep .* sql="select pg_sleep\(0.5\);"',
                     '--where', f'sql={update} returning 2;'],
            'sort': ['running in .*(sort|cmp).* for sql="select from'], 'sleep': ['pg_sleep'],
            'hog': [f'preempted.* {HOG}'],
            'checkpoint': [r'RequestCheckpoint, woken by postgres \d+',
                           '--where', 'sql=checkpoint']}), 50)
