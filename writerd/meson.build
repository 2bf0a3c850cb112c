# The tracebus command uses these too.
writerd_shared_sources = files(
  'store/folder.c',
  'store/pending.c',
  'settings.c',
)

writerd_sources = files(
  'drain_pool.c',
  'engine.c',
  'store/disk.c',
  'drain.c',
  'drainer.c',
  'modes/collect.c',
  'producer.c',
  'roster.c',
  'handover.c',
  'host.c',
  'store/sync_thread.c',
  'notices.c',
  'notify.c',
  'privileges.c',
  'store/output.c',
  'store/recovery.c',
  'refill.c',
  'relay.c',
  'store/retention.c',
  'store/space.c',
  'sweep.c',
  'modes/deaths.c',
  'modes/drain_mode.c',
  'modes/exit_reason.c',
  'modes/flight.c',
  'modes/keep_slow.c',
  'modes/omitted.c',
  'modes/slow_filter.c',
)

subdir('kernel')
subdir('probes')

writerd_needs = [control, symbols, threads, zydis, dependency('liburing', version: '>= 2.3')]

# All but main(), for the unit tests too.
writerd_parts = declare_dependency(
  dependencies: writerd_needs,
  link_with: static_library('writerd', writerd_sources, writerd_shared_sources,
    dependencies: writerd_needs),
)

writerd = executable('writerd', 'main.c', dependencies: writerd_parts, install: true)
