control_sources = files(
  'abandoned.c',
  'admin.c',
  'clocks.c',
  'cursor.c',
  'thread_name.c',
  'view.c',
)

control = declare_dependency(
  dependencies: segment,
  link_with: static_library('control', control_sources, dependencies: segment,
    link_with: shm_library),
)
