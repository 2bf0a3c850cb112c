# The tracebus command uses these too.
writerd_shared_sources = files(
  'folder.c',
  'pending.c',
  'settings.c',
)

writerd_sources = files(
  'crew.c',
  'daemon.c',
  'disk.c',
  'drain.c',
  'guest.c',
  'handover.c',
  'host.c',
  'keeper.c',
  'notices.c',
  'notify.c',
  'output.c',
  'recovery.c',
  'relay.c',
  'retention.c',
  'sweep.c',
  'flight/deaths.c',
  'flight/fate.c',
  'flight/flight.c',
  'sched/perf.c',
  'sched/procfs.c',
  'sched/scheduler.c',
  'sched/switches.c',
  'sched/tasks.c',
)

writerd_needs = [control, threads, dependency('liburing', version: '>= 2.3')]

# All but main(), for the unit tests too.
writerd_parts = declare_dependency(
  dependencies: writerd_needs,
  link_with: static_library('writerd', writerd_sources, writerd_shared_sources,
    dependencies: writerd_needs),
)

writerd = executable('writerd', 'main.c', dependencies: writerd_parts, install: true)
