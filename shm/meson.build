# The protocol that libbus, writerd and the tools share. It needs only libc.
shm_sources = files(
  'lease.c',
  'leftovers.c',
  'memory.c',
  'recorder.c',
  'shm.c',
  'survey.c',
)

# Producers call it only during set-up, so size counts. Lazy binding is unsafe in signal handlers.
shm_library = static_library('shm', shm_sources,
  include_directories: project_include,
  c_args: ['-fno-plt', '-ffunction-sections', get_option('optimization') in ['0', 'g'] ? [] : '-Os'],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
