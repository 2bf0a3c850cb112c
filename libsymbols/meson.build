symbols_sources = files(
  'binary.c',
  'code_names.c',
  'demangle.c',
  'files.c',
  'modules.c',
  'ranges.c',
  'symbols.c',
)

symbols_needs = [segment, dependency('libdw'), dependency('libelf')]

symbols = declare_dependency(
  dependencies: symbols_needs,
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
)
