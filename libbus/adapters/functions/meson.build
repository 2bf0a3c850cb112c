glibc_version = host_machine.cpu_family() == 'x86_64' ? 'GLIBC_2.2.5' : 'GLIBC_2.17'

libbus_functions = shared_library('bus-functions', 'hooks.c', calls_sources,
  include_directories: project_include,
  dependencies: [bus_shared, threads],
  c_args: [calls_arguments, '-DTBUS_SHARED_LIBRARY', '-DGLIBC_VERSION="@0@"'.format(glibc_version)],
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

libbus_functions_static = static_library('bus-functions', 'hooks.c', calls_static_sources,
  include_directories: project_include,
  c_args: calls_arguments,
  gnu_symbol_visibility: 'hidden',
  install: true,
)

# Under link-time optimisation the calls of the hooks appear only after the linker has dropped the
# libraries that look unused. The first flag keeps the shared adapter, and the second the static one.
functions_link_arguments = [
  '-Wl,--no-as-needed',
  '-Wl,--undefined=__cyg_profile_func_enter,--build-id,--eh-frame-hdr',
]

bus_functions = declare_dependency(compile_args: '-finstrument-functions',
  link_with: libbus_functions, link_args: functions_link_arguments, dependencies: bus_shared)
meson.override_dependency('libbus-functions', bus_functions)

pkgconfig.generate(
  name: 'libbus-functions',
  description: 'Trace every function call onto a tracebus bus, through -finstrument-functions',
  extra_cflags: '-finstrument-functions',
  libraries: [functions_link_arguments, libbus_functions],
  libraries_private: '-ldl',
  requires: 'libbus',
)
