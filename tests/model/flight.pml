/*
 * One overwriting ring, the flight recorder that copies it, and triggers at any moment.
 * The names are those of libbus/ring.c, libcontrol/cursor.c and writerd/flight.c.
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
#define EVENTS 20
#define TRIGGERS 2

/* A trigger that comes during a copy sees two freezes, and may just miss one entry to a chunk. */
#ifndef LEAD_UP
#define LEAD_UP (CAPACITY - 2 * QUARTER - CHUNK)
#endif

/* Shared memory. A record is two words, each of which holds its position + 1. */
byte first[CAPACITY], second[CAPACITY];
byte head, oldest;
byte triggers, triggers_served;

/* What only the checks know. */
byte head_at_trigger[TRIGGERS];
bit stored[EVENTS];

active proctype producer()
{
    byte position, served, frozen_for, freeze_limit;
    do
    :: position == EVENTS -> break
    :: position < EVENTS ->
        if
        :: position % CHUNK == 0 && position + CHUNK > CAPACITY ->
may_overwrite:
            served = triggers_served;
#ifndef WITHOUT_FREEZE
            if
            :: served == triggers
            :: else ->
                d_step {
                    if
                    :: frozen_for != served + 1 ->
                        frozen_for = served + 1;
                        freeze_limit = position + QUARTER
                    :: else
                    fi
                }
                if
                :: position + CHUNK > freeze_limit ->
                    triggers_served != served; /* until then, it drops and counts */
                    goto may_overwrite
                :: else
                fi
            fi;
#endif
#ifndef WITHOUT_WARNING_FIRST
            oldest = position + CHUNK - CAPACITY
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

inline check_lead_up()
{
    for (i : triggers_served .. counted - 1) {
        for (back : 1 .. LEAD_UP) {
            lead_up = head_at_trigger[i] < back || stored[head_at_trigger[i] - back];
            assert(lead_up)
        }
    }
    i = 0; back = 0
}

active proctype writerd()
{
    byte counted, until, position, a, b, i, back;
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
        i = triggers_served;
        triggers_served = counted;
#endif
        do
        :: d_step { position < oldest -> position = oldest }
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
                    stored[position] = 1;
                    position++
                fi;
                a = 0; b = 0
            }
        od;
        atomic {
#ifdef WITHOUT_SERVING_LAST
            triggers_served = i;
#endif
            check_lead_up();
#ifndef WITHOUT_SERVING
            triggers_served = counted;
#endif
            until = 0
        }
#ifdef WITHOUT_SERVING
        break
#endif
    od
}
