symbols_sources = files(
  'binary.c',
  'code_names.c',
  'demangle.c',
  'files.c',
  'frame.c',
  'lines.c',
  'modules.c',
  'plt.c',
  'ranges.c',
  'symbols.c',
  'symtab.c',
)

symbols_needs = [
  segment,
  dependency('libdw'),
  dependency('libelf'),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
]

symbols = declare_dependency(
  dependencies: symbols_needs,
  # libiberty has an xcalloc() and an xrealloc() of its own. This links common/alloc.c before them.
  link_args: '-Wl,--undefined=array_reserve',
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
)
