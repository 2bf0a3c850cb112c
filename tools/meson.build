tool_sources = files(
  'child.c',
  'coverage.c',
  'distribution.c',
  'dump.c',
  'dump_csv.c',
  'dump_jsonl.c',
  'dump_text.c',
  'export.c',
  'export/arguments.c',
  'export/chrome.c',
  'export/cpus.c',
  'export/ctf.c',
  'export/ctf_metadata.c',
  'export/draft.c',
  'export/flame.c',
  'export/folded.c',
  'export/nesting.c',
  'export/perfetto.c',
  'export/tracks.c',
  'export/viewer.c',
  'input.c',
  'input_options.c',
  'label.c',
  'merge.c',
  'merge_copy.c',
  'merge_files.c',
  'moment.c',
  'output.c',
  'record.c',
  'record_summary.c',
  'spans.c',
  'spans_keyed.c',
  'stats.c',
  'stats_collect.c',
  'stats_data.c',
  'stats_metrics.c',
  'stats_rules.c',
  'stats_text.c',
  'values.c',
  'verify.c',
)

tool_needs = [segment, cc.find_library('m')]

# All but main(), so that unit tests can link it too.
tools = declare_dependency(
  dependencies: tool_needs,
  link_with: static_library('tools', tool_sources, writerd_settings_source,
    dependencies: tool_needs),
)

tracebus = executable('tracebus', 'main.c', dependencies: tools, install: true)
