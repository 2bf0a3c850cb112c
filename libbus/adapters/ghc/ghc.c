#include <Rts.h>
#include <stdatomic.h>
#include <tracebus/bus.h>
#include <tracebus/ghc.h>

/* The runtime's own copy. It is hidden, and so within reach only if the runtime is linked in. */
extern RtsConfig rtsConfig;

static void (*earlier_hook)(const struct GCDetails_ *details);
static atomic_flag installed = ATOMIC_FLAG_INIT;

#define COUNT(member) TBUS_U64(#member, details->member)
#define TIME(member) TBUS_I64(#member, TimeToNS(details->member))

#ifdef HAVE_BLOCK_FRAGMENTATION
#define NEWER_FIELDS , COUNT(block_fragmentation_bytes)
#else
#define NEWER_FIELDS
#endif

/* Runs at the end of each collection, while the world is still stopped. */
static void report_collection(const struct GCDetails_ *details)
{
    uint64_t end = tbus_now();
    /* Without -threaded there is no thread to wait for, and the runtime gives its uptime here. */
    Time sync = rtsSupportsBoundThreads() ? details->sync_elapsed_ns : 0;
    Time pause = sync + details->elapsed_ns;
    TBUS_SPAN("ghc.gc", end - tbus_ticks(pause > 0 ? (uint64_t)TimeToNS(pause) : 0), end,
              COUNT(gen), COUNT(threads), COUNT(allocated_bytes), COUNT(live_bytes),
              COUNT(large_objects_bytes), COUNT(compact_bytes), COUNT(slop_bytes),
              COUNT(mem_in_use_bytes), COUNT(copied_bytes), COUNT(par_max_copied_bytes),
              COUNT(par_balanced_copied_bytes), TBUS_I64("sync_elapsed_ns", TimeToNS(sync)),
              TIME(cpu_ns), TIME(elapsed_ns), TIME(nonmoving_gc_sync_cpu_ns),
              TIME(nonmoving_gc_sync_elapsed_ns), TIME(nonmoving_gc_cpu_ns),
              TIME(nonmoving_gc_elapsed_ns) NEWER_FIELDS);
    TBUS_COUNTER("ghc.heap.live_bytes", details->live_bytes);
    TBUS_COUNTER("ghc.heap.large_objects_bytes", details->large_objects_bytes);
    TBUS_COUNTER("ghc.heap.mem_in_use_bytes", details->mem_in_use_bytes);
    if (earlier_hook)
        earlier_hook(details);
}

int tbus_ghc_open(void)
{
    if (atomic_flag_test_and_set(&installed))
        return 0;
    int error = tbus_open(NULL);
    if (error) {
        atomic_flag_clear(&installed);
        return error;
    }
    tbus_ticks(0); /* waits, now and not in a collection, until the clock's rate is known */
    earlier_hook = rtsConfig.gcDoneHook;
    /* Release: a collector that sees the hook sees the earlier one. It reads under its own lock. */
    __atomic_store_n(&rtsConfig.gcDoneHook, report_collection, __ATOMIC_RELEASE);
    return 0;
}
