tool_sources += files(
  'collect.c',
  'data.c',
  'metrics.c',
  'prometheus.c',
  'rules.c',
  'stats.c',
  'text.c',
)
