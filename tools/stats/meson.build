tool_sources += files(
  'collect.c',
  'data.c',
  'metrics.c',
  'parallel.c',
  'prometheus.c',
  'rows.c',
  'rules.c',
  'stats.c',
  'text.c',
)
