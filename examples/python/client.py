"""Emits from Python through ctypes, on one timeline with the C program that it talks to.

    LD_LIBRARY_PATH=build/libbus tracebus record -o trace -- \\
        python3 examples/python/client.py build/examples/squares
"""
import contextlib
import ctypes
import enum
import subprocess
import sys
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_size_t, c_uint64, c_void_p

# The numbers are those of <tracebus/event.h>.
Kind = enum.IntEnum('Kind', 'MARK BEGIN END SPAN COUNTER ASYNC_BEGIN ASYNC_END '
                            'FLOW_BEGIN FLOW_STEP FLOW_END')
TYPES = {int: 2, str: 6}  # TBUS_TYPE_U64 and TBUS_TYPE_STR


class Options(ctypes.Structure):
    """The start of struct tbus_options. Its size tells libbus that the rest is left out."""
    _fields_ = [('size', c_size_t), ('bus', c_char_p), ('name', c_char_p)]


class Field(ctypes.Structure):
    _fields_ = [('name', c_char_p), ('type', c_int)]


class Value(ctypes.Structure):
    _fields_ = [('bits', c_uint64), ('size', c_uint64)]


bus = ctypes.CDLL('libbus.so.1', use_errno=True)
bus.tbus_flow_id.restype = c_uint64
bus.tbus_site_new.restype = c_void_p
bus.tbus_site_new.argtypes = [c_int, c_char_p, ctypes.POINTER(Field), c_size_t]
bus.tbus_emit.argtypes = [c_void_p, ctypes.POINTER(Value)]


class Site:
    """Made once, like a macro's site in C. A kind's operands are its first fields."""

    def __init__(self, kind: int, name: str, /, **fields: type) -> None:
        array = (Field * len(fields))(*[Field(key.encode(), TYPES[of])
                                        for key, of in fields.items()])
        self.site = bus.tbus_site_new(kind, name.encode(), array, len(array))
        self.count = len(array)
        if not self.site:
            raise OSError(ctypes.get_errno(), f'cannot make the site {name}')

    def emit(self, *values: int | str) -> None:
        # The list keeps the encoded texts alive until libbus has copied them.
        items = [value.encode() if isinstance(value, str) else value for value in values]
        array = (Value * self.count)(*[
            Value(ctypes.cast(c_char_p(item), c_void_p).value, len(item))
            if isinstance(item, bytes) else Value(item) for item in items])
        bus.tbus_emit(self.site, array)


@contextlib.contextmanager
def span(begin: Site, end: Site, *values: int | str) -> Iterator[None]:
    begin.emit(*values)
    try:
        yield
    finally:
        end.emit()


ASK = Site(Kind.BEGIN, 'client.ask', number=int), Site(Kind.END, 'client.ask')
SENT = Site(Kind.FLOW_BEGIN, 'square', id=int)
RECEIVED = Site(Kind.FLOW_END, 'square', id=int)
ANSWER = Site(Kind.MARK, 'client.answer', text=str)


def main(command: list[str]) -> None:
    bus.tbus_open(ctypes.byref(Options(ctypes.sizeof(Options), name=b'client.py')))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as server:
        assert server.stdin and server.stdout
        for number in 1, 2, 3:
            with span(*ASK, number):
                flow = bus.tbus_flow_id()
                SENT.emit(flow)
                print(flow, number, file=server.stdin, flush=True)
                ANSWER.emit(server.stdout.readline().strip())
                RECEIVED.emit(flow)


if __name__ == '__main__':
    if len(sys.argv) < 2:
        sys.exit('usage: client.py PATH-TO-SQUARES')
    main(sys.argv[1:])
