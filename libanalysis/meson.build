analysis_sources = files(
  'coverage.c',
  'distribution.c',
  'keyed.c',
  'spans.c',
)

analysis_needs = [segment, symbols, cc.find_library('m')]

analysis = declare_dependency(
  dependencies: analysis_needs,
  link_with: static_library('analysis', analysis_sources, dependencies: analysis_needs),
)
