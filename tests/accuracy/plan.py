"""The input of shapes.c: processes, sites, services and scripts."""
from dataclasses import dataclass

OPS = [
    'return',
    'begin',    # SITE CELL FIELD: opens a scope, and keeps its token in the cell
    'end',      # SITE CELL
    'emit',     # SITE ID
    'task',     # ID: this thread now runs that task, or none
    'sleep',    # MICROSECONDS
    'compute',  # MICROSECONDS of CPU time
    'send',     # SERVICE SCRIPT RANK
    'after',    # MICROSECONDS SCRIPT: sets a timer of this thread
    'gate',     # CELL N: returns, unless this is the Nth arrival
    'post',     # CELL
    'wait',     # CELL MICROSECONDS: waits for a post; 0 is for ever
    'pin',      # 1 moves this thread to the CPU of the hog, and 0 frees it
    'answer',   # CELL PLANTED: a branch of a fan-out is done; the planted one must come last
    'start',    # REQUEST: reads the program's own clock
    'stop',     # REQUEST
]
KINDS = {'scope': 2, 'async_begin': 6, 'async_end': 7, 'flow_begin': 8, 'flow_step': 9,
         'flow_end': 10}


class Names:
    """Words that mean nothing, and are all different."""

    def __init__(self, random):
        self.random = random
        self.used = set()

    def word(self):
        while True:
            word = ''.join(self.random.choice('bdfgklmnprstvz') + self.random.choice('aeiou')
                           for _ in range(3)) + self.random.choice('kxz')
            if word not in self.used:
                self.used.add(word)
                return word


@dataclass
class Service:
    number: int
    name: str
    process: int
    threads: int
    style: str  # 'blocking', 'batch', 'hog', or for an event loop 'async' or 'tasks'
    traced: bool

    @property
    def is_loop(self):
        return self.style in ('async', 'tasks')


class Script:
    def __init__(self, number):
        self.number = number
        self.ops = []

    def add(self, op, *arguments):
        self.ops.append((OPS.index(op), *arguments, 0, 0, 0)[:4])

    def send(self, service, script, rank=0):
        self.add('send', service.number, script.number, rank)


class Plan:
    def __init__(self, random):
        self.random = random
        self.names = Names(random)
        self.processes = [self.names.word() for _ in range(random.randint(2, 4))]
        self.contested_cpu = random.randrange(64)
        self.sites = {}
        self.services = []
        self.scripts = []
        self.cells = 0
        self.main = self.script()

    def service(self, style, threads=1, traced=True):
        """The first services each get a process of their own."""
        number = len(self.services)
        process = number if number < len(self.processes) else \
            self.random.randrange(len(self.processes))
        self.services.append(Service(number, self.names.word(), process, threads, style, traced))
        return self.services[-1]

    def script(self):
        self.scripts.append(Script(len(self.scripts)))
        return self.scripts[-1]

    def cell(self):
        self.cells += 1
        return self.cells - 1

    def site(self, kind, name, field='id'):
        return self.sites.setdefault((name, field, KINDS[kind]), len(self.sites))

    def text(self):
        services = [(s.name, s.process, s.threads, int(s.traced), int(s.style == 'batch'),
                     int(s.style == 'hog')) for s in self.services]
        ops = [op for script in self.scripts for op in (*script.ops, (0, 0, 0, 0))]
        rows = [[self.contested_cpu], [len(self.processes), *self.processes],
                [len(self.sites)], *self.sites, [len(services)], *services,
                [self.cells, len(ops)], *ops]
        return ''.join(' '.join(map(str, row)) + '\n' for row in rows)
