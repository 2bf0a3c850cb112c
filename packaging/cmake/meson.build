lib_to_prefix = []
foreach part : get_option('libdir').split('/')
  lib_to_prefix += '..'
endforeach
cmake_folder = get_option('libdir') / 'cmake/tracebus'

configure_file(input: 'tracebus-config.cmake.in', output: 'tracebus-config.cmake',
  configuration: {'include_from_lib': '/'.join(lib_to_prefix) / get_option('includedir')},
  install_dir: cmake_folder,
  format: 'cmake@',
)
configure_file(input: 'tracebus-config-version.cmake.in', output: 'tracebus-config-version.cmake',
  configuration: {'version': meson.project_version()},
  install_dir: cmake_folder,
  format: 'cmake@',
)
