tool_sources = files(
  'input.c',
  'input_options.c',
  'label.c',
  'moment.c',
  'output.c',
  'stack_text.c',
  'thread_labels.c',
  'values.c',
  'verify.c',
)
subdir('dump')
subdir('explain')
subdir('export')
subdir('live')
subdir('merge')
subdir('record')
subdir('report')
subdir('spans')
subdir('stats')

tool_needs = [threads, control, analysis]

# All but main(), so that unit tests can link it too.
tools = declare_dependency(
  dependencies: tool_needs,
  link_with: static_library('tools', tool_sources, writerd_shared_sources,
    dependencies: tool_needs),
)

tracebus = executable('tracebus', 'main.c', dependencies: tools, install: true)
