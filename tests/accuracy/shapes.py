"""Makes an instrumented program from a seed: a mix of request shapes, with one cause or none.

A program is a tree of steps, which every request walks. Walking it writes the request's scripts,
with the events that a user would add by docs/api.md. One request meets the planted cause, and at
that moment the bystanders turn slow too.
"""
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from random import Random

from plan import Plan, Script, Service
from scoring import Truth

ROUNDS = 7
PLANTS = {'sleep': 22, 'compute': 8, 'await': 8, 'own time': 6, 'batch': 9, 'timeout': 9,
          'repeats': 10, 'queue': 7, 'busy loop': 5, 'hog': 6, 'none': 10}

# The kinds of cause that would misstate each plant.
FALSE_KINDS = {'compute': {'queued', 'blocked', 'suspended'},
               'hog': {'queued', 'blocked', 'running', 'throttled'},
               'queue': set(), 'busy loop': set(), 'repeats': set()}
FALSE_KINDS_OF_A_WAIT = {'queued', 'running', 'preempted', 'runnable', 'throttled', 'tracing'}


@dataclass
class Walk:
    """A request, or one call of it, on its way through a service."""
    program: 'Program'
    service: Service
    script: Script
    id: int = 0
    flow: str = ''  # the name of the flow that is open under the id
    task: int = 0
    planted: bool = False

    def emit(self, kind, name):
        self.script.add('emit', self.program.plan.site(kind, name), self.id)

    @contextmanager
    def scope(self, name, number=None):
        site = self.program.plan.site('scope', name, '-' if number is None else 'n')
        cell = self.program.plan.cell()
        self.script.add('begin', site, cell, number or 0)
        yield
        self.script.add('end', site, cell)

    @contextmanager
    def pair(self, kind, name):
        self.emit(f'{kind}_begin', name)
        yield
        self.emit(f'{kind}_end', name)

    def span(self, name):
        """A span that may be suspended."""
        return self.pair('async', name) if self.service.style == 'async' else self.scope(name)

    @contextmanager
    def as_task(self):
        self.task = self.program.new_id() if self.service.style == 'tasks' else 0
        self.switch(self.task)
        yield
        self.switch(0)

    def switch(self, task):
        if self.task:
            self.script.add('task', task)

    def suspend(self, continuation):
        self.switch(0)
        self.script = continuation
        self.switch(self.task)


class Step:
    """`names` are its own spans, flows and threads, and `steps` lie beneath it."""
    steps = ()

    def tree(self, above=()):
        yield self, above
        for step in self.steps:
            yield from step.tree((*above, self))

    def all_names(self):
        return {name for step, _ in self.tree() for name in step.names}


class Work(Step):
    """A span that sleeps, computes or, on an event loop, awaits a timer."""

    def __init__(self, program, service, how=None, us=None):
        random = program.random
        self.service = service
        self.name = program.span_name()
        self.names = {self.name}
        awaits = service.is_loop and service.threads == 1
        self.how = how or random.choice(['sleep', 'compute', 'await' if awaits else 'sleep'])
        self.us = us or random.randint(*((20, 80) if self.how == 'compute' else (50, 400)))
        self.plain = self.how != 'await' and random.random() < 0.4

    def walk(self, walk):
        program = walk.program
        with walk.scope(self.name) if self.plain else walk.span(self.name):
            us = int(self.us * program.random.uniform(0.97, 1.03)) + program.delay(self, walk)
            if self.how == 'await':
                continuation = program.plan.script()
                walk.script.add('after', us, continuation.number)
                walk.suspend(continuation)
            else:
                walk.script.add(self.how, us)


class Group(Step):
    """A span around other steps."""

    def __init__(self, program, service, depth):
        self.name = program.span_name()
        self.names = {self.name}
        self.steps = program.steps(service, depth)

    def walk(self, walk):
        with walk.span(self.name):
            self.steps[0].walk(walk)
            if us := walk.program.delay(self, walk):
                walk.script.add('sleep', us)
            for step in self.steps[1:]:
                step.walk(walk)


class Handler(Step):
    """What another service does for a call."""

    def __init__(self, program, service, steps):
        self.service = service
        self.name = program.span_name()
        self.names = {self.name, service.name}
        self.steps = steps

    def serve(self, caller, ends_flow=False):
        """Sends the call, and returns the script that is to reply."""
        program = caller.program
        # run_batch() in shapes.c takes a member in four parts.
        parts = [program.plan.script() for _ in range(4 if self.service.style == 'batch' else 1)]
        walk = replace(caller, service=self.service, script=parts.pop(0))

        def next_part():
            walk.script = parts.pop(0) if parts else walk.script

        program.block(self, caller, self.service)
        caller.script.send(self.service, walk.script, rank=int(caller.planted))
        with walk.as_task(), walk.span(self.name):
            next_part()
            walk.emit('flow_step', walk.flow)
            next_part()
            for step in self.steps:
                step.walk(walk)
            if ends_flow:
                walk.emit('flow_end', walk.flow)
        next_part()
        return walk


class Call(Step):
    """Calls one handler, or several at once, and waits for them all."""

    def __init__(self, program, service, handlers):
        random = program.random
        self.service = service
        self.steps = handlers
        self.flow = program.span_name()
        self.name = program.span_name() if random.random() < 0.5 else None
        self.names = {self.flow, self.name} - {None}
        # An event loop without tasks has nothing but the id to tie a call to its request.
        self.ids = 'inherited' if service.style == 'async' else \
            random.choice(['inherited', 'one', 'several'])
        self.steps_around = service.is_loop or random.random() < 0.5

    def legs(self, walk):
        """Returns the id and flow of each handler's call, and the flows that begin here."""
        if walk.id and self.ids == 'inherited':
            ids = [(walk.id, walk.flow or self.flow)] * len(self.steps)
            return ids, [] if walk.flow else ids[:1]
        if self.ids == 'several':
            ids = [(walk.program.new_id(), self.flow) for _ in self.steps]
            return ids, ids
        ids = [(walk.program.new_id(), self.flow)] * len(self.steps)
        return ids, ids[:1]

    def walk(self, walk):
        legs, new_flows = self.legs(walk)

        def mark(kind):
            for id, flow in new_flows:
                replace(walk, id=id).emit(kind, flow)
            if not new_flows and self.steps_around:
                walk.emit('flow_step', walk.flow)

        with walk.span(self.name) if self.name else nullcontext():
            mark('flow_begin')
            callees = [handler.serve(replace(walk, id=id, flow=flow))
                       for handler, (id, flow) in zip(self.steps, legs)]
            self.join(walk, callees)
            mark('flow_end')

    def join(self, walk, callees):
        program = walk.program
        timeout = program.stall if walk.planted and self is program.impatient else 0
        if walk.planted and self in program.above and len(callees) > 1 and \
                program.plant != 'none':
            order = program.plan.cell()
            for handler, callee in zip(self.steps, callees):
                planted = handler in (*program.above, program.culprit)
                callee.script.add('answer', order, int(planted))
        cell = program.plan.cell()
        if not self.service.is_loop:
            for callee in callees:
                program.reply(callee).add('post', cell)
                walk.script.add('wait', cell, timeout)
            return
        continuation = program.plan.script()
        continuation.add('gate', cell, len(callees))
        for callee in callees:
            program.block(self, callee, self.service)
            program.reply(callee).send(self.service, continuation)
        if timeout:
            walk.script.add('after', timeout, continuation.number)
        walk.suspend(continuation)


class Repeat(Step):
    """Retries, or one call for each row: usually few, and each at its usual speed."""

    def __init__(self, program, service):
        self.names = set()
        self.us = 2000 * program.scale
        self.usual = program.random.choice([1, 1, 2])
        if service.style == 'blocking' and service.threads >= program.clients and \
                program.random.random() < 0.3:
            self.steps = [Work(program, service, 'sleep', self.us)]
        else:
            callee = program.plan.service('blocking', program.clients)
            handler = Handler(program, callee, [Work(program, callee, 'sleep', self.us)])
            self.steps = [Call(program, service, [handler])]

    def extra(self, us):
        return us // (self.us + 150)

    def walk(self, walk):
        for _ in range(self.usual + self.extra(walk.program.delay(self, walk))):
            self.steps[0].walk(walk)


class HandOff(Step):
    """Work that nobody waits for."""

    def __init__(self, program):
        service = program.plan.service('blocking')
        self.flow = program.span_name()
        self.names = {self.flow}
        self.steps = [Handler(program, service, [Work(program, service, 'sleep')])]
        self.inherits_id = program.random.random() < 0.3

    def walk(self, walk):
        if self.inherits_id and walk.flow:
            self.steps[0].serve(walk)
        else:
            job = replace(walk, id=walk.program.new_id(), flow=self.flow)
            job.emit('flow_begin', job.flow)
            self.steps[0].serve(job, ends_flow=True)


class Program:
    """`plan` is for shapes.c, and `truth` for the scorer."""

    def __init__(self, seed, scale=1):
        self.scale = scale
        self.random = random = Random(seed)
        self.plant, = random.choices(list(PLANTS), PLANTS.values())
        self.stall = random.randint(45000, 65000) * scale
        self.clients = 1 if self.plant == 'none' else random.choice([1, 2, 3, 4])
        while not (places := self.grow()):
            pass
        self.culprit, self.above = random.choice(places)
        self.intruder = self.span_name()
        self.hog = self.plan.service('hog', traced=random.random() < 0.5) \
            if self.plant == 'hog' else None
        self.impatient = random.choice([s for s in self.above if self.may_time_out(s)]) \
            if self.plant == 'timeout' else None
        self.choose_bystanders()
        self.relay = self.plan.service('blocking', traced=False) if random.random() < 0.25 else None
        self.write_requests()
        self.truth = self.tell_truth()

    def span_name(self):
        return f'{self.plan.names.word()}.{self.random.choice(["get", "put", "run", "scan"])}'

    def new_id(self):
        return self.random.getrandbits(63) + 1

    def grow(self):
        """Makes a new tree, and returns the steps in it that the plant suits."""
        random = self.random
        self.plan = Plan(random)
        self.root = random.choice(['span', 'span', 'flow', 'flow', 'async', 'task'])
        if self.root == 'async':
            self.front = self.plan.service('async')
        elif self.root == 'task':
            self.front = self.plan.service('tasks', random.choice([1, 2]))
        else:
            self.front = self.plan.service('blocking', self.clients)
        self.name = self.span_name()
        self.top = self.steps(self.front, 0)
        places = [place for step in self.top for place in step.tree()]
        if self.plant == 'none' or random.random() < 0.2:
            # The longest step of a usual request is no cause of a slow one.
            service = self.plan.service('blocking', self.clients)
            steady = Handler(self, service, [Work(self, service, 'sleep', 9000 * self.scale)])
            self.top.insert(random.randint(0, len(self.top)), Call(self, self.front, [steady]))
        if len(places) > 22 or len(self.plan.services) < 2:
            return []
        return [(step, above) for step, above in places if self.suits(step, above)]

    def steps(self, service, depth):
        count = self.random.randint(1, 2 if depth else 3)
        return [self.step(service, depth + 1) for _ in range(count)]

    def step(self, service, depth):
        shapes = {'work': 2 * depth ** 2, 'group': 1.5, 'call': 3, 'fan-out': 2.5, 'batch': 1,
                  'repeat': 1, 'hand-off': 2}
        shape, = self.random.choices(list(shapes), shapes.values()) if depth < 4 else ['work']
        if shape == 'group':
            return Group(self, service, depth)
        if shape in ('call', 'fan-out'):
            width = 1 if shape == 'call' else self.random.randint(2, 3)
            return Call(self, service, [self.handler(depth + width - 1) for _ in range(width)])
        if shape == 'batch':
            callee = self.plan.service('batch')
            return Call(self, service, [Handler(self, callee, [Work(self, callee, 'sleep')])])
        if shape == 'repeat':
            return Repeat(self, service)
        return HandOff(self) if shape == 'hand-off' else Work(self, service)

    def handler(self, depth):
        style = self.random.choice(['blocking'] * 4 + ['async', 'tasks'])
        service = self.plan.service(style, 1 if style == 'async' else self.random.choice([1, 1, 2]))
        return Handler(self, service, self.steps(service, depth))

    @staticmethod
    def may_time_out(step):
        return isinstance(step, Call) and len(step.steps) == 1 and \
            (not step.service.is_loop or step.service.threads == 1)

    def suits(self, step, above):
        if any(isinstance(outer, (HandOff, Repeat)) for outer in above):
            return False
        how = step.how if isinstance(step, Work) else None
        batched = how and step.service.style == 'batch'
        alone = isinstance(step, (Handler, Call)) and step.service.threads == 1
        return {
            'sleep': how == 'sleep' and not batched,
            'compute': how == 'compute',
            'await': how == 'await',
            'own time': isinstance(step, Group),
            'batch': batched,
            'timeout': how in ('sleep', 'await') and any(map(self.may_time_out, above)),
            'repeats': isinstance(step, Repeat),
            'queue': alone and isinstance(step, Handler) and step.service.style != 'batch',
            'busy loop': alone and isinstance(step, Call) and step.service.is_loop and
            len(step.steps) == 1,
            'hog': how in ('sleep', 'compute'),
            'none': how,
        }[self.plant]

    def choose_bystanders(self):
        """Fills `slow` with the steps that the planted request starts but is not held up by."""
        random = self.random
        chain = (*self.above, self.culprit)
        beside = [handler for call in self.above if isinstance(call, Call) and self.plant != 'none'
                  for handler in call.steps if handler not in chain]
        handed_off = [step for top in self.top for step, above in top.tree()
                      if isinstance(step, HandOff)]
        self.slow = {}
        for branch in beside + handed_off:
            sleeps = [step for step, above in branch.tree() if isinstance(step, Work) and
                      step.how != 'compute' and not any(isinstance(s, Repeat) for s in above)]
            if sleeps and random.random() < 0.7:
                share = (0.3, 0.7) if branch in beside else (0.85, 1.15)
                self.slow.setdefault(random.choice(sleeps),
                                     int(self.stall * random.uniform(*share)))
        self.strangers = [(self.plan.service('blocking'), self.span_name(), self.span_name())
                          for _ in range(random.randint(1, 2))]
        self.bystanders = {name for step in beside + handed_off for name in step.all_names()}
        self.bystanders |= {name for service, *names in self.strangers
                            for name in (service.name, *names)}

    def run_strangers(self, script, us):
        """Starts jobs that have nothing to do with any request, and take about so long."""
        for service, name, flow in self.strangers:
            job = Walk(self, service, self.plan.script(), self.new_id())
            with job.scope(name), job.pair('flow', flow):
                job.script.add('sleep', int(us * self.random.uniform(0.96, 1.01)))
            script.send(service, job.script)

    def delay(self, step, walk):
        """The microseconds that this step takes more than usual."""
        if not walk.planted or step is not self.culprit:
            return self.slow.get(step, 0) if walk.planted else 0
        self.run_strangers(walk.script, self.stall)
        if self.plant == 'hog':
            job = Walk(self, self.hog, self.plan.script())
            with job.scope(self.intruder) if self.hog.traced else nullcontext():
                job.script.add('compute', self.stall)
            walk.script.add('pin', 1)
            # The hog starts while the step sleeps, or else takes the CPU from it.
            if step.how == 'sleep':
                start = self.plan.script()
                start.add('sleep', 300)
                walk.script.send(self.hog, start)
            walk.script.send(self.hog, job.script)
            walk.script.add(step.how, 1000)
            walk.script.add('pin', 0)
        return {'none': 0, 'hog': 0, 'timeout': self.stall + 20000}.get(self.plant, self.stall)

    def block(self, step, walk, service):
        """Puts a long job into the service's queue, just ahead of the planted request."""
        if walk.planted and step is self.culprit:
            self.run_strangers(walk.script, self.stall)
            job = Walk(self, service, self.plan.script())
            with job.as_task(), job.scope(self.intruder):
                job.script.add(self.random.choice(['sleep', 'sleep', 'compute']), self.stall)
            walk.script.send(service, job.script)

    def reply(self, callee):
        """The script that delivers an answer: in some programs, that of a thread for I/O."""
        if not self.relay:
            return callee.script
        script = self.plan.script()
        callee.script.send(self.relay, script)
        return script

    def write_requests(self):
        """Each client sends its next request when it has the answer to the last."""
        count = ROUNDS * self.clients
        self.victim = self.random.randrange(2 * self.clients, count - self.clients)
        self.ids = [self.new_id() for _ in range(count)]
        scripts = [self.plan.script() for _ in range(count)]
        self.plan.main.add('sleep', 30000)
        for script in scripts[:self.clients]:
            self.run_strangers(self.plan.main, 500)
            self.plan.main.send(self.front, script)
            self.plan.main.add('sleep', 200)
        for number, script in enumerate(scripts):
            walk = Walk(self, self.front, script, planted=number == self.victim)
            walk.id = self.ids[number] if self.root in ('flow', 'async') else 0
            walk.flow = self.name if self.root == 'flow' else ''
            walk.script.add('start', number)
            with walk.as_task(), \
                    walk.pair(self.root, self.name) if walk.id else walk.scope(self.name, number):
                for step in self.top:
                    step.walk(walk)
            walk.script.add('stop', number)
            if number + self.clients < count:
                walk.script.send(self.front, scripts[number + self.clients])

    def tell_truth(self):
        chain = {name for step in (*self.above, self.culprit) for name in step.names}
        everything = {name for step in self.top for name in step.all_names()}
        truth = Truth(kind=self.plant, name=self.name, stall=self.stall * 1000,
                      request=self.victim, id=self.ids[self.victim], bystanders=self.bystanders,
                      false_kinds=FALSE_KINDS.get(self.plant, FALSE_KINDS_OF_A_WAIT))
        if self.plant == 'repeats':
            truth.planted = self.culprit.all_names() - {s.name for s in self.plan.services}
            truth.count = self.culprit.usual + self.culprit.extra(self.stall)
            chain |= self.culprit.all_names()
        elif self.plant in ('queue', 'busy loop'):
            truth.planted = {self.intruder}
        elif self.plant != 'none':
            truth.planted = {self.culprit.name}
        if self.hog:
            truth.planted_with_kernel = {self.hog.name}
        truth.innocent = everything - chain - self.bystanders
        path = ' > '.join(self.describe(step) for step in (*self.above, self.culprit))
        relayed = ', relayed' if self.relay else ''
        truth.story = f'{self.root} ({self.clients} at once{relayed}) > {path}'
        return truth

    def describe(self, step):
        kind = type(step).__name__.lower()
        if isinstance(step, Handler):
            return f'{step.name} on {step.service.name} ({step.service.style})'
        if isinstance(step, Call):
            timeout = ', times out' if step is self.impatient else ''
            return f'{kind} of {len(step.steps)} (ids: {step.ids}{timeout})'
        return getattr(step, 'name', kind)
