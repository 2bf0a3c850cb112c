segment_needs = [common, dependency('libxxhash'), dependency('libzstd')]

segment_sources = files(
  'catalog.c',
  'clockmap.c',
  'codec.c',
  'composer.c',
  'cursor.c',
  'follow.c',
  'inventory.c',
  'lane.c',
  'names.c',
  'pack.c',
  'paths.c',
  'reader.c',
  'reading.c',
  'scanner.c',
  'segment.c',
  'stream.c',
  'unpack.c',
)

segment = declare_dependency(
  dependencies: segment_needs,
  link_with: static_library('segment', segment_sources,
    dependencies: segment_needs,
    gnu_symbol_visibility: 'hidden',
  ),
)
