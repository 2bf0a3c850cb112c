-- Programs' events by host: stored, and lost or not loaded. It counts the holes in each stream's
-- numbers, since one snapshot may hold what another calls lost.
SELECT host, sum(emitted) AS events, sum(numbers - found) AS missing
FROM
(
    SELECT host, stream,
           toInt64(max(seq + if(kind = 'lost', lost, 1)) - min(seq)) AS numbers,
           toInt64(countIf(kind != 'lost')) AS found,
           countIf(kind != 'lost' AND name NOT LIKE 'tracebus.%') AS emitted
    FROM tracebus.events
    WHERE kind NOT IN ('switch_in', 'switch_out') AND reason != 'kernel'
    GROUP BY host, stream
    HAVING emitted > 0 OR countIf(kind = 'lost') > 0
)
GROUP BY host
ORDER BY host
