/*
 * A ring that grows from its process's spare memory, beside a second ring that takes from the same
 * spare, a writerd that drains and refills, and a reader that frees nothing. A chunk is one record.
 * The names are those of libbus/ring.c, libbus/heap.c, shm/memory.c and libcontrol/cursor.c.
 *
 * Properties:
 *   is_backed   no block is touched before its memory is there
 *   exclusive   no block belongs to two rings
 *   whole       a record that a reader accepts is the one written at that position
 *   unharmed    writerd is never lapped, because this ring drops when it is full
 *
 * Each -DWITHOUT_... removes one guard, and must break a property.
 */
#define BLOCKS 4
#define SLOTS 3
#define EVENTS 6

/* Shared memory. A block holds its position + 1, and a slot its block + 1. */
byte memory[BLOCKS], slots[SLOTS] = {1, 0, 0};
byte used = 1, backed = 1;
byte head, oldest, tail;

/* What only the checks know. */
bool populated[BLOCKS] = {true, false, false, false};
bool taken[BLOCKS] = {true, false, false, false};

/* Sets `block` to a new block + 1, or to 0. */
inline heap_take()
{
    seen = used;
    if
    :: seen < backed ->
        d_step {
            if
#ifndef WITHOUT_COMPARING
            :: used != seen -> block = 0
#else
            :: false
#endif
            :: else ->
                used = seen + 1;
                exclusive = !taken[seen];
                is_backed = populated[seen];
                assert(exclusive);
                assert(is_backed);
                taken[seen] = true;
                block = seen + 1
            fi
        }
    :: else -> block = 0
    fi;
    seen = 0
}

active proctype producer()
{
    byte position, first_chunk, block_count = 1, block, seen;
    bool exclusive = true, is_backed = true;
end:
    do
    :: position < EVENTS ->
        if
        :: position - first_chunk < block_count -> block = slots[position % SLOTS]
        :: else ->
            /* It may grow though its oldest block is drained. */
            if
            :: block_count < SLOTS -> heap_take()
            :: block = 0
            fi;
            if
            :: block -> block_count++
            :: else ->
#ifndef WITHOUT_DRAINED_CHECK
end_full:       tail > first_chunk; /* until then, it drops and counts */
#endif
#ifndef WITHOUT_WARNING_FIRST
                oldest = first_chunk + 1;
#endif
                d_step { block = slots[first_chunk % SLOTS]; first_chunk++ }
            fi
        fi;
#ifndef WITHOUT_SLOT_FIRST
        slots[position % SLOTS] = block;
#endif
        memory[block - 1] = position + 1;
        oldest = first_chunk;
        head = position + 1;
#ifdef WITHOUT_SLOT_FIRST
        slots[position % SLOTS] = block;
#endif
        d_step { position++; block = 0 }
    od
}

active proctype other_ring()
{
    byte block, seen;
    bool exclusive = true, is_backed = true;
    heap_take()
}

/* writerd, or a thread during its set-up. */
active proctype refill()
{
end:
    do
    :: backed < BLOCKS ->
#ifdef WITHOUT_BACKING_FIRST
        backed++;
        populated[backed - 1] = true
#else
        populated[backed] = true;
        backed++
#endif
    od
}

proctype reader(bool releases)
{
    byte position, block, record;
    bool whole = true, unharmed = true;
end:
    do
    :: d_step { position < oldest -> unharmed = !releases; assert(unharmed); position = oldest }
    :: position >= oldest && position < head ->
        block = slots[position % SLOTS];
        record = (block -> memory[block - 1] : 0);
        d_step {
            if
            :: oldest > position /* still_intact() says no */
            :: else -> whole = record == position + 1; assert(whole); position++
            fi;
            block = 0; record = 0
        }
        if
        :: releases -> tail = position
        :: else
        fi
    od
}

init { atomic { run reader(true); run reader(false) } }
