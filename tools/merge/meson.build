tool_sources += files(
  'copy.c',
  'files.c',
  'merge.c',
)
