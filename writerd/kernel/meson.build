writerd_sources += files(
  'perf.c',
  'procfs.c',
  'scheduler.c',
  'switches.c',
  'tasks.c',
)
