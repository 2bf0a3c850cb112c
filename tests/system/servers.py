"""Debian's own Redis and PostgreSQL, unmodified, on Unix sockets in a scratch folder."""
import os
import shutil
import socket
import subprocess
from pathlib import Path

from harness import PATIENCE, wait_for

POSTGRES = max(Path('/usr/lib/postgresql').glob('*/bin'), default=Path('/nowhere'))
# Or on a busy machine, every stall would mostly be a wait for a CPU.
URGENT = ['chrt', '--fifo', 1]
QUIET = {'stdout': subprocess.DEVNULL, 'stderr': subprocess.DEVNULL}


def accepts_connections(path):
    with socket.socket(socket.AF_UNIX) as client:
        return client.connect_ex(str(path)) == 0


class Redis:
    SPAN = 'command=processCommand'

    def __init__(self, test):
        test.require('redis-server', 'redis-cli', 'redis-benchmark')
        self.test = test
        self.socket = test.tmp / 'redis.sock'
        self.pid = test.spawn(*URGENT, 'redis-server', '--port', 0, '--unixsocket', self.socket,
                              '--dir', test.tmp, '--save', '', '--rdbcompression', 'no',
                              '--enable-debug-command', 'yes', **QUIET).pid
        wait_for(lambda: accepts_connections(self.socket), 'Redis')

    def ask(self, *command, **options):
        return self.test.execute('redis-cli', '-e', '-s', self.socket, *command, **options).stdout

    def load(self):
        return self.test.spawn('redis-benchmark', '-s', self.socket, '-c', 2, '-t', 'get', '-l',
                               **QUIET)


class Postgres:
    SPAN = 'query=postgresql:query__start..query__done,sql=arg0:str'

    def __init__(self, test, *settings):
        test.require(POSTGRES / 'postgres', POSTGRES / 'pgbench')
        self.test = test
        folder = test.tmp / 'postgres'
        folder.mkdir()
        test.tmp.chmod(0o755)
        shutil.chown(folder, 'postgres')
        test.env.update(PGHOST=str(folder), PGUSER='postgres', PGDATA=str(folder / 'data'))
        user = {'user': 'postgres', 'cwd': folder}
        test.execute(POSTGRES / 'initdb', '--no-sync', '--auth=trust', '--locale=C', **user)
        server = test.spawn(POSTGRES / 'postgres', '-k', folder, '-h', '', '--jit=off',
                            '--autovacuum=off', *settings, **user, **QUIET)
        test.addCleanup(server.wait, PATIENCE)
        test.addCleanup(os.kill, server.pid, 3)  # SIGQUIT, which also ends its children
        self.pid = server.pid
        test.execute(*URGENT[:2], '--pid', URGENT[2], self.pid)
        wait_for(lambda: test.execute(POSTGRES / 'pg_isready', status=None).returncode == 0,
                 'PostgreSQL')
        test.execute(POSTGRES / 'pgbench', '--initialize')

    def ask(self, *statements):
        commands = [word for statement in statements for word in ('-c', statement)]
        return self.test.execute(POSTGRES / 'psql', '-XAtq', *commands).stdout

    def connect(self):
        """A session that reads statements from its stdin."""
        return self.test.spawn(POSTGRES / 'psql', '-XAtq')

    def tell(self, session, statements):
        """Returns the first line of the answer."""
        print(statements, file=session.stdin, flush=True)
        return session.stdout.readline()

    def load(self):
        return self.test.spawn(POSTGRES / 'pgbench', '--no-vacuum', '--client=2', '--rate=300',
                               '--builtin=simple-update', f'--time={PATIENCE}', **QUIET)
