# The tracebus command uses these too.
writerd_shared_sources = files(
  'clocks.c',
  'folder.c',
  'pending.c',
  'producer.c',
  'roster.c',
  'settings.c',
)

writerd_sources = files(
  'crew.c',
  'daemon.c',
  'deaths.c',
  'disk.c',
  'drain.c',
  'fate.c',
  'flight.c',
  'guest.c',
  'handover.c',
  'host.c',
  'keeper.c',
  'notices.c',
  'notify.c',
  'output.c',
  'perf.c',
  'procfs.c',
  'producer.c',
  'recovery.c',
  'relay.c',
  'retention.c',
  'roster.c',
  'scheduler.c',
  'recovery.c',
  'relay.c',
  'retention.c',
  'sweep.c',
  'switches.c',
  'tasks.c',
)

writerd_needs = [control, threads, dependency('liburing', version: '>= 2.3')]

# All but main(), for the unit tests too.
writerd_parts = declare_dependency(
  dependencies: writerd_needs,
  link_with: static_library('writerd', writerd_sources, writerd_shared_sources,
    dependencies: writerd_needs),
)

writerd = executable('writerd', 'main.c', dependencies: writerd_parts, install: true)
