tool_sources += files(
  'child.c',
  'record.c',
  'summary.c',
)
