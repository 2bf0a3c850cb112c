tool_sources += files(
  'csv.c',
  'dump.c',
  'jsonl.c',
  'text.c',
)
