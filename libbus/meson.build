subdir('unwind')

# The static adapters compile this too.
unload_sources = files('unload.c')

bus_sources = files(
  'clock.c',
  'config.c',
  'dynamic.c',
  'emit.c',
  'heap.c',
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

# Only the usual events' path is compiled for speed. In the rest, size counts.
bus_options = {
  'include_directories': project_include,
  'dependencies': threads,
  'gnu_symbol_visibility': 'hidden',
}
bus_small = [bus_arguments, '-ffunction-sections',
  get_option('optimization') in ['0', 'g'] ? [] : '-Os']
bus_objects = [
  shm_library.extract_all_objects(recursive: false),
  static_library('bus-event-path', 'emit_fast.c', c_args: [bus_arguments, '-falign-functions=64'], pic: true,
    kwargs: bus_options).extract_all_objects(recursive: false),
  static_library('bus-rest', bus_sources, unload_sources, unwind_sources,
     common_bare_sources,
    c_args: bus_small, pic: true, kwargs: bus_options).extract_all_objects(recursive: false),
]

# A static copy can be part of a plugin, so it keeps its threads' state another way and can unload.
libbus_static = static_library('bus', 'writer.c',
  objects: bus_objects,
  c_args: bus_arguments,
  pic: true,
  install: true,
  kwargs: bus_options,
)

libbus = shared_library('bus', 'writer.c',
  objects: bus_objects,
  c_args: [bus_arguments, '-DTBUS_SHARED_LIBRARY'],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'libbus.map',
    '-Wl,-z,nodelete',
    '-Wl,--gc-sections', # parts of shm/ and common/ are for writerd alone
  ],
  link_depends: 'libbus.map',
  version: meson.project_version(),
  install: true,
  kwargs: bus_options,
)

bus_static = declare_dependency(include_directories: public_include, link_with: libbus_static,
  dependencies: threads)
bus_shared = declare_dependency(include_directories: public_include, link_with: libbus)

meson.override_dependency('libbus',
  get_option('default_library') == 'static' ? bus_static : bus_shared)

pkgconfig.generate(libbus,
  name: 'libbus',
  filebase: 'libbus',
  # Stacks need the first, which gcc -static leaves out, and symbols the second.
  libraries: ['-Wl,--eh-frame-hdr,--build-id'],
  description: 'Emit events onto a tracebus shared-memory trace bus',
)

subdir('adapters')
