-- Run this on every server of a cluster named `tracebus`. docs/fleet.md has the recipe.
--
-- The columns hold what `tracebus dump --format jsonl --sequence` gives, except for these:
--   ts, time            the wall clock, in nanoseconds and as a DateTime; for a span, its start
--   fields, end_fields  JSON objects, of the event or begin and of the end
--   dur                 nanoseconds on the monotonic clock
--   cpu                 -1 if it is unknown; other absent values are 0 or empty
--   lost                a loss's count; add these up with losses.sql, as snapshots may overlap
--   details             any other keys, and a counter's exact value, as a JSON object
--
-- Nothing expires or is replicated: use DROP PARTITION or a TTL, also on runs_local, which the
-- loader reads back. After a change in the number of shards, loading a row again may double it.
--
-- A row's sorting key is its identity, and its stream picks the shard, so copies of a row meet and
-- replace each other. Times and function names can differ between copies, and are in no key.
CREATE DATABASE IF NOT EXISTS tracebus;

CREATE TABLE IF NOT EXISTS tracebus.events_local
(
    time DateTime, ts Int64,
    host String, process String, process_name String, pid UInt32,
    thread String, thread_name String, tid UInt32,
    stream String, seq UInt64, name String, fields String,
    kind String, cpu Int32, id UInt64, value Float64, lost UInt64, reason String, details String
)
ENGINE = ReplacingMergeTree(lost) -- a later snapshot may have seen more of the same loss
PARTITION BY toDate(time) ORDER BY (kind, id, host, stream, seq);

CREATE TABLE IF NOT EXISTS tracebus.spans_local
(
    time DateTime, ts Int64,
    host String, process String, process_name String, pid UInt32,
    thread String, thread_name String, tid UInt32,
    stream String, seq UInt64, name String, fields String,
    dur Int64, end_fields String
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(time) ORDER BY (host, stream, seq);

-- The loader's memory: the begins and ends in each segment whose partners lie in another.
CREATE TABLE IF NOT EXISTS tracebus.runs_local
(
    time DateTime, host String, stream String, thread String, seq UInt64, next_seq UInt64,
    edges String
)
ENGINE = ReplacingMergeTree
PARTITION BY toDate(time) ORDER BY (thread, host, stream, seq, next_seq);

CREATE TABLE IF NOT EXISTS tracebus.events_all AS tracebus.events_local
ENGINE = Distributed(tracebus, tracebus, events_local, cityHash64(stream));

CREATE TABLE IF NOT EXISTS tracebus.spans_all AS tracebus.spans_local
ENGINE = Distributed(tracebus, tracebus, spans_local, cityHash64(stream));

CREATE TABLE IF NOT EXISTS tracebus.runs_all AS tracebus.runs_local
ENGINE = Distributed(tracebus, tracebus, runs_local, cityHash64(stream));

-- Query these two. They hide the copies that no background merge has removed yet.
CREATE VIEW IF NOT EXISTS tracebus.events AS SELECT * FROM tracebus.events_all FINAL;

CREATE VIEW IF NOT EXISTS tracebus.spans AS SELECT * FROM tracebus.spans_all FINAL;
