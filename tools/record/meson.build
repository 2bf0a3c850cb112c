tool_sources += files(
  'binaries.c',
  'child.c',
  'list_probes.c',
  'programs.c',
  'record.c',
  'summary.c',
  'supervise.c',
) + probe_lookup_sources
