"""Opens the bus, and introduces threads to it."""
import functools
import gc
import os
import sys
import threading
import warnings
from collections.abc import Callable

from . import _native

_tried = False
_is_open = False


def _program_name() -> str | None:
    """The script or module, since every Python program's own name is that of the interpreter."""
    folder, name = os.path.split(os.path.abspath(sys.argv[0]) if sys.argv and sys.argv[0] else '')
    if name == '__main__.py':
        name = os.path.basename(folder)
    return name if name and name.isprintable() and not name.startswith('-') else None


def _open(bus: str | None = None, name: str | None = None, enable: str | None = None) -> int:
    global _tried, _is_open
    error = _native.open_bus(bus, name or _program_name(), enable)
    _tried = True
    if not error and not _is_open:
        _is_open = True
        gc.callbacks.append(_native.record_collection)
    return error


def open(*, bus: str | None = None, name: str | None = None, enable: str | None = None) -> bool:
    """Opens the bus now, with these settings. This is optional, as the first event does so too.

    If that fails, it warns and returns False, and the program runs on untraced.
    """
    if error := _open(bus, name, enable):
        warnings.warn(f'cannot open the trace bus: {os.strerror(error)}', RuntimeWarning, 2)
    return not error


def prepare_thread(is_new: bool) -> None:
    """thread.c calls this before a thread's first event, and when its task may have changed."""
    if is_new:
        if not _tried:
            _open()
        # current_thread() would make an entry, which is never removed, for a thread of C's.
        for thread in threading.enumerate():
            if thread.ident == threading.get_ident() and thread is not threading.main_thread():
                _native.name_thread(thread.name)
    if _is_open and 'asyncio' in sys.modules:
        _task_follower()()


@functools.cache
def _task_follower() -> Callable[[], None]:
    """Imported late, so that a program without asyncio does not load it."""
    from ._tasks import follow_running_task
    return follow_running_task
