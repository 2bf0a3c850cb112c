segment_needs = [common, dependency('libxxhash'), dependency('libzstd')]

segment_sources = files(
  'clockmap.c',
  'codec.c',
  'composer.c',
  'pack.c',
)

segment = declare_dependency(
  dependencies: segment_needs,
  link_with: static_library('segment', segment_sources,
    dependencies: segment_needs,
    gnu_symbol_visibility: 'hidden',
  ),
)
