# libbus, writerd and the tools all compile these, so they need only libc.
shm_sources = files(
  'leftovers.c',
  'memory.c',
  'recorder.c',
  'shm.c',
  'survey.c',
)
