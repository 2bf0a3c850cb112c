control_sources = files(
  'admin.c',
  'cursor.c',
  'lease.c',
  'view.c',
)

control = declare_dependency(
  dependencies: segment,
  link_with: static_library('control', control_sources, bus_shared_sources, dependencies: segment),
)
