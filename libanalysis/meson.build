analysis_sources = files(
  'coverage.c',
  'distribution.c',
  'evidence.c',
  'fields.c',
  'input.c',
  'keyed.c',
  'nested.c',
  'omitted.c',
  'shares.c',
  'slices.c',
  'spans.c',
  'tasks.c',
  'thread_state.c',
)
subdir('explain')

analysis_needs = [segment, symbols, dependency('threads'), cc.find_library('m')]

analysis = declare_dependency(
  dependencies: analysis_needs,
  link_with: static_library('analysis', analysis_sources, dependencies: analysis_needs),
)
