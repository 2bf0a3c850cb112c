tool_sources += files(
  'live_bus.c',
  'collect.c',
  'enable.c',
  'rates.c',
  'screen.c',
  'snapshot.c',
  'status.c',
  'status_data.c',
  'top.c',
)
