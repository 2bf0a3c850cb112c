-- The route of one flow across hosts. Put its id in place of 42.
SELECT time, ts, host, process_name, pid, thread_name, kind, name, fields
FROM tracebus.events
WHERE kind IN ('flow_begin', 'flow_step', 'flow_end') AND id = 42
ORDER BY ts, kind = 'flow_end', kind = 'flow_step', seq
