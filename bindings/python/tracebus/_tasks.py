"""Follows asyncio's tasks. It is imported by the first event of a program that uses asyncio.

asyncio has no hook for the steps of a task, so two of its methods are wrapped. Handle._run() runs
every step, and the wrapper switches tasks around those of tasks that have emitted. create_task()
makes every child, including those of gather(), wait_for() and TaskGroup.

A long callback holds up every task of its loop, so it gets a span even if it has none of its own.

A child that is made within a span gets a span, and a flow from its parent. The flow ends in
the parent only if it was the child's end that resumed the parent, since a child that nobody awaits
is no cause of the parent's delay. That news passes through callbacks, such as those of gather(). So
each callback that a child's last step schedules carries the child, and hands it on to those that it
schedules itself, until one of them is a step of the parent or none is left.
"""
import asyncio
import functools
from collections.abc import Callable
from time import monotonic_ns
from typing import Any
from weakref import WeakKeyDictionary

from ._native import Task, flow_begin, flow_end, flow_id, flow_step, record_past, span, switch_task

NAME = 'asyncio.task'
LONG_CALLBACK_NS = 1_000_000


def _name_of(code: object) -> str:
    return str(getattr(code, '__qualname__', type(code).__qualname__))


class Child:
    def __init__(self, parent: Task, coroutine: object) -> None:
        self.parent = parent
        self.task = Task()
        self.span = span(f'{NAME}.{_name_of(coroutine)}')
        self.flow = flow_id()
        self.has_begun = False
        self.carriers = 0  # callbacks that have yet to run; negative once the flow has ended

    def begin(self) -> None:
        self.has_begun = True
        self.span.__enter__()
        flow_step(NAME, self.flow)

    def end_flow(self, task: Task) -> None:
        if self.carriers >= 0:
            self.carriers = -1
            switch_task(task)
            flow_end(NAME, self.flow)


_carried: 'WeakKeyDictionary[asyncio.Handle, Child]' = WeakKeyDictionary()


def _wrap_run(run: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(run)
    def _run(handle: Any) -> None:
        callback = handle._callback
        owner: Any = getattr(callback, '__self__', None)
        is_step = isinstance(owner, asyncio.Task)
        task = getattr(owner, '_tracebus_task', None) if is_step else None
        child = getattr(owner, '_tracebus_child', None) if task else None
        carried = _carried.pop(handle, None) if _carried else None
        if carried and carried.parent is task:
            carried.end_flow(carried.parent)
        switch_task(task)
        if child and not child.has_begun:
            child.begin()
        scheduled = len(handle._loop._ready)
        started = monotonic_ns()
        try:
            run(handle)
        finally:
            took = monotonic_ns() - started
            if took > LONG_CALLBACK_NS and not (is_step and hasattr(owner, '_tracebus_task')):
                code = owner.get_coro() if is_step else callback
                record_past(f'asyncio.callback.{_name_of(code)}', took)
            if carried:
                _hand_on(carried, handle._loop, None if is_step else scheduled)
            if child and owner.done():
                owner._tracebus_child = None
                switch_task(task)
                child.span.__exit__(None, None, None)
                child.carriers = 1
                _hand_on(child, handle._loop, scheduled)
            switch_task(None)
    return _run


def _hand_on(child: Child, loop: Any, first: int | None) -> None:
    """One carrier has run. The callbacks from `first` on are those that it scheduled."""
    if child.carriers < 0:
        return
    # By index, as another thread may append meanwhile.
    handles = [] if first is None else [loop._ready[i] for i in range(first, len(loop._ready))]
    for handle in handles:
        if handle not in _carried:
            _carried[handle] = child
            child.carriers += 1
    child.carriers -= 1
    if child.carriers == 0:
        child.end_flow(child.task)


def _wrap_create_task(create: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create)
    def create_task(self: Any, coro: Any, **options: Any) -> Any:
        made = create(self, coro, **options)
        parent = getattr(_running_task(), '_tracebus_task', None)
        # An eager task has run already, and may have emitted.
        if parent and parent.open_spans and isinstance(made, asyncio.Task) and \
                not made.done() and not hasattr(made, '_tracebus_task'):
            child = Child(parent, coro)
            setattr(made, '_tracebus_task', child.task)
            setattr(made, '_tracebus_child', child)
            flow_begin(NAME, child.flow)
        return made
    return create_task


@functools.cache
def _install() -> None:
    setattr(asyncio.Handle, '_run', _wrap_run(asyncio.Handle._run))
    setattr(asyncio.BaseEventLoop, 'create_task',
            _wrap_create_task(asyncio.BaseEventLoop.create_task))
    # The step that is under way began without the wrapper. The next callback shows its end.
    asyncio.get_running_loop().call_soon(int)


def _running_task() -> Any:
    loop = asyncio._get_running_loop()
    return asyncio.current_task(loop) if loop else None


def follow_running_task() -> None:
    running = _running_task()
    if running is not None and not hasattr(running, '_tracebus_task'):
        running._tracebus_task = Task()
        _install()
    switch_task(getattr(running, '_tracebus_task', None))
