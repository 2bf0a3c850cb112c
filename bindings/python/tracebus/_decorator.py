"""span() as a decorator. The wrapper is of the function's own sort, as frameworks test for that."""
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from ._native import span


def wrap(template: span | None, function: Callable[..., Any]) -> Any:
    if isinstance(function, (classmethod, staticmethod)):
        return type(function)(wrap(template, function.__func__))
    if not callable(function):
        raise TypeError(f'a span decorates a function, not {type(function).__name__}')
    name = getattr(function, '__qualname__', type(function).__qualname__)
    new_span = (template or span(name)).__copy__

    def call(*args: Any, **kwargs: Any) -> Any:
        with new_span():
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with new_span():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with new_span():
            return (yield from function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with new_span():
            inner = function(*args, **kwargs)
            step = inner.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
