/* What must be known of an instance's threads before their events are replayed in order. */
#ifndef TOOLS_EXPLAIN_SURVEY_H
#define TOOLS_EXPLAIN_SURVEY_H

#include "tools/explain/explain.h"

/* A stretch of time that the trace tells of only afterwards. */
struct late {
    int64_t start, end;
    enum node_kind kind; /* NODE_SPAN, NODE_GC or NODE_LOST */
    const char *name;
    const struct actor *actor; /* for NODE_GC, any thread of the process */
    uint64_t serial;
};

/* A thread on the route. */
struct witness {
    const struct actor *actor;
    uint32_t outer_depth;       /* of the nested spans that hold the whole instance */
    enum node_kind first_state; /* until its first context switch */
    bool switched;
    int64_t last_event;
    bool in_loss;
};

struct survey {
    ARRAY(struct witness) witnesses;
    struct map by_thread; /* by process and number: the index of a witness, plus one */
    struct map processes; /* those of the witnesses */
    ARRAY(struct late) lates;
};

void survey_read(struct survey *survey, struct inquiry *inquiry, struct finding *finding);
void survey_free(struct survey *survey);

/* The index of a thread's witness, or -1. */
static inline ptrdiff_t survey_find(const struct survey *survey, uint64_t process, uint32_t number)
{
    return (intptr_t)map_get(&survey->by_thread, process, number) - 1;
}

#endif
