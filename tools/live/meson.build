tool_sources += files(
  'census.c',
  'collect.c',
  'enable.c',
  'rates.c',
  'screen.c',
  'snapshot.c',
  'status.c',
  'status_data.c',
  'top.c',
)
