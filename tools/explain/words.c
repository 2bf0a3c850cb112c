#include "tools/explain/words.h"

#include <ctype.h>
#include <stdio.h>

#include "libanalysis/explain/wrappers.h"
#include "tools/values.h"

enum {
    LONGEST_TEXT_SHOWN = 80,  /* of a field, in a sentence */
    LONGEST_KERNEL_NAME = 15, /* of a thread */
    FEWEST_TURNS_FOLDED = 3,
};

struct number_text spaced_duration(int64_t nanoseconds)
{
    struct number_text plain = duration_text(nanoseconds), spaced;
    const char *unit = plain.text + strspn(plain.text, "-0123456789.");
    if (strpbrk(unit, "0123456789")) /* 2m05s */
        return plain;
    snprintf(spaced.text, sizeof spaced.text, "%.*s %s", (int)(unit - plain.text), plain.text,
             unit);
    return spaced;
}

void text_add(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *earlier = *text, *more = xvasprintf(format, arguments);
    va_end(arguments);
    *text = xasprintf("%s%s", earlier ? earlier : "", more);
    free(earlier);
    free(more);
}

/* By default a thread has the start of its program's name. */
static bool has_own_name(const struct thread_ref *thread)
{
    size_t size = strlen(thread->thread_name);
    return size > 0 &&
           strncmp(thread->thread_name, thread->process_name,
                   size < LONGEST_KERNEL_NAME ? size + 1 : size) != 0 &&
           (thread->tid != thread->pid || strcmp(thread->thread_name, "main") != 0);
}

/* Here and below, `home` is NULL for words that are to fit many instances. */
static void add_thread(char **text, const struct thread_ref *thread, const struct thread_ref *home)
{
    if (!home) {
        text_add(text, "%s", thread->process_name ? thread->process_name : thread->thread_name);
        return;
    }
    if (!thread->process_name) {
        text_add(text, "%s", *thread->thread_name ? thread->thread_name : "task");
        if (thread->tid || thread->pid)
            text_add(text, " %u", thread->tid ? thread->tid : thread->pid);
        return;
    }
    bool named = has_own_name(thread);
    text_add(text, "%s %u", thread->process_name, thread->pid);
    if (thread->tid != thread->pid)
        text_add(text, " (thread %s%s%u)", named ? thread->thread_name : "", named ? " " : "",
                 thread->tid);
    else if (named)
        text_add(text, " (thread %s)", thread->thread_name);
    if (thread->host != home->host)
        text_add(text, " on %s", thread->host);
}

char *describe_thread(const struct thread_ref *thread, const struct thread_ref *home)
{
    char *text = NULL;
    add_thread(&text, thread, home);
    return text;
}

/* Within a process, a thread's own name is enough. */
static void add_neighbour(char **text, const struct thread_ref *thread,
                          const struct thread_ref *near)
{
    if (!near && thread->process_name && has_own_name(thread))
        text_add(text, "%s", thread->thread_name);
    else if (near && thread->process_name && thread->process == near->process &&
             has_own_name(thread))
        text_add(text, "%s %u", thread->thread_name, thread->tid);
    else
        add_thread(text, thread, near);
}

/* " in fsync from write_manifest", " in epoll_wait from WaitEventSetWait under secure_read" */
static void add_code(char **text, const char *callee, const char *function,
                     struct wrapped_call call)
{
    if (callee)
        text_add(text, " in %s", callee);
    if (callee && call.library)
        text_add(text, " through %s", call.library);
    if (function)
        text_add(text, " %s %s", callee ? "from" : "in", function);
    if (call.outermost)
        text_add(text, " under %s", call.outermost);
    if (call.caller)
        text_add(text, " %s %s", call.outermost ? "in" : "under", call.caller);
}

static bool takes_gil(const char *function)
{
    return function &&
           (strcmp(function, "take_gil") == 0 || strcmp(function, "PyEval_RestoreThread") == 0);
}

static void add_wait(char **text, const struct cause_link *link, struct wrapped_call call)
{
    static const struct {
        const char *words;
        bool names_call; /* a futex call says nothing that the words do not */
    } waits[WAIT_COUNT] = {
        [WAIT_OTHER] = {"blocked", true},
        [WAIT_MUTEX] = {"waiting for a mutex"},
        [WAIT_RWLOCK] = {"waiting for a read-write lock"},
        [WAIT_LOCK] = {"waiting for a lock"},
        [WAIT_CONDITION] = {"waiting for a condition"},
        [WAIT_SEMAPHORE] = {"waiting for a semaphore"},
        [WAIT_FUTEX] = {"waiting on a futex"},
        [WAIT_THREAD] = {"waiting for a thread to end"},
        [WAIT_CHILD] = {"waiting for a child process"},
        [WAIT_TIMER] = {"sleeping", true},
        [WAIT_POLL] = {"waiting", true},
        [WAIT_SOCKET] = {"waiting for a socket", true},
        [WAIT_PIPE] = {"waiting for a pipe", true},
        [WAIT_FILE_LOCK] = {"waiting for a file lock", true},
        [WAIT_DISK] = {"waiting for the disk", true},
        [WAIT_PAGE_FAULT] = {"waiting for the disk in a page fault"},
        [WAIT_SIGNAL] = {"waiting for a signal", true},
        [WAIT_STOPPED] = {"stopped by a signal, a debugger or a freezer"},
    };
    enum evidence_wait wait = link->place ? link->place->wait : WAIT_OTHER;
    bool is_gil = wait == WAIT_CONDITION && takes_gil(link->function); /* which polls */
    text_add(text, " %s", is_gil ? "waiting for Python's GIL" : waits[wait].words);
    add_code(text, waits[wait].names_call ? link->callee : NULL, link->function, call);
    if (link->place && link->place->mode == MODE_SYSCALL)
        text_add(text, " (estimated from the samples between many brief waits)");
    else if (link->part->key.estimated)
        text_add(text, " (estimated from a sample of many brief waits)");
    if (link->part->key.timed_out && !is_gil)
        text_add(text, " until its timeout");
}

static void add_running(char **text, const struct cause_link *link, struct wrapped_call call,
                        bool with_count)
{
    static const char *const modes[MODE_COUNT] = {
        [MODE_KERNEL] = " in the kernel",
        [MODE_USER] = "",
        [MODE_SYSCALL] = " in the kernel",
        [MODE_FAULT] = " in page faults",
        [MODE_INTERRUPT] = " in interrupt handlers",
    };
    text_add(text, " running%s", modes[link->mode]);
    add_code(text, link->mode == MODE_FAULT ? NULL : link->callee, link->function, call);
    if (!link->function && !link->callee && link->mode == MODE_USER)
        return;
    if (!with_count)
        text_add(text, " (estimated from samples)");
    else if (link->mode == MODE_FAULT && link->faults > link->samples)
        text_add(text, " (estimated from %s faults)", count_text(link->faults).text);
    else if (link->samples > 0)
        text_add(text, " (estimated from %s sample%s)", count_text(link->samples).text,
                 link->samples > 1 ? "s" : "");
}

static void add_limit(char **text, const struct cpu_limit *limit)
{
    text_add(text, " throttled by the CPU limit of cgroup %s", limit->cgroup ? limit->cgroup : "/");
    if (limit->quota > 0 && limit->period > 0)
        text_add(text, " (%s in each %s)", spaced_duration(limit->quota).text,
                 spaced_duration(limit->period).text);
}

/* What a link's thread did or waited for, without its span. Returns whether a span may follow. */
static bool add_activity(char **text, const struct cause_link *link, struct wrapped_call call,
                         const struct thread_ref *home)
{
    switch (link->kind) {
    case PART_QUEUED:
        text_add(text, " queued");
        if (link->ahead > 0 && !home)
            text_add(text, " behind others");
        else if (link->ahead > 0)
            text_add(text, " behind %s other%s", count_text(link->ahead).text,
                     link->ahead > 1 ? "s" : "");
        text_add(text, " for ");
        add_thread(text, link->other, home);
        return false;
    case PART_PENDING:
    case PART_SUSPENDED:
        if (!link->holds || !link->other) {
            text_add(text, link->kind == PART_SUSPENDED ? " suspended"
                           : link->span                 ? ""
                                                        : " pending");
            return true;
        }
        if (link->span)
            text_add(text, " with %s", link->span);
        text_add(text, " waiting to be %s by ", link->kind == PART_PENDING ? "ended" : "resumed");
        add_thread(text, link->other, home);
        return false;
    case PART_BLOCKED:
        add_wait(text, link, call);
        return !link->place || link->place->wait != WAIT_STOPPED;
    case PART_RUNNING:
        add_running(text, link, call, home);
        return true;
    case PART_PREEMPTED:
        text_add(text, " preempted");
        return true;
    case PART_RUNNABLE:
        text_add(text, " waiting for a CPU");
        return true;
    case PART_THROTTLED:
        add_limit(text, link->part->key.limit);
        return false;
    case PART_GC:
        text_add(text, " paused for garbage collection (%s)", link->name ? link->name : "gc");
        return false;
    case PART_TRACING:
        text_add(text, " stalled by tracing, which waited for room in a full ring");
        return false;
    case PART_LOST:
        text_add(text, " unaccounted for because events were lost");
        return false;
    case PART_SPAN:
    case PART_THREAD:
    case PART_OWN:
    case PART_SAMPLE:
    case PART_KINDS:
        break;
    }
    return true;
}

static void add_other(char **text, const struct cause_link *link, const struct thread_ref *near)
{
    if (link->kind == PART_PREEMPTED && link->name)
        text_add(text, ", mostly by %s", link->name);
    if (link->kind == PART_RUNNABLE && link->name)
        text_add(text, ", mostly taken by %s", link->name);
    if (link->kind != PART_BLOCKED || !link->other)
        return;
    bool joins =
        link->place && (link->place->wait == WAIT_THREAD || link->place->wait == WAIT_CHILD);
    text_add(text, joins ? ", namely " : link->holds ? ", held by " : ", woken by ");
    add_neighbour(text, link->other, near);
    if (link->part->key.inferred)
        text_add(text, " (inferred from who ran then)");
}

static bool names_code(const struct cause_link *link)
{
    return link->function || link->callee || link->place;
}

static bool waits_for_thread(const struct cause_link *link)
{
    return link->other && (link->holds || link->kind == PART_QUEUED || link->kind == PART_BLOCKED);
}

/* The first field that has text, such as a query's, if one call has most of the span's time. */
static void add_text_field(char **text, const char *before, const struct part *span)
{
    if (!span->fields || (span->parent && span->longest <= span->time / 2))
        return;
    for (size_t i = 0; i < span->fields->list.values.count; i++) {
        struct tbus_field_value field = span->fields->list.values.items[i];
        if (field.type != TBUS_TYPE_STR || field.size == 0)
            continue;
        field.cut |= field.size > LONGEST_TEXT_SHOWN;
        field.size = field.size > LONGEST_TEXT_SHOWN ? LONGEST_TEXT_SHOWN : field.size;
        char *value = spell_value(&field, put_text_value);
        text_add(text, "%s%s=%s", before, field.name, value);
        free(value);
        return;
    }
}

static void add_span(char **text, const struct cause_link *link, bool with_field)
{
    text_add(text, "%s in %s", names_code(link) ? "," : "", link->span);
    const struct part *span = link->part;
    while (span && (span->key.kind != PART_SPAN || span->key.name != link->span))
        span = span->parent;
    if (with_field && span && span->time > link->time / 2)
        add_text_field(text, " with ", span);
}

/* `leads` says that nothing before it has named the link's thread. */
static void add_link(char **text, const struct cause_link *link, const struct breakdown *breakdown,
                     const struct thread_ref *home, bool leads)
{
    bool at_home = same_thread(link->thread, breakdown->thread) ||
                   (!home && link->thread->process_name == breakdown->thread->process_name);
    bool awaits = link->kind == PART_PENDING || link->kind == PART_SUSPENDED;
    bool anywhere = link->kind == PART_PREEMPTED || link->kind == PART_RUNNABLE;
    if (add_activity(text, link, wrapped_call_of(link), home)) {
        if (link->span && (home || !anywhere))
            add_span(text, link, home && !at_home);
        else if (leads && !names_code(link) && !anywhere &&
                 (awaits || (at_home && !instance_has_id(&breakdown->instance))))
            text_add(text, " in %s itself", breakdown->instance.population->name);
        else if (!names_code(link) && !anywhere)
            text_add(text, " outside any span");
    }
    bool names_other = waits_for_thread(link);
    if (leads && home && link->waits > 0 && !link->part->key.estimated &&
        !takes_gil(link->function))
        text_add(text, " (%s waits)", count_text(link->waits).text);
    if (anywhere)
        add_other(text, link, home);
    if (leads && (home || !at_home) && (!names_other || (link->kind == PART_BLOCKED && !at_home))) {
        text_add(text, ", in ");
        add_thread(text, link->thread, home);
    }
    if (!anywhere)
        add_other(text, link, home ? link->thread : NULL);
}

static void add_repeats(char **text, const struct cause *cause, bool with_count)
{
    const struct cause_link *link = cause->links;
    if (link->span)
        text_add(text, " in %s, which ran", link->span);
    else
        text_add(text, " in the flow %s, which was served", link->part->key.flow);
    if (!with_count) {
        text_add(text, " more often than usual");
        return;
    }
    text_add(text, " %s times", count_text(cause->count).text);
    if (cause->typical_count == 1)
        text_add(text, " and usually once");
    else if (cause->typical_count > 1)
        text_add(text, " and usually %s times", count_text(cause->typical_count).text);
    text_add(text, ", for %s each", spaced_duration(link->time / (int64_t)cause->count).text);
}

/* Whether a link adds anything to the one before it. */
static bool is_telling(const struct cause_link *link, const struct cause_link *before)
{
    if (before->kind == PART_SPAN)
        return link->span != before->span || names_code(link) || link->other || link->name ||
               link->kind == PART_TRACING || link->kind == PART_LOST ||
               link->kind == PART_THROTTLED;
    return link->kind != PART_OWN || link->span;
}

/* How many of the links from `first` on are waits in one span, each for the next thread. */
static size_t count_turns(const struct cause *cause, size_t first)
{
    const struct cause_link *links = cause->links;
    size_t end = first;
    while (end < cause->link_count && links[end].kind == PART_BLOCKED && links[end].other &&
           links[end].span && links[end].span == links[first].span)
        end++;
    return end - first;
}

char *describe_cause(const struct cause *cause, const struct breakdown *breakdown,
                     const struct thread_ref *home)
{
    char *text = NULL;
    if (cause->count > 0)
        add_repeats(&text, cause, home);
    else
        add_link(&text, cause->links, breakdown, home, true);
    for (size_t i = 1; i < cause->link_count && (home || !cause->count); i++) {
        const struct cause_link *link = &cause->links[i], *before = link - 1;
        if (!is_telling(link, before))
            break;
        text_add(&text, before->kind == PART_SPAN      ? ", mostly"
                        : before->kind == PART_BLOCKED ? ", which was"
                                                       : ", which was mostly");
        add_link(&text, link, breakdown, home, before->kind == PART_SPAN);
        size_t turns = count_turns(cause, i);
        if (turns >= FEWEST_TURNS_FOLDED) {
            i += turns - 1;
            text_add(&text, " and, through %s more waits like it, by ",
                     home ? count_text(turns - 1).text : "several");
            add_neighbour(&text, cause->links[i].other, home ? link->thread : NULL);
        }
    }
    /* What a request computes depends on what it was asked. */
    const struct cause_link *first = cause->links;
    if (home && first->kind == PART_RUNNING && first->function && !first->span)
        add_text_field(&text, ", for ", breakdown->root);
    memmove(text, text + 1, strlen(text));
    return text;
}

static char *describe_samples(const struct part *part)
{
    const struct code_place *place = part->key.place;
    if (!place)
        return xstrdup("no samples");
    const char *entry = library_callee(place->stack, own_function(place->stack));
    struct cause_link link = {
        .function = own_function(place->stack),
        .callee = place->syscall ? place->syscall : entry,
        .mode = place->mode,
        .samples = part->count,
        .faults = part->faults,
    };
    char *text = NULL;
    add_running(&text, &link, wrapped_call_at(place, link.function), true);
    size_t skipped = strlen(" running") + (text[strlen(" running")] == ' ');
    memmove(text, text + skipped, strlen(text + skipped) + 1);
    if (!*text)
        text_add(&text, "in unknown code");
    return text;
}

char *describe_part(const struct part *part, const struct thread_ref *home)
{
    const struct part_key *key = &part->key;
    if (key->kind == PART_SPAN)
        return xstrdup(key->name);
    if (key->kind == PART_SAMPLE)
        return describe_samples(part);
    if (key->kind == PART_OWN)
        return xstrdup(part->parent->key.kind == PART_SPAN ? "own time" : "outside any span");
    if (key->kind == PART_LOST)
        return xstrdup("unknown: events were lost");

    bool has_code = key->place && key->place->wait != WAIT_STOPPED;
    struct cause_link link = {
        .kind = key->kind,
        .part = part,
        .name = key->name,
        .other = key->thread,
        .holds = key->holds,
        .ahead = part->count,
        .place = key->place,
        .function = has_code ? own_function(key->place->stack) : NULL,
        .callee = has_code ? key->place->syscall : NULL,
        .mode = MODE_USER,
    };
    char *text = NULL;
    add_activity(&text, &link, wrapped_call_at(key->place, link.function), home);
    if (key->kind == PART_THREAD) {
        text_add(&text, " in ");
        add_thread(&text, key->thread, home);
    } else if (key->name && key->kind != PART_GC) {
        text_add(&text, "%s by %s", key->kind == PART_RUNNABLE ? ", taken" : "", key->name);
    } else {
        add_other(&text, &link, home);
    }
    memmove(text, text + 1, strlen(text));
    return text;
}

const char *describe_doubt(enum doubt doubt)
{
    static const char *const reasons[DOUBTS] = {
        [DOUBT_NO_REPLY] = "nothing shows that it waited for that work; a flow step where it gets "
                           "the answer, or recording with --causes as root, would settle it",
        [DOUBT_ABANDONED] = "that work went on afterwards, and may never have been awaited; "
                            "a flow of its own for the call, or recording with --causes as root, "
                            "would settle it",
        [DOUBT_HAND_OVER] = "nothing shows when the flow was sent on; a flow step just before "
                            "the send would settle it",
        [DOUBT_NOT_READY] = "that thread was busy, but the request may not have been ready; a flow "
                            "step where it becomes ready would settle it",
        [DOUBT_INTERLEAVED] = "its spans interleave with others on one thread; calling "
                              "tbus_task_switch() would settle it",
        [DOUBT_RELAY] =
            "that thread was idle between other jobs, and may only have passed the answer on; a "
            "flow through the threads that serve the request would settle it",
        [DOUBT_LAST_READER] = "that thread may only have been the last reader to leave; spans "
                              "round the read locks would show who stayed longest",
    };
    return reasons[doubt];
}

char *describe_question(const struct cause *cause, const struct breakdown *breakdown)
{
    static const struct {
        const char *question, *span_remedy;
        enum evidence_tier tier; /* that can answer it; TIER_COUNT if none can */
    } questions[QUESTIONS] = {
        [QUESTION_LOST] = {"what happened then", "record with a larger --ring-size", TIER_COUNT},
        [QUESTION_STATE] = {"whether it was running or waiting", "add spans there", TIER_PROC},
        [QUESTION_FUNCTION] = {"which function ran", "add spans there", TIER_PERF},
        [QUESTION_KERNEL] = {"what ran, probably in the kernel", "add spans there",
                             TIER_PRIVILEGED},
        [QUESTION_WAIT] = {"what it waited for", "add spans there", TIER_PROC},
        [QUESTION_WAKER] = {"whom it waited for", "add a flow to the other side", TIER_PRIVILEGED},
        [QUESTION_RIVAL] = {"which task had the CPU", NULL, TIER_PRIVILEGED},
        [QUESTION_QUEUE] = {"why it was not taken up sooner",
                            "add a flow step just before it is sent", TIER_PRIVILEGED},
        [QUESTION_TRANSIT] = {"why it did not arrive sooner",
                              "look at the network, and at whether the sender sets TCP_NODELAY",
                              TIER_COUNT},
        [QUESTION_AWAITED] = {"what it awaited", "add a span or a flow with its id there",
                              TIER_COUNT},
    };
    if (cause->question == QUESTION_NONE)
        return NULL;
    enum evidence_tier tier = questions[cause->question].tier;
    const char *remedy = questions[cause->question].span_remedy;
    bool helps = tier != TIER_COUNT && (!breakdown->has_tier || breakdown->tier < tier);
    if (!helps && cause->question == QUESTION_RIVAL)
        return NULL; /* many tasks took turns */
    char *text =
        xasprintf("cannot tell %s: %s", questions[cause->question].question, remedy ? remedy : "");
    if (helps)
        text_add(&text, "%srecord with --causes%s", remedy ? ", or " : "",
                 tier == TIER_PROC ? "" : " as root");
    return text;
}

char *describe_question_as_note(const struct cause *cause, const struct breakdown *breakdown)
{
    const char *span = cause_last_link(cause)->span;
    char *question = describe_question(cause, breakdown), *note = NULL;
    if (question && span)
        text_add(&note, "within %s ", span);
    if (question)
        text_add(&note, "the trace %s", question);
    free(question);
    return note;
}

char *describe_population(const struct population *population)
{
    if (!population->has_group)
        return xstrdup(population->name);
    char *value = spell_value(&population->group, put_text_value);
    char *text = xasprintf("%s with %s=%s", population->name, population->group.name, value);
    free(value);
    return text;
}

char *describe_trait(const struct trait *trait, enum tbus_timebase clock)
{
    switch (trait->type) {
    case TRAIT_FIELD:
        break;
    case TRAIT_HOST:
        return xasprintf("host %s", trait->thread->host);
    case TRAIT_PROCESS:
        return xasprintf("process %s %u", trait->thread->process_name, trait->thread->pid);
    case TRAIT_PERIOD:
        return xasprintf("begun from %s to %s", time_text(trait->from, clock).text,
                         time_text(trait->to, clock).text);
    }
    /* Text is quoted unless it is one plain word. */
    const struct tbus_field_value *field = &trait->field;
    bool plain = field->type == TBUS_TYPE_STR && field->size > 0;
    for (size_t i = 0; plain && i < field->size; i++)
        plain = isalnum((unsigned char)field->data[i]) ||
                (field->data[i] && strchr("_-./:", field->data[i]));
    char *value = spell_value(field, plain ? put_bare_value : put_text_value);
    char *text = xasprintf("%s=%s", field->name, value);
    free(value);
    return text;
}
