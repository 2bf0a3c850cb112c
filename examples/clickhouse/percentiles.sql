-- Durations of spans by name, in nanoseconds. Levels just short of round ones give the nearest
-- rank, as in `tracebus stats`. Unlike there, `total` counts a recursive span at every level.
SELECT name, count() AS spans, sum(dur) AS total, min(dur) AS shortest,
       quantileExact(0.499999999999)(dur) AS p50,
       quantileExact(0.899999999999)(dur) AS p90,
       quantileExact(0.989999999999)(dur) AS p99, max(dur) AS longest
FROM tracebus.spans
GROUP BY name
ORDER BY total DESC
