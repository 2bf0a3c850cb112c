/*
 * The numbers that released programs have built in. A new member gets a new line here; a line that
 * has to change means a new TBUS_SHM_VERSION, or a new soname.
 */
#include <tracebus/bus.h>
#include <tracebus/reader.h>

#include "libcontrol/notes.h"
#include "tests/unit/unit.h"

#define IS(value, expected) assert_int_equal(value, expected)
#define AT(type, member, offset) IS(offsetof(struct type, member), offset)

static void shared_memory(void **state)
{
    AT(tbus_record, ticks, 0);
    AT(tbus_record, tag, 8);
    AT(tbus_record, words, 16);
    IS(sizeof(struct tbus_record), 32);
    AT(tbus_sync, ticks, 0);
    AT(tbus_sync, tag, 8);
    AT(tbus_sync, thread, 16);
    AT(tbus_sync, tid, 20);
    AT(tbus_sync, written, 24);
    AT(tbus_sync, dropped, 32);
    AT(tbus_sync, dropped_ticks, 40);
    AT(tbus_sync, thread_written, 48);
    AT(tbus_sync, thread_dropped, 56);
    AT(tbus_sync, lost_ends, 64);
    AT(tbus_sync, lost_begins, 68);
    AT(tbus_sync, first_dropped_ticks, 72);
    AT(tbus_sync, stalled_ticks, 80);
    AT(tbus_sync, thread_ticks, 88);
    AT(tbus_sync, kernel_name, 96);
    AT(tbus_sync, name, 112);
    IS(sizeof(struct tbus_sync), 160);
    AT(tbus_ring, capacity, 0);
    AT(tbus_ring, created_ticks, 8);
    AT(tbus_ring, next, 16);
    AT(tbus_ring, head, 128);
    AT(tbus_ring, oldest, 136);
    AT(tbus_ring, dropped, 144);
    AT(tbus_ring, dropped_ticks, 152);
    AT(tbus_ring, first_dropped_ticks, 160);
    AT(tbus_ring, tail, 256);
    AT(tbus_ring, stored_written, 264);
    AT(tbus_ring, stored_dropped, 272);
    AT(tbus_ring, waiting, 280);
    AT(tbus_ring, stored_ticks, 288);
    AT(tbus_ring, copied, 296);
    AT(tbus_ring, skipped_written, 304);
    AT(tbus_ring, skip_reason, 312);
    AT(tbus_ring, blocks, 384);
    AT(tbus_ring, last_names, 512);
    IS(sizeof(struct tbus_ring), 1792);
    AT(tbus_entry, gate, 0);
    AT(tbus_entry, size, 4);
    AT(tbus_entry, type, 8);
    AT(tbus_entry, payload_size, 12);
    AT(tbus_entry, hash, 16);
    AT(tbus_entry, slow_ticks, 24);
    AT(tbus_entry, chain, 32);
    AT(tbus_entry, payload, 36);
    IS(sizeof(struct tbus_entry), 40);
    AT(tbus_site_payload, line, 0);
    AT(tbus_site_payload, kind, 4);
    AT(tbus_site_payload, field_count, 6);
    IS(sizeof(struct tbus_site_payload), 8);
    AT(tbus_tally, lost, 0);
    AT(tbus_tally, ticks, 8);
    AT(tbus_tally, stored, 16);
    AT(tbus_tally, copied, 24);
    AT(tbus_tally, first_ticks, 32);
    IS(sizeof(struct tbus_tally), 40);
    AT(tbus_heap, used, 0);
    AT(tbus_heap, backed, 8);
    AT(tbus_heap, mapped, 16);
    AT(tbus_heap, grown, 24);
    AT(tbus_heap, starved, 32);
    AT(tbus_region, magic, 0);
    AT(tbus_region, process, 8);
    AT(tbus_region, pid_namespace, 16);
    AT(tbus_region, pid, 24);
    AT(tbus_region, flags, 28);
    AT(tbus_region, table_size, 32);
    AT(tbus_region, opened, 40);
    AT(tbus_region, name, 80);
    AT(tbus_region, time_offset, 144);
    AT(tbus_region, ring_count, 256);
    AT(tbus_region, closed, 260);
    AT(tbus_region, trigger, 264);
    AT(tbus_region, ringless, 384);
    AT(tbus_region, heap, 512);
    AT(tbus_region, being_written, 640);
    AT(tbus_region, found_dead_at, 648);
    IS(sizeof(struct tbus_region), 768);
    AT(tbus_lease, link, 0);
    AT(tbus_lease, word, 8);
    AT(tbus_lease, pid, 12);
    IS(sizeof(struct tbus_lease), 16);
    AT(tbus_slow_rule, glob, 0);
    AT(tbus_slow_rule, nanoseconds, 256);
    AT(tbus_slow_rule, ticks, 264);
    IS(sizeof(struct tbus_slow_rule), 272);
    AT(tbus_filter, base, 0);
    AT(tbus_filter, live, 2048);
    AT(tbus_filter, collect, 4096);
    AT(tbus_filter, slow, 6144);
    IS(sizeof(struct tbus_filter), 10496);
    AT(tbus_eviction, region, 0);
    AT(tbus_eviction, events, 8);
    AT(tbus_eviction, since, 16);
    IS(sizeof(struct tbus_eviction), 24);
    AT(tbus_control, magic, 0);
    AT(tbus_control, id, 8);
    AT(tbus_control, doorbell, 128);
    AT(tbus_control, regions_made, 132);
    AT(tbus_control, triggers, 136);
    AT(tbus_control, regionless, 144);
    AT(tbus_control, evicted, 184);
    AT(tbus_control, evicted_stored, 208);
    AT(tbus_control, active, 256);
    AT(tbus_control, writerd, 4096);
    AT(tbus_control, collector, 4112);
    AT(tbus_control, triggers_served, 4128);
    AT(tbus_control, ring_size, 4136);
    AT(tbus_control, on_full, 4144);
    AT(tbus_control, clock, 4148);
    AT(tbus_control, flight, 4152);
    AT(tbus_control, dissolved, 4156);
    AT(tbus_control, ticks_per_second, 4160);
    AT(tbus_control, filter_generation, 4168);
    AT(tbus_control, filters, 4176);
    AT(tbus_control, notes, 28672);
    AT(tbus_control, timers, 45056);
    IS(sizeof(struct tbus_control), 77824);
    AT(clock_sample, at, 0);
    IS(sizeof(struct clock_sample), 40);
}

static void notes(void **state)
{
    AT(daemon_note, dir, 0);
    AT(daemon_note, uses_uring, 4096);
    AT(daemon_note, write_error, 4100);
    AT(daemon_note, bytes_written, 4104);
    AT(daemon_note, snapshots, 4112);
    AT(daemon_note, seen_at, 4120);
    AT(snapshot_result, requests, 0);
    AT(snapshot_result, first_segment, 8);
    AT(snapshot_result, end_segment, 16);
    AT(snapshot_result, error, 24);
    IS(sizeof(struct snapshot_result), 32);
    AT(snapshot_note, requests, 0);
    AT(snapshot_note, answers, 8);
    AT(snapshot_note, results, 16);
    AT(collector_note, read_until, 0);
    AT(filter_change, at, 0);
    AT(filter_change, text, 8);
    IS(sizeof(struct filter_change), 256);
    AT(filter_note, made, 0);
    AT(filter_note, stored, 8);
    AT(filter_note, changes, 16);
    AT(notes, daemon, 0);
    AT(notes, snapshot, 4608);
    AT(notes, collector, 5120);
    AT(notes, filter, 5632);
}

static void compiled_into_programs(void **state)
{
    AT(tbus_options, size, 0);
    AT(tbus_options, bus, 8);
    AT(tbus_options, name, 16);
    AT(tbus_options, enable, 24);
    AT(tbus_options, ring_size, 32);
    AT(tbus_options, budget, 40);
    AT(tbus_options, on_full, 48);
    AT(tbus_options, clock, 52);
    AT(tbus_site, gate, 0);
    AT(tbus_site, name, 8);
    AT(tbus_site, file, 16);
    AT(tbus_site, fields, 24);
    AT(tbus_site, line, 32);
    AT(tbus_site, kind, 36);
    AT(tbus_site, field_count, 38);
    IS(sizeof(struct tbus_site), 40);
    AT(tbus_value, bits, 0);
    AT(tbus_value, size, 8);
    IS(sizeof(struct tbus_value), 16);
    AT(tbus_field, name, 0);
    AT(tbus_field, type, 8);
    IS(sizeof(struct tbus_field), 16);
    IS(TBUS_ON_FULL_DROP, 1);
    IS(TBUS_ON_FULL_WAIT, 2);
    IS(TBUS_ON_FULL_OVERWRITE, 3);
    IS(TBUS_CLOCK_AUTO, 1);
    IS(TBUS_CLOCK_TSC, 2);
    IS(TBUS_CLOCK_MONOTONIC, 3);
}

static void compiled_into_readers(void **state)
{
    AT(tbus_reader_options, report, 8);
    AT(tbus_reader_options, context, 16);
    AT(tbus_reader_options, offsets, 24);
    AT(tbus_reader_options, offset_count, 32);
    AT(tbus_reader_options, clock, 40);
    AT(tbus_reader_options, follow, 44);
    AT(tbus_reader_options, evidence, 48);
    /* A later member must not land in padding, which older callers leave unset. */
    IS(sizeof(struct tbus_reader_options), 48 + sizeof((struct tbus_reader_options){0}.evidence));
    AT(tbus_host_offset, nanoseconds, 8);
    IS(sizeof(struct tbus_host_offset), 16);
    AT(tbus_field_value, type, 8);
    AT(tbus_field_value, cut, 12);
    AT(tbus_field_value, number, 16);
    AT(tbus_field_value, data, 24);
    AT(tbus_field_value, size, 32);
    IS(sizeof(struct tbus_field_value), 40);
}

static void constants(void **state)
{
    IS(TBUS_CONTROL_MAGIC, 0x26c746373756274);
    IS(TBUS_REGION_MAGIC, 0x26e677273756274);
    IS(TBUS_REGION_DISCARDED, 1);
    IS(TBUS_TABLE_OFFSET, 4096);
    IS(TBUS_LOCK_OWNER, 0);
    IS(TBUS_LOCK_MAPPED, 1);
    IS(TBUS_LOCK_SWEEP, 2);
    IS(TBUS_LOCK_FILTER, 3);
    IS(TBUS_LOCK_COLLECT, 4);
    IS(TBUS_LOCK_READING, 5);
    IS(tbus_block(8192, 512), 2 << 5 | 9);
    IS(TBUS_NO_CPU, 0xffff);
    IS(TBUS_SHAPE_SYNC, 1);
    IS(TBUS_SHAPE_PAD, 2);
    IS(TBUS_FIRST_SITE, 4);
    IS(TBUS_ENTRY_UNIT, 16);
    IS(TBUS_ENTRY_SITE, 1);
    IS(TBUS_ENTRY_FIRST_ANNOTATION, 16);
    IS(TBUS_REGION_MONOTONIC, 1);
    IS(TBUS_REGION_FORKED, 2);
    IS(TBUS_TRIGGER_SLOW, 0x80000000);
    IS(TBUS_GATE_ASK, 0);
    IS(TBUS_GATE_OFF, 1);
    IS(TBUS_SHAPE_SITE_MASK, 0x3fffff);
    IS(TBUS_SHAPE_WORDS_SHIFT, 22);
    IS(TBUS_SHAPE_BLOB, 0x10000000);
    IS(TBUS_SHAPE_KEYED, 0x20000000);
    IS(TBUS_SHAPE_CLOSE, 0x40000000);
    IS(TBUS_SHAPE_STRAY, 0x80000000);
    IS(tbus_chunk_records(1024), 256);
    IS(tbus_chunk_records(65536), 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shared_memory),
        cmocka_unit_test(notes),
        cmocka_unit_test(compiled_into_programs),
        cmocka_unit_test(compiled_into_readers),
        cmocka_unit_test(constants),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
