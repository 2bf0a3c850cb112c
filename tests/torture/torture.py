"""Kills producers and writerd, at random and at every named step, then checks every event.

Meanwhile rings grow, processes fork, segments rotate, the disk fills, writerd is stopped, and
snapshots and collects come and go. Through ptrace it then kills at each system call of every step,
and at each instruction of publishing and releasing. Each event must be whole, in order and stored
once, each loss must be exact, and no shared memory may be left.

The seed fixes each choice. The instants also depend on the scheduler, so a replay is close but not
identical; the kills at named steps replay exactly. Options after -- go to writerd.
"""
import argparse
import collections
import contextlib
import ctypes
import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get('TRACEBUS_BUILD', Path(__file__).parents[2] / 'build')).resolve()
WRITERD = BUILD / 'writerd/writerd'
TRACEBUS = BUILD / 'tools/tracebus'
VICTIM, CHECKER, KILLER = (BUILD / 'tests/torture' / name
                           for name in ('victim', 'checker', 'killer'))
UNSHARE = ['unshare', '--mount', *(['--map-root-user'] if os.geteuid() else [])]
PR_SET_CHILD_SUBREAPER = 36
VICTIMS_AT_ONCE = 4
MAX_ROUNDS = 200
KILLED_INSIDE, KILLED_ON_RETURN, UNSUPPORTED = 0, 3, 77

# The step's name, who is killed, in which function, and at each of what.
STEPS = [
    ('attach', VICTIM, 'tbus_open', 'calls'),
    ('publish', VICTIM, 'watched_events', 'instructions'),
    ('claim', WRITERD, 'host_open', 'calls'),
    ('create', WRITERD, 'folder_create_segment', 'calls'),
    ('write', WRITERD, 'disk_submit', 'calls'),
    ('release', WRITERD, 'cursor_release', 'instructions'),
    ('rotate', WRITERD, 'segment_writer_seal', 'calls'),
    ('seal', WRITERD, 'folder_seal_segment', 'calls'),
    ('reclaim', WRITERD, 'tbus_region_discard', 'calls'),
    ('recover', WRITERD, 'recover_folder', 'calls'),
]


class Failure(Exception):
    pass


class Rig:
    """A bus, a folder for writerd, and an archive of every segment that was ever sealed there."""

    def __init__(self, home, options):
        self.home, self.disk, self.archive = home, home / 'disk', home / 'archive'
        self.dir, self.ledger = self.disk / 'trace', home / 'ledger'
        self.disk.mkdir()
        self.archive.mkdir()
        self.snapshots, self.collected = home / 'snapshots', home / 'collected'
        self.snapshots.mkdir()
        self.collected.mkdir()
        self.bus = home.name
        self.env = {k: v for k, v in os.environ.items() if not k.startswith('TRACEBUS_')}
        self.env['TRACEBUS_BUS'] = self.bus
        self.writerd = [WRITERD, '--dir', self.dir, '--segment-size', '256K', '--keep-age', '1d',
                        *options]
        self.flight = [WRITERD, '--flight', '--dir', self.snapshots, *options]
        self.collector = [WRITERD, '--collect', '--dir', self.collected, *options]
        self.log = open(home / 'log', 'a')
        self.archived = set()
        self.counts = collections.Counter()

    def start(self, *command, **settings):
        return subprocess.Popen([str(word) for word in command], env={**self.env, **settings},
                                stdin=subprocess.DEVNULL, stdout=self.log, stderr=self.log,
                                start_new_session=True)

    def run(self, *command, allowed=(0,), **settings):
        status = self.start(*command, **settings).wait()
        if status not in allowed:
            raise Failure(f'status {status} from {" ".join(map(str, command))}')
        return status

    def archive_sealed(self):
        """Copies each sealed segment, and only then makes it old enough for retention."""
        for name in os.listdir(self.dir) if self.dir.exists() else []:
            if name.endswith('.tbs') and name not in self.archived:
                shutil.copyfile(self.dir / name, self.archive / name)
                os.utime(self.dir / name, (0, 0))
                self.archived.add(name)

    def catch_up(self):
        """A backlog may be larger than the disk, which retention then empties between rounds."""
        for _ in range(MAX_ROUNDS):
            status = self.run(*self.writerd, '--once', allowed=(0, 1))
            self.archive_sealed()
            if status == 0:
                return
        raise Failure('writerd cannot store its backlog')

    def leave_flight_mode(self):
        """Only a draining writerd that is not run with --once changes the bus's mode."""
        daemon = subprocess.Popen([*map(str, self.writerd), '--ready-fd', '1'], env=self.env,
                                  stdout=subprocess.PIPE, stderr=self.log)
        daemon.stdout.readline()
        daemon.terminate()
        daemon.communicate()

    def shared_memory(self):
        return list(Path('/dev/shm').glob(f'tracebus.{self.bus}.*'))

    def check(self):
        self.catch_up()
        for folder in (self.snapshots, self.collected):  # seals what was left open
            self.run(WRITERD, '--once', '--dir', folder)
        if left := self.shared_memory() + list(self.dir.glob('*.open')):
            raise Failure(f'left behind: {left[0]} and {len(left) - 1} more')
        self.counts['segments retired'] = len(self.archived) - len(os.listdir(self.dir))
        done = subprocess.run([CHECKER, self.ledger, self.archive, self.snapshots, self.collected],
                              capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(done.stderr.strip())
        self.counts.update(json.loads(done.stdout))


class Storm:
    """The random part."""

    def __init__(self, rig, seed, has_small_disk):
        self.rig, self.dice, self.has_small_disk = rig, random.Random(seed), has_small_disk
        self.victims, self.orphans, self.requests = [], [], []
        self.daemon = self.collector = None
        self.stopped = False
        self.disk_is_full = False

    def start_victim(self):
        self.victims.append(self.rig.start(
            VICTIM, self.rig.ledger, 'roam', self.dice.getrandbits(60),
            TRACEBUS_RING_SIZE=self.dice.choice(['', '', '', '32K', '64K', '256K', '1M']),
            TRACEBUS_BUDGET=self.dice.choice(['', '', '64K', '4M']),
            TRACEBUS_ON_FULL=self.dice.choice(['drop', 'drop', 'wait', 'wait', 'overwrite']),
            TRACEBUS_CLOCK=self.dice.choice(['auto', 'auto', 'monotonic'])))

    def kill_victim(self):
        """Its children live on until the next one's turn."""
        victim = self.victims.pop(self.dice.randrange(len(self.victims)))
        self.kill_orphans()
        os.kill(victim.pid, signal.SIGKILL)
        self.orphans.append(victim)
        self.rig.counts['producer kills'] += 1

    def kill_orphans(self):
        """Their leader is reaped only now, so that its number cannot have gone to a stranger."""
        while self.orphans:
            leader = self.orphans.pop()
            if leader.returncode is None:
                os.killpg(leader.pid, signal.SIGKILL)
            if leader.wait() != -signal.SIGKILL:
                raise Failure(f'a producer ended by itself, with status {leader.returncode}')
            with contextlib.suppress(ChildProcessError):
                while True:
                    status = os.waitstatus_to_exitcode(os.waitpid(-leader.pid, 0)[1])
                    if status not in (0, -signal.SIGKILL):
                        raise Failure(f'a forked producer ended with status {status}')

    def kill_writerd(self):
        self.daemon.kill()
        # SIGHUP ends one that has not set its handlers yet.
        if self.daemon.wait() not in (-signal.SIGKILL, -signal.SIGHUP):
            raise Failure(f'writerd ended by itself, with status {self.daemon.returncode}')
        self.rig.counts['writerd kills'] += self.daemon.returncode == -signal.SIGKILL
        self.daemon = None
        self.stopped = False

    def start_writerd(self):
        flies = self.dice.random() < 0.15
        self.daemon = self.rig.start(*(self.rig.flight if flies else self.rig.writerd))
        self.rig.counts['flight recorders'] += flies

    def stop_or_continue_writerd(self):
        """Producers come and go meanwhile."""
        self.stopped = not self.stopped
        self.daemon.send_signal(signal.SIGSTOP if self.stopped else signal.SIGCONT)
        self.rig.counts['long stops'] += self.stopped

    def start_or_end_collect(self):
        if not self.collector:
            self.collector = self.rig.start(*self.rig.collector)
            self.rig.counts['collects'] += 1
            return
        self.collector.send_signal(self.dice.choice([signal.SIGTERM, signal.SIGKILL]))
        if self.collector.wait() not in (0, -signal.SIGTERM, -signal.SIGKILL):
            raise Failure(f'a collect ended with status {self.collector.returncode}')
        self.collector = None

    def ask_for_snapshot(self):
        """It fails if the recorder is not ready, or is killed."""
        self.requests = [request for request in self.requests if request.poll() is None]
        self.requests.append(self.rig.start(TRACEBUS, 'snapshot'))

    def stop_for_a_moment(self, process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.dice.uniform(0, 0.02))
        process.send_signal(signal.SIGCONT)
        self.rig.counts['stops'] += 1

    def set_disk_full(self, full):
        """Without a file system of its own, a limit on writerd's file size stands in."""
        self.disk_is_full = full
        self.rig.counts['full disks'] += full
        room = self.dice.randrange(200_000)
        if self.has_small_disk:
            if self.dice.random() < 0.5:  # just within the tenth that writerd leaves free
                room += shutil.disk_usage(self.rig.disk).total // 11
            with open(self.rig.disk / 'ballast', 'w') as ballast, contextlib.suppress(OSError):
                if full:
                    os.posix_fallocate(ballast.fileno(), 0,
                                       shutil.disk_usage(self.rig.disk).free - room)
        elif self.daemon:
            with contextlib.suppress(ProcessLookupError):
                resource.prlimit(self.daemon.pid, resource.RLIMIT_FSIZE,
                                 (room + 65536 if full else -1, -1))

    def disturb(self):
        choice = self.dice.random()
        if choice < 0.03:
            self.stop_for_a_moment(self.dice.choice(self.victims))
        elif choice < 0.05 and self.daemon and not self.stopped:
            self.stop_for_a_moment(self.daemon)
        elif choice < 0.08 and self.daemon:
            self.daemon.send_signal(signal.SIGHUP)
        elif choice < (0.18 if self.disk_is_full else 0.095):
            self.set_disk_full(not self.disk_is_full)
        elif choice > 0.97 and self.daemon:
            self.stop_or_continue_writerd()
        elif choice > 0.94:
            self.start_or_end_collect()
        elif choice > 0.7 and self.daemon and self.daemon.args[1] == '--flight':
            self.ask_for_snapshot()

    def check_memory(self):
        usage = shutil.disk_usage('/dev/shm')
        if self.has_small_disk and usage.used > usage.total / 2:
            raise Failure(f'the bus holds {usage.used} bytes, over half of /dev/shm')

    def blow(self, producer_kills, writerd_kills):
        counts = self.rig.counts
        while counts['producer kills'] < producer_kills or counts['writerd kills'] < writerd_kills:
            if not self.daemon and self.dice.random() < 0.6:
                self.start_writerd()
            while len(self.victims) < VICTIMS_AT_ONCE:
                self.start_victim()
            self.disturb()
            time.sleep(self.dice.expovariate(1 / 0.004))
            self.kill_victim()
            if self.dice.random() < 1.25 * writerd_kills / producer_kills and self.daemon:
                self.kill_writerd()
            self.check_memory()
            self.rig.archive_sealed()

    def calm(self):
        if self.daemon:
            self.kill_writerd()
        if self.collector:
            self.start_or_end_collect()
        for request in self.requests:
            request.wait()
        self.orphans += self.victims
        self.kill_orphans()
        self.set_disk_full(False)


def offset_of(program, function):
    for line in subprocess.check_output(['nm', program], text=True).splitlines():
        if line.endswith(f' {function}'):
            return line.split()[0]
    raise Failure(f'{program} has no function {function}')


def kill_at_step(rig, name, program, offset, unit, count):
    """Returns the killer's status."""
    victim = [VICTIM, rig.ledger, 'count']
    killer = [KILLER, offset, unit, count]
    allowed = (KILLED_INSIDE, KILLED_ON_RETURN, UNSUPPORTED)
    if program == VICTIM:
        return rig.run(*killer, *victim, 0, allowed=allowed, TRACEBUS_RING_SIZE='32K')
    # More than the ring holds, so that there are events and a loss to store.
    rig.run(*victim, 1500, TRACEBUS_RING_SIZE='32K')
    if name == 'recover':
        rig.run(KILLER, offset_of(WRITERD, 'cursor_release'), 'calls', 0, *rig.writerd, '--once',
                allowed=allowed)
    status = rig.run(*killer, *rig.writerd, '--once', allowed=allowed)
    rig.run(*rig.writerd, '--once')
    return status


def kill_at_steps(rig, seed, stride):
    dice = random.Random(seed)
    for name, program, function, unit in STEPS:
        rig.catch_up()
        offset = offset_of(program, function)
        for count in itertools.count(dice.randrange(min(stride, 8)), stride):
            status = kill_at_step(rig, name, program, offset, unit, count)
            if status == UNSUPPORTED:
                print('torture: ptrace cannot be used here, so named steps are left out')
                return
            rig.counts[f'kills in {name}'] += 1
            rig.archive_sealed()
            if status == KILLED_ON_RETURN:
                break


def parse_arguments():
    parser = argparse.ArgumentParser(prog='./dev torture', description=__doc__)
    parser.add_argument('--seed', type=int, default=random.randrange(1 << 32))
    parser.add_argument('--producer-kills', type=int, default=10_000, metavar='N')
    parser.add_argument('--writerd-kills', type=int, default=1_000, metavar='N')
    parser.add_argument('--stride', type=int, default=1, metavar='N',
                        help='kill at about every Nth named step; 0 for none')
    parser.add_argument('--disk', choices=['small', 'real', 'mounted'], default='small',
                        metavar='small|real', help='a tmpfs that fills, or the one under TMPDIR')
    parser.add_argument('writerd_options', nargs='*')
    return parser.parse_args()


def enter_mount_namespace(arguments):
    """Starts over inside one, if that is allowed."""
    if subprocess.run([*UNSHARE, 'true'], capture_output=True).returncode != 0:
        print('torture: no mount namespace here, so a limit on file size plays the full disk')
        return
    own = sys.argv[1:sys.argv.index('--')] if '--' in sys.argv else sys.argv[1:]
    os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, __file__, *own, '--disk', 'mounted', '--',
                           *arguments.writerd_options])


def torture(rig, arguments):
    storm = Storm(rig, arguments.seed, arguments.disk == 'mounted')
    try:
        storm.blow(arguments.producer_kills, arguments.writerd_kills)
    finally:
        storm.calm()
    rig.leave_flight_mode()
    if arguments.stride:
        kill_at_steps(rig, arguments.seed, arguments.stride)
    rig.check()


def main():
    arguments = parse_arguments()
    if arguments.disk == 'small':
        enter_mount_namespace(arguments)
    print(f'torture: --seed {arguments.seed}', flush=True)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rig = Rig(Path(tempfile.mkdtemp(prefix='torture-')), arguments.writerd_options)
    if arguments.disk == 'mounted':
        rig.run('mount', '-t', 'tmpfs', '-o', 'size=64m', 'tmpfs', rig.disk)
        rig.run('mount', '-t', 'tmpfs', '-o', 'size=48m', 'tmpfs', '/dev/shm')
    try:
        torture(rig, arguments)
    except Failure as failure:
        sys.exit(f'torture: {failure}\ntorture: the segments and the log are in {rig.home}')
    finally:
        for path in rig.shared_memory():
            path.unlink()
    if arguments.disk == 'mounted':
        rig.run('umount', rig.disk)
    shutil.rmtree(rig.home)
    print(json.dumps(rig.counts, indent=1))


if __name__ == '__main__':
    main()
