-- As percentiles.sql, for flows and async spans. Read it from the inside out. An id means one span
-- within a name and a scope: everywhere for a flow, and its process for an async span.
-- It sorts all its input in memory, so give it a window of time. Unlike `tracebus stats`, it does
-- not notice missing segments or changes of the filter.
SELECT if(scope = '', 'flow', 'async') AS type, name, count() AS spans,
       sum(greatest(closer.1 - opener.1, 0) AS dur) AS total, min(dur) AS shortest,
       quantileExact(0.499999999999)(dur) AS p50,
       quantileExact(0.899999999999)(dur) AS p90,
       quantileExact(0.989999999999)(dur) AS p99, max(dur) AS longest
FROM
(
    -- The begins and ends of each id, in order.
    SELECT scope, event.4 AS name, event.5 AS id,
           arraySort(groupArray((event.1, place, event.3 LIKE '%end', losses))) AS edges
    FROM
    (
        -- Those of each scope, with its losses among them.
        SELECT arrayJoin(multiIf(kind = 'lost', ['', process], kind LIKE 'flow%', [''], [process]))
                   AS scope,
               arraySort(groupArray((ts, seq, kind, name, id))) AS timeline
        FROM tracebus.events
        WHERE kind IN ('flow_begin', 'flow_end', 'async_begin', 'async_end', 'lost')
              AND reason != 'kernel'
        GROUP BY scope
    )
    ARRAY JOIN timeline AS event, arrayEnumerate(timeline) AS place,
               arrayCumSum(arrayMap(each -> each.3 = 'lost', timeline)) AS losses
    WHERE event.3 != 'lost'
    GROUP BY scope, name, id
)
ARRAY JOIN arrayPopBack(edges) AS opener, arrayPopFront(edges) AS closer
-- A begin and then an end. A loss between them may have joined two uses of the id, unless the name
-- has shown that it never uses one again.
WHERE NOT opener.3 AND closer.3 AND (opener.4 = closer.4 OR name IN
(
    SELECT name FROM tracebus.events WHERE kind IN ('flow_begin', 'async_begin') GROUP BY name
    HAVING count() >= 100 AND count() = uniqExact(if(kind = 'flow_begin', '', process), id)
))
GROUP BY type, name
ORDER BY total DESC
