/*
 * One dead process's region, producers that evict it, and writerds that store it. Any of them may
 * be killed after any step, which drops its locks. The names are those of shm/leftovers.c and
 * writerd/producer_set.c.
 *
 * Properties:
 *   once       the region's events are stored or counted, never both, and never counted twice
 *   accounted  the region is freed only after one of the two
 *
 * Each -DWITHOUT_... removes one guard, and must break a property.
 */
#define NOBODY 0
#define EVICTOR 1
#define WRITERD 2

bool exists = true, being_written, released;
bool evicted_region; /* the control object names this region */
byte reading;        /* who holds TBUS_LOCK_READING */
byte counted;
bool in_file;
bool once = true, accounted = true;

inline check() { once = counted + in_file <= 1; assert(once) }
inline discard() { atomic { exists = false; accounted = counted || in_file; assert(accounted) } }

/* Goes on, or is killed and replaced by the next of its kind. */
#define MAY_DIE if :: skip :: goto killed fi

active proctype evictor()
{
end:
    atomic { exists && reading == NOBODY -> reading = EVICTOR }
    if
    :: evicted_region || released
#ifndef WITHOUT_WRITE_FLAG
    :: !evicted_region && !released && being_written -> goto killed
#endif
    :: else ->
#ifdef WITHOUT_ONE_WRITE
        atomic { counted++; check() }
        MAY_DIE;
        evicted_region = true
#else
        atomic { counted++; evicted_region = true; check() }
#endif
    fi;
    MAY_DIE;
    discard();
killed:
    reading = NOBODY;
    goto end
}

active proctype writerd()
{
end:
    exists;
#ifndef WITHOUT_READING_LOCK
    atomic { reading == NOBODY -> reading = WRITERD }
#endif
    if
    :: !exists -> goto killed
#ifndef WITHOUT_FINISHING
    :: exists && evicted_region -> goto free
#endif
    :: else
    fi;
    released = released || in_file; /* recovery */
    being_written = false;
    MAY_DIE;
    if
    :: released
    :: else ->
        being_written = true;
        MAY_DIE;
        atomic { in_file = true; check() }
        MAY_DIE;
        released = true;
        being_written = false
    fi;
    MAY_DIE;
free:
    discard();
killed:
    atomic { reading = (reading == WRITERD -> NOBODY : reading) }
    goto end
}
