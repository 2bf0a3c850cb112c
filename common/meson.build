# libbus compiles these too, so they need only libc and their names start with tbus_.
common_bare_sources = files('glob.c', 'quantity.c', 'ticks.c')

common = declare_dependency(
  include_directories: project_include,
  link_with: static_library('common',
    common_bare_sources,
    'alloc.c',
    'decimal.c',
    'escape.c',
    'map.c',
    'message.c',
    'number.c',
    'options.c',
    include_directories: project_include,
    gnu_symbol_visibility: 'hidden',
    build_by_default: false,
  ),
)
