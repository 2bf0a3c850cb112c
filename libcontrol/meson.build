control_sources = files(
  'abandoned.c',
  'admin.c',
  'clocks.c',
  'cursor.c',
  'lease.c',
  'producer.c',
  'roster.c',
  'thread_name.c',
  'view.c',
)

control = declare_dependency(
  dependencies: segment,
  link_with: static_library('control', control_sources, shm_sources, dependencies: segment),
)
