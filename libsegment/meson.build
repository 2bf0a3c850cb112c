segment_needs = [common, dependency('libxxhash'), dependency('libzstd')]

segment_sources = files(
  'catalog.c',
  'clockmap.c',
  'codec.c',
  'composer.c',
  'cursor.c',
  'follow.c',
  'found.c',
  'inventory.c',
  'lane.c',
  'lookback.c',
  'names.c',
  'nesting.c',
  'pack.c',
  'paths.c',
  'reader.c',
  'reading.c',
  'scanner.c',
  'segment.c',
  'stream.c',
  'tournament.c',
  'unpack.c',
)

libsegment = static_library('segment', segment_sources,
  dependencies: segment_needs,
  gnu_symbol_visibility: 'hidden',
)
segment = declare_dependency(dependencies: segment_needs, link_with: libsegment)

libbus_reader = shared_library('bus-reader',
  objects: libsegment.extract_all_objects(recursive: false),
  dependencies: segment_needs,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'libbus-reader.map',
  link_depends: 'libbus-reader.map',
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
)

bus_reader = declare_dependency(include_directories: public_include, link_with: libbus_reader)
meson.override_dependency('libbus-reader', bus_reader)

pkgconfig.generate(libbus_reader,
  name: 'libbus-reader',
  filebase: 'libbus-reader',
  description: 'Read tracebus segments as one timeline',
)
