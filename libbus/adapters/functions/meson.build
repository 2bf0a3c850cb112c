glibc_version = host_machine.cpu_family() == 'x86_64' ? 'GLIBC_2.2.5' : 'GLIBC_2.17'

libbus_functions = shared_library('bus-functions', 'hooks.c', calls_sources,
  include_directories: project_include,
  dependencies: [bus_shared, threads],
  c_args: [bus_arguments, '-DGLIBC_VERSION="@0@"'.format(glibc_version)],
  link_args: [
    '-Wl,--version-script=' + meson.current_source_dir() / 'libbus-functions.map',
    '-Wl,-z,nodelete',
  ],
  link_depends: 'libbus-functions.map',
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
  install_rpath: '$ORIGIN', # under LD_PRELOAD, nothing else says where libbus is
)

libbus_functions_static = static_library('bus-functions', 'hooks.c', calls_sources,
  include_directories: project_include,
  c_args: bus_arguments,
  gnu_symbol_visibility: 'hidden',
  install: true,
)

bus_functions = declare_dependency(compile_args: '-finstrument-functions',
  link_with: libbus_functions, link_args: '-Wl,--build-id', dependencies: bus_shared)
meson.override_dependency('libbus-functions', bus_functions)

pkgconfig.generate(
  name: 'libbus-functions',
  description: 'Trace every function call onto a tracebus bus, through -finstrument-functions',
  extra_cflags: '-finstrument-functions',
  libraries: [libbus_functions, '-Wl,--build-id'],
  requires: 'libbus',
)
