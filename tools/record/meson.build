tool_sources += files(
  'child.c',
  'programs.c',
  'record.c',
  'summary.c',
  'supervise.c',
)
