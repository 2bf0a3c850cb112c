"""What the tests of faults share: exact accounts, and private mounts."""
import os
import signal
import struct
from collections import defaultdict

from harness import BusTest, parse_json, program, wait_for

HAZARDS = program('hazards')
AS_ROOT = ['--map-root-user'] if os.geteuid() else []

# From shm/layout.h. tests/unit/test_abi.c keeps them from changing.
REGION_FLAGS, REGION_TABLE_SIZE, REGION_RING_COUNT, TABLE = 28, 32, 256, 4096
REGION_BEING_WRITTEN, LOCK_READING = 640, 5
RING_HEAD, RING_DROPPED, RING_TAIL, RING_RECORDS = 128, 144, 256, 4096


def peek(path, offset, form='Q'):
    with open(path, 'rb') as file:
        return struct.unpack(form, os.pread(file.fileno(), struct.calcsize(form), offset))[0]


def poke(path, offset, data):
    with open(path, 'r+b') as file:
        os.pwrite(file.fileno(), data, offset)


def first_ring(region):
    return TABLE + peek(region, REGION_TABLE_SIZE)


def freeze(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


class FaultTest(BusTest):
    def hazard(self, *arguments, prefix=(), **options):
        """Returns how many events it emitted."""
        done = self.execute(*prefix, HAZARDS, *arguments, **options)
        self.assertEqual(done.stderr, '')
        self.assertNotIn('E', done.stdout, 'tbus_open failed')
        return int(done.stdout.split()[-1])

    def producer(self, prefix=(), **options):
        """One that is on the bus, and emits when asked."""
        process = self.spawn(*prefix, HAZARDS, 'on-demand', **options)
        self.ask(process, 0)
        return process

    def ask(self, producer, count):
        print(count, file=producer.stdin, flush=True)
        return int(producer.stdout.readline())

    def end(self, producer):
        producer.kill()
        producer.wait()

    def await_accounted(self, emitted):
        def accounted():
            done = self.tracebus('verify', '--format', 'json', self.dir, status=None)
            return done.stdout and sum(parse_json(done.stdout)[key] for key in ('events', 'lost'))
        wait_for(lambda: accounted() == emitted, f'{emitted} events')

    def await_message(self, text):
        wait_for(lambda: text in self.writerd_log(), f'writerd to say "{text}"')

    def check(self, emitted, lost=0):
        """Emitted = stored + lost, and each thread's events are in their places. `lost` is None
        if any number may be. Returns what programs emitted."""
        events = [e for e in self.events() if not e.get('name', '').startswith('tracebus.')]
        due = defaultdict(int)
        for event in events:
            if event.get('name') == 'count':
                self.assertEqual(event['fields']['n'], due[event['thread']], event)
            due[event['thread']] += event.get('count', 1)
        self.assertEqual(sum(due.values()), emitted)
        if lost is not None:
            self.assertEqual(sum(event.get('count', 0) for event in events), lost)
        return events

    def require_root(self):
        if self.execute('setpriv', '--reuid=61001', 'true', status=None).returncode != 0:
            self.skipTest('only root can act as other users')

    def unshare(self, *kinds):
        """The prefix of a command that is to run in new namespaces."""
        self.require('unshare', 'nsenter', 'mount')
        prefix = ['unshare', *AS_ROOT, *kinds]
        probe = self.execute(*prefix, 'true', status=None)
        if probe.returncode != 0:
            self.skipTest(f'namespaces are not allowed: {probe.stderr.strip()}')
        return prefix

    def private_mounts(self, script):
        """Returns the prefix for commands that are to see these mounts, and their root for us."""
        holder = self.spawn(*self.unshare('--mount'), 'sh', '-ec', f'{script}; echo; exec cat')
        if holder.stdout.readline() != '\n':
            self.skipTest(f'not allowed here: {script}')
        user = ['--user', '--preserve-credentials'] if AS_ROOT else []
        return ['nsenter', '--target', holder.pid, '--mount', *user], f'/proc/{holder.pid}/root'
