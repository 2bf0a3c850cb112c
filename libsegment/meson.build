segment_needs = [common, dependency('libxxhash'), dependency('libzstd')]

segment_sources = files(
  'clockmap.c',
  'codec.c',
  'column.c',
  'composer.c',
  'files.c',
  'intern.c',
  'nesting.c',
  'outline.c',
  'pack.c',
  'pack_group.c',
  'unpack.c',
  'unpack_rows.c',
  'reader/batch_cursor.c',
  'reader/boot_reader.c',
  'reader/catalog.c',
  'reader/decode.c',
  'reader/follow.c',
  'reader/inventory.c',
  'reader/lookback.c',
  'reader/names.c',
  'reader/paths.c',
  'reader/pending_batch.c',
  'reader/reader.c',
  'reader/reading.c',
  'reader/scanner.c',
  'reader/segment.c',
  'reader/span_filter.c',
  'reader/stream_reader.c',
  'reader/survey.c',
  'reader/tournament.c',
)

libsegment = static_library('segment', segment_sources,
  c_args: '-ftree-vectorize',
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
