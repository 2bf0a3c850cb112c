"""Runs writerd in each tier of --causes. What the machine allows is asked of the kernel itself."""
import functools
import os
import shutil
import subprocess

from harness import TRACEBUS, WRITERD, BusTest, program

SWITCHING = program('switching')
STALLS = program('stalls')
ORDINARY_USER = (['setpriv', '--reuid=61010', '--regid=61010', '--clear-groups']
                 if os.geteuid() == 0 else [])


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


@functools.cache
def may_watch_itself(*prefix, probe=SWITCHING):
    return works(*prefix, probe, 'probe-perf', '0')


@functools.cache
def may_watch_cpus(*prefix, probe=SWITCHING):
    return works(*prefix, probe, 'probe-perf', '-1')


def functions(event):
    return [frame.get('function') for frame in event['frames']]


class TierTest(BusTest):
    """A subclass names its `tier`. The lower ones run as an ordinary user, on copies of the
    programs, because the build folder may be closed to that user."""

    tier = None

    def setUp(self):
        super().setUp()
        self.env['TRACEBUS_RING_SIZE'] = '64K'
        self.tmp.chmod(0o1777)
        self.stalls, self.switching, self.command, self.writerd = (
            shutil.copy(path, self.tmp) for path in (STALLS, SWITCHING, TRACEBUS, WRITERD))
        self.user = [] if self.tier == 'privileged' else ORDINARY_USER
        self.confined = self.user
        if self.tier == 'proc':
            self.confined = [*self.user, self.switching, 'forbid-perf', 'exec']
        elif not may_watch_itself(*self.user, probe=self.switching):
            self.skipTest('this machine refuses perf_event_open')
        elif may_watch_cpus(*self.user, probe=self.switching) != (self.tier == 'privileged'):
            self.skipTest(f'this user cannot have the {self.tier} tier here')

    def start_causes(self, *flags):
        """`sh` drops the path of the build's writerd, for that of the copy."""
        return self.start_writerd('--causes', *flags, prefix=[
            *self.confined, 'sh', '-c', 'shift && exec "$0" "$@"', self.writerd])

    def start_stall(self, *names, through=(), path=None):
        """Returns the process once the first stall begins. Its own pid is `own_pid`."""
        process = self.spawn(*through, *self.user, path or self.stalls, *names)
        process.own_pid = int(process.stdout.readline())
        return process

    def release(self, process):
        process.stdin.write('\n')
        process.stdin.flush()

    def evidence(self, **options):
        return self.events('--kernel', status=None, **options)
