# Static, because XRay's runtime is linked into the program and exports nothing.
libbus_xray = static_library('bus-xray', 'handlers.c', 'patcher.c', calls_static_sources,
  include_directories: project_include,
  c_args: [calls_arguments, '-mno-avx'],
  gnu_symbol_visibility: 'hidden',
  install: true,
)

pkgconfig.generate(
  name: 'libbus-xray',
  description: 'Trace function calls onto a tracebus bus, through clang\'s XRay',
  extra_cflags: ['-fxray-instrument', '-fxray-instruction-threshold=1'],
  libraries: [
    '-fxray-instrument', '-fxray-modes=none', '-Wl,--build-id,--undefined=tbus_xray_start',
    libbus_xray,
  ],
  requires: 'libbus',
)
