"""Makes a program that has one span from a seed, with a cause that no event of its own shows.

A cause is a chain: the request waits for a thread or a process, which may wait for another, and the
last of them does something slow. Bystanders begin chains of their own at the same moment.
"""
import re
import signal
from pathlib import Path
from random import Random

from plan import Names
from scoring import Truth

ACTIONS = [
    'begin', 'end', 'mark',  # the span, and an event that gives a helper a ring
    'compute', 'search', 'random', 'fault',  # MICROSECONDS of CPU: here, in libc, in the kernel
    'sleep', 'poll', 'epoll',  # MICROSECONDS
    'sync',  # MICROSECONDS BYTES: writes and syncs, again and again
    'lock', 'unlock',  # MUTEX
    'read lock', 'write lock', 'rw unlock', 'await', 'signal',
    'wait', 'post',  # SEMAPHORE
    'receive', 'send',  # CHANNEL
    'flock', 'record lock',  # 1 takes it and 0 frees it
    'kill',  # SIGNAL, for the main process
    'run child', 'run thread',  # ACTOR: starts it, and waits for its end
    'pin',  # CPU
    'be nice', 'join cgroup',
]
THREAD, PROCESS, LATER = range(3)
CHANNELS = {'pipe': 0, 'unix socket': 1, 'tcp socket': 2}
FUNCTIONS = re.findall(r'\bX\((\w+)\)', Path(__file__).with_suffix('.c').read_text())
REQUESTS = 15

# What the last of a chain does: its action, and what a right sentence says of that.
SLOW = {
    'computes': ('compute', ''),
    'computes in libc': ('search', ''),
    'system call': ('random', 'getrandom'),
    'page faults': ('fault', 'fault'),
    'sleeps': ('sleep', 'sleep|timer'),
    'poll times out': ('poll', 'time'),
    'epoll times out': ('epoll', 'time'),
    'syncs': ('sync', 'fsync'),
    'syncs often': ('sync', 'fsync'),
}
# How one actor waits for the next, and what a right sentence calls that.
LINKS = {
    'mutex': 'mutex', 'rwlock': 'rwlock|lock', 'rwlock of a reader': 'rwlock|lock',
    'condition': 'condition', 'semaphore': 'semaphore', 'pipe': 'pipe', 'unix socket': 'socket',
    'tcp socket': 'socket', 'flock': 'lock', 'record lock': 'lock', 'child': '', 'thread': '',
}
# A sentence that has one of these words, where the plan has no such thing, is wrong.
MECHANISMS = {'mutex', 'rwlock', 'condition', 'semaphore', 'pipe', 'socket', 'fsync', 'stopped',
              'throttled'}

KINDS = {
    **{slow: ([], slow) for slow in SLOW},
    **{f'mutex, holder {slow}': (['mutex'], slow) for slow in ('sleeps', 'computes', 'syncs')},
    **{link: ([link], None) for link in LINKS if link != 'mutex'},
    'mutex, mutex': (['mutex', 'mutex'], None),
    'mutex, socket': (['mutex', 'unix socket'], None),
    'mutex, mutex, file lock': (['mutex', 'mutex', 'flock'], None),
    'condition, mutex': (['condition', 'mutex'], None),
    'stop signal': None, 'CPU hog': None, 'cgroup limit': None, 'none': None,
}


class Actor:
    def __init__(self, program, start):
        self.program = program
        self.number = len(program.actors)
        self.name = program.names.word()
        self.start = start
        self.actions = []
        self.function = program.functions.pop()
        program.actors.append(self)
        if self.number and start != LATER and program.random.random() < 0.25:
            self.do('mark')

    def do(self, action, a=0, b=0, function=None):
        self.actions.append((FUNCTIONS.index(function or self.function), ACTIONS.index(action),
                             a, b))

    def names(self):
        return {self.name, self.function}


class Program:
    """text() is for causes.c, and `truth` for the scorer. Seeds cover the kinds evenly."""

    def __init__(self, seed, scale=1):
        self.scale = scale
        self.random = random = Random(seed)
        self.names = Names(random)
        self.functions = random.sample(FUNCTIONS, len(FUNCTIONS))
        self.actors = []
        self.objects = 0
        self.kind = Random(seed // len(KINDS)).sample(list(KINDS), len(KINDS))[seed % len(KINDS)]
        self.stall = random.randint(45000, 65000) * scale
        self.cgroup = self.names.word() if self.kind == 'cgroup limit' else None
        self.main = Actor(self, THREAD)
        self.usual = [self.functions.pop(), self.functions.pop()]
        self.truth = Truth(kind=self.kind, name='request', stall=self.stall * 1000,
                           request=random.randrange(4, REQUESTS - 3), innocent=set(self.usual),
                           bystanders=set(MECHANISMS), story=f'{self.main.function}')
        self.main.do('sleep', 40000, function=self.usual[0])
        if self.cgroup:
            self.main.do('join cgroup')
        for number in range(REQUESTS):
            self.request(number == self.truth.request)
        self.main.do('sleep', 10000, function=self.usual[0])

    def new_object(self):
        self.objects += 1
        return self.objects - 1

    def request(self, planted):
        main = self.main
        stall = self.plant() if planted else None
        main.do('begin')
        main.do('compute', 100, function=self.usual[0])
        if stall:
            stall()
        main.do('sleep', 6000 * self.scale if self.kind == 'none' else 200, function=self.usual[1])
        main.do('end')
        main.do('sleep', 700, function=self.usual[0])

    def plant(self):
        """Adds what comes just before the slow request, and returns what adds its stall."""
        self.add_bystanders()
        if not KINDS[self.kind]:
            return {'stop signal': self.stop, 'CPU hog': self.hog, 'cgroup limit': self.limit,
                    'none': lambda: None}[self.kind]()
        links, slow = KINDS[self.kind]
        slow = slow or self.random.choice(['sleeps', 'sleeps', 'computes', 'syncs'])
        stall, actors = self.chain(self.main, links, slow)
        truth = self.truth
        truth.planted = {actors[-1].function}
        truth.details = [SLOW[slow][1], *(LINKS[link] for link in links[:1]),
                         *(actor.name for actor in actors[1:][-1:])]
        truth.story += ''.join(f' > {link} > {actor.name} in {actor.function}'
                               for link, actor in zip(links, actors[1:])) + f': {slow}'
        truth.bystanders -= set(' '.join(links).split()) | {SLOW[slow][1]}
        truth.bystanders -= {'pipe'} if 'poll' in slow else set()
        if not links:
            action = SLOW[slow][0]
            truth.false_kinds = {'running'} if action in ('sleep', 'poll', 'epoll') else \
                set() if action == 'sync' else {'blocked'}
        return stall

    def chain(self, waiter, links, slow):
        """Returns what makes the waiter stall, and the actors of the chain from it on."""
        if not links:
            size = 4096 if slow == 'syncs often' else 1 << 20
            return lambda: waiter.do(SLOW[slow][0], self.stall, size), [waiter]
        link = links[0]
        apart = link in ('flock', 'record lock', *CHANNELS) or \
            link == 'semaphore' and self.random.random() < 0.5
        other = Actor(self, LATER if link in ('child', 'thread') else PROCESS if apart else THREAD)
        if other.start == LATER:
            work, actors = self.chain(other, links[1:], slow)
            work()
            return lambda: waiter.do(f'run {link}', other.number), [waiter, *actors]

        number, go, ready = self.new_object(), self.new_object(), self.new_object()
        take, give, wait = {
            'mutex': ([('lock', number)], ('unlock', number), None),
            'rwlock': ([('write lock',)], ('rw unlock',), [('read lock',), ('rw unlock',)]),
            'rwlock of a reader':
                ([('read lock',)], ('rw unlock',), [('write lock',), ('rw unlock',)]),
            'flock': ([('flock', 1)], ('flock', 0), None),
            'record lock': ([('record lock', 1)], ('record lock', 0), None),
            'condition': ([], ('signal',), [('await',)]),
            'semaphore': ([], ('post', number), [('wait', number)]),
            **{name: ([], ('send', n), [('receive', n)]) for name, n in CHANNELS.items()},
        }[link]
        other.do('wait', go)
        work, actors = self.chain(other, links[1:], slow)
        for action in take:
            other.do(*action)
        other.do('post', ready)
        work()
        other.do(*give)
        other.do('sleep', 20000, function=self.usual[1])
        waiter.do('post', go)
        waiter.do('wait', ready)

        def stall():
            for action in wait or (*take, give):
                waiter.do(*action)
        return stall, [waiter, *actors]

    def add_bystanders(self):
        """They start and end with the stall: one sleeps, computes, syncs or waits for a mutex."""
        for _ in range(self.random.randint(1, 2)):
            links, slow = self.random.choice([([], 'sleeps'), (['mutex'], 'sleeps'),
                                              ([], 'syncs often'), ([], 'computes')])
            apart = not links and (self.cgroup or self.random.random() < 0.4)
            actor, go = Actor(self, PROCESS if apart else THREAD), self.new_object()
            actor.do('wait', go)
            stall, actors = self.chain(actor, links, slow)
            if slow == 'computes':
                # In bursts, so that it leaves the request a CPU.
                for _ in range(self.stall // 1100):
                    actor.do('compute', 400)
                    actor.do('sleep', 600)
            else:
                stall()
            self.main.do('post', go)
            self.truth.bystanders |= {name for actor in actors for name in actor.names()}

    def helper(self, start):
        """An actor that goes on when the request lets it, from within its span."""
        actor, go = Actor(self, start), self.new_object()

        def stall(us):
            self.main.do('post', go)
            self.main.do('compute', us)
        return actor, go, stall

    def stop(self):
        actor, go, stall = self.helper(PROCESS)
        actor.do('wait', go)
        actor.do('kill', int(signal.SIGSTOP))
        actor.do('sleep', self.stall)
        actor.do('kill', int(signal.SIGCONT))
        self.truth.planted = {'stopped', 'SIGSTOP'}
        self.truth.bystanders.remove('stopped')
        self.truth.innocent.add(self.main.function)
        self.truth.false_kinds = {'running', 'preempted'}
        return lambda: stall(4000)

    def hog(self):
        actor, go, stall = self.helper(self.random.choice([THREAD, PROCESS]))
        cpu = self.random.randrange(64)
        actor.do('pin', cpu)
        actor.do('wait', go)
        actor.do('compute', self.stall)
        self.main.do('pin', cpu)
        self.main.do('be nice')
        self.truth.planted = {actor.name}
        self.truth.false_kinds = {'running', 'blocked'}
        return lambda: stall(5000)

    def limit(self):
        """CGROUP_QUOTA in trial.py allows a tenth of a CPU. The kernel enforces it coarsely."""
        self.truth.planted = {self.cgroup}
        self.truth.bystanders.remove('throttled')
        self.truth.false_kinds = {'running', 'blocked'}
        self.truth.tolerance = 0.6
        return lambda: self.main.do('compute', self.stall // 10 + 2000)

    def text(self, cgroup_file):
        rows = [[cgroup_file, len(self.actors)]]
        for actor in self.actors:
            rows += [[actor.name, actor.start, len(actor.actions)], *actor.actions]
        return ''.join(' '.join(map(str, row)) + '\n' for row in rows)
