"""Records spans, marks, counters and flows on a tracebus shared-memory trace bus.

    with tracebus.span('db.query', rows=3):
        ...

The first event opens the bus. Run the program under `tracebus record`, or beside writerd.
"""
from ._native import counter, flow_begin, flow_end, flow_id, flow_step, mark, span, trigger
from ._setup import open

__all__ = ['counter', 'flow_begin', 'flow_end', 'flow_id', 'flow_step', 'mark', 'open', 'span',
           'trigger']
