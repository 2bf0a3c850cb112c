/*
 * One overwriting ring, the flight recorder that copies it, and triggers at any moment.
 * The names are those of libbus/ring.c, libcontrol/cursor.c and writerd/modes/flight.c.
 *
 * Properties:
 *   whole     a record that the reader accepts is the one written at that position, and not torn
 *   lead_up   when a trigger is served, the LEAD_UP records before it have been stored
 *   thaw      the producer is never frozen for good (spin's check of end states)
 *
 * Each -DWITHOUT_... removes one guard, and must break a property. Spin interleaves whole
 * statements, so this checks the order of the steps; the code's fences keep that order.
 */
#define CHUNK 2
#define CAPACITY 8
#define QUARTER (CAPACITY / 4)
#ifndef EVENTS
#define EVENTS 14
#endif
#ifndef TRIGGERS
#define TRIGGERS 2
#endif

/* A trigger may just miss the entry to a chunk, and the freeze then allows a quarter. */
#ifndef LEAD_UP
#define LEAD_UP (CAPACITY - QUARTER - CHUNK)
#endif

/* Shared memory. A record is two words, each of which holds its position + 1. */
byte first[CAPACITY], second[CAPACITY];
byte head, oldest;
byte triggers, triggers_served;

/* What only the checks know. */
byte head_at_trigger[TRIGGERS];
byte reached; /* every record before it has been stored, or skipped */

active proctype producer()
{
    byte position, served, frozen_for, freeze_limit;
    do
    :: position == EVENTS -> break
    :: position < EVENTS ->
        if
#ifdef WITHOUT_EARLY_FREEZE
        :: position % CHUNK == 0 && position >= CAPACITY ->
#else
        :: position % CHUNK == 0 ->
#endif
may_overwrite:
            served = triggers_served;
            d_step {
                if
#ifndef WITHOUT_FREEZE
                :: served != triggers && frozen_for != served + 1 ->
#ifndef WITHOUT_CHAINED_FREEZE
                    freeze_limit =
                        (frozen_for && freeze_limit < position -> freeze_limit : position);
#else
                    freeze_limit = position;
#endif
                    freeze_limit = freeze_limit + QUARTER;
                    frozen_for = served + 1
#endif
                :: served == triggers -> frozen_for = 0; freeze_limit = 0
                :: else
                fi
            }
            if
            :: frozen_for && position >= CAPACITY && position + CHUNK > freeze_limit ->
                triggers_served != served; /* until then, it drops and counts */
                goto may_overwrite
            :: else
            fi;
#ifndef WITHOUT_WARNING_FIRST
            oldest = (position < CAPACITY -> 0 : position + CHUNK - CAPACITY)
#endif
        :: else
        fi;
#ifdef WITHOUT_PUBLISHING_LAST
        head = position + 1;
#endif
        first[position % CAPACITY] = position + 1;
        second[position % CAPACITY] = position + 1;
#ifdef WITHOUT_WARNING_FIRST
        oldest = (position < CAPACITY -> 0 : position - position % CHUNK + CHUNK - CAPACITY);
#endif
        d_step { position++; head = position; served = 0 }
    od
}

/* The producer itself, another process, or a command. */
active proctype trigger()
{
end:
    do
    :: d_step { triggers < TRIGGERS -> head_at_trigger[triggers] = head; triggers++ }
    od
}

/* Skipping to `oldest` must not pass an unstored part of a waiting trigger's lead-up. */
inline skip_overwritten()
{
    for (i : 0 .. TRIGGERS - 1) {
        lead_up = reached >= oldest || reached >= head_at_trigger[i] ||
                  oldest + LEAD_UP <= head_at_trigger[i];
        assert(lead_up)
    }
    i = 0;
    position = oldest;
    reached = (reached > position -> reached : position)
}

inline check_served()
{
    for (i : 0 .. counted - 1) {
        lead_up = reached >= head_at_trigger[i];
        assert(lead_up);
        head_at_trigger[i] = 0
    }
    i = 0
}

active proctype writerd()
{
    byte counted, until, position, a, b, i;
    bool whole = true, lead_up = true;
end:
    do
    :: triggers != triggers_served ->
        if
        :: position = 0 /* a new snapshot */
        :: skip         /* one that is still open */
        fi;
#ifdef WITHOUT_COUNTING_FIRST
        until = head;
        counted = triggers;
#else
        counted = triggers;
        until = head;
#endif
#ifdef WITHOUT_SERVING_LAST
        triggers_served = counted;
#endif
        do
        :: d_step { position < oldest -> skip_overwritten() }
        :: position >= oldest && position >= until -> break
        :: position >= oldest && position < until ->
            a = first[position % CAPACITY];
            b = second[position % CAPACITY];
            d_step {
                if
#ifdef WITHOUT_RECHECK
                :: false
#else
                :: oldest > position /* still_intact() says no */
#endif
                :: else ->
                    whole = a == position + 1 && b == position + 1;
                    assert(whole);
                    position++;
                    reached = (reached > position -> reached : position)
                fi;
                a = 0; b = 0
            }
        od;
        atomic {
            check_served();
#ifndef WITHOUT_SERVING
            triggers_served = counted;
#endif
            until = 0; counted = 0
        }
#ifdef WITHOUT_SERVING
        break
#endif
    od
}
