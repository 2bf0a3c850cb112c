subdir('unwind')

bus_sources = files(
  'clock.c',
  'config.c',
  'dynamic.c',
  'jit.c',
  'loader.c',
  'modules.c',
  'open.c',
  'region.c',
  'ring.c',
  'setup.c',
  'site.c',
  'table.c',
  'thread.c',
  'trigger.c',
)

# Lazy binding would run the loader on the event path, even inside a signal handler.
bus_arguments = ['-fno-plt', '-fno-semantic-interposition']

# Only the event path is compiled for speed. The rest runs rarely, and there size counts.
bus_event_path = static_library('bus-event-path', 'emit.c',
  include_directories: project_include,
  c_args: bus_arguments,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

libbus = both_libraries('bus', bus_sources, unwind_sources, shm_sources, common_bare_sources,
  include_directories: project_include,
  dependencies: threads,
  objects: bus_event_path.extract_all_objects(recursive: false),
  c_args: [bus_arguments, get_option('optimization') in ['0', 'g'] ? [] : '-Os'],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'libbus.map', '-Wl,-z,nodelete'],
  link_depends: 'libbus.map',
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)

bus_static = declare_dependency(include_directories: public_include,
  link_with: libbus.get_static_lib(), dependencies: threads)
bus_shared = declare_dependency(include_directories: public_include,
  link_with: libbus.get_shared_lib())

meson.override_dependency('libbus',
  get_option('default_library') == 'static' ? bus_static : bus_shared)

pkgconfig.generate(libbus,
  name: 'libbus',
  filebase: 'libbus',
  description: 'Emit events onto a tracebus shared-memory trace bus',
)

subdir('adapters')
