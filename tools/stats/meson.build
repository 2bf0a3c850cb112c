tool_sources += files(
  'collect.c',
  'data.c',
  'metrics.c',
  'rules.c',
  'stats.c',
  'text.c',
)
