project('tracebus', 'c',
  version: '1.1.0',
  license: 'MIT',
  meson_version: '>= 0.63',
  default_options: ['c_std=gnu11', 'cpp_std=c++17', 'warning_level=2', 'buildtype=debugoptimized'],
)

cc = meson.get_compiler('c')
pkgconfig = import('pkgconfig')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DTRACEBUS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wformat=2',
    '-Wno-unused-parameter', '-Wno-missing-field-initializers', '-Wno-format-truncation',
  ),
  language: 'c',
)

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all',
    '-DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION', language: 'c')
endif

public_include = include_directories('include')
project_include = include_directories('.', 'include')
threads = dependency('threads')

# As a subproject only libbus is built, which needs nothing but libc.
with_tools = get_option('tools').disable_auto_if(meson.is_subproject()).allowed()

subdir('include')
subdir('common')
subdir('shm')
subdir('libbus')

if with_tools
  subdir('libsegment')
  subdir('libcontrol')
  subdir('libsymbols')
  subdir('libanalysis')
  subdir('writerd')
  subdir('tools')
  subdir('examples')
  subdir('benchmarks')
  subdir('tests')
endif

if not meson.is_subproject()
  subdir('bindings/python')
  subdir('packaging')
endif
