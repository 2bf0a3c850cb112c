# The tracebus command passes its options on.
writerd_shared_sources = files('settings.c')

writerd_sources = files(
  'drain.c',
  'drain_pool.c',
  'drainer.c',
  'engine.c',
  'handover.c',
  'host.c',
  'notices.c',
  'notify.c',
  'privileges.c',
  'producer.c',
  'refill.c',
  'relay.c',
  'producer_set.c',
  'sweep.c',
  'modes/collect.c',
  'modes/deaths.c',
  'modes/drain_mode.c',
  'modes/exit_reason.c',
  'modes/flight.c',
  'modes/keep_slow.c',
  'modes/kept_ranges.c',
  'modes/omitted.c',
  'modes/slow_filter.c',
  'store/disk.c',
  'store/folder.c',
  'store/segment_writer.c',
  'store/pending.c',
  'store/recovery.c',
  'store/retention.c',
  'store/space.c',
  'store/sync_thread.c',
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
