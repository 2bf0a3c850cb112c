/* The sentence that an explanation leads with, and its notes. */
#include <stdarg.h>
#include <stdio.h>

#include "tools/explain/explain.h"
#include "tools/values.h"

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

__attribute__((format(printf, 2, 3))) static void add(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *earlier = *text, *more = xvasprintf(format, arguments);
    va_end(arguments);
    *text = xasprintf("%s%s", earlier ? earlier : "", more);
    free(earlier);
    free(more);
}

char *describe_actor(const struct actor *actor, const struct actor *home)
{
    char *text = xasprintf("%s %u", actor->process_name, actor->pid);
    /* By default a thread has the start of its program's name. */
    bool named = strncmp(actor->thread_name, actor->process_name, strlen(actor->thread_name)) != 0;
    if (actor->tid != actor->pid)
        add(&text, " (thread %s%s%u)", named ? actor->thread_name : "", named ? " " : "",
            actor->tid);
    else if (named && strcmp(actor->thread_name, "main") != 0)
        add(&text, " (thread %s)", actor->thread_name);
    if (actor->host != home->host)
        add(&text, " on %s", actor->host);
    return text;
}

/* " blocked in cache.fill" */
static void add_activity(char **text, enum node_kind state, const struct cause *cause)
{
    if (state == NODE_LOST) {
        add(text, " unaccounted for because events were lost");
        return;
    }
    if (state == NODE_RUNNING || state == NODE_BLOCKED || state == NODE_PREEMPTED)
        add(text, " %s", node_kind_name(state));
    if (cause->span)
        add(text, " in %s", cause->span);
    if (state == NODE_PREEMPTED && cause->name)
        add(text, ", mostly by %s", cause->name);
}

char *describe_wait(enum node_kind kind, uint64_t ahead, const struct actor *actor,
                    const struct actor *home)
{
    char *text = xstrdup(kind == NODE_QUEUED ? "queued" : "waiting to be ended");
    char *who = describe_actor(actor, home);
    if (ahead > 0)
        add(&text, " behind %s other%s", count_text(ahead).text, ahead > 1 ? "s" : "");
    add(&text, " %s %s", kind == NODE_QUEUED ? "for" : "by", who);
    free(who);
    return text;
}

static void add_wait(char **text, const struct cause *cause, const struct actor *home)
{
    char *wait = describe_wait(cause->kind, cause->ahead, cause->actor, home);
    add(text, " %s", wait);
    free(wait);
    if (cause->span || cause->meanwhile != NODE_OWN) {
        add(text, ", which was mostly");
        add_activity(text, cause->meanwhile, cause);
    }
}

static bool is_wait(const struct cause *cause)
{
    return cause->kind == NODE_QUEUED || cause->kind == NODE_PENDING;
}

static void add_work(char **text, const struct cause *cause, const struct instance *instance)
{
    if (cause->kind == NODE_GC) {
        add(text, " paused for garbage collection (%s)", cause->name ? cause->name : "gc");
        return;
    }
    add_activity(text, cause->kind, cause);
    if (cause->span || cause->kind == NODE_PREEMPTED || cause->kind == NODE_LOST)
        return;
    if (instance_has_thread(instance) && cause->actor == instance->actor)
        add(text, " in %s itself", instance->name);
    else
        add(text, " outside any span");
}

static void add_cause(char **text, const struct cause *cause, const struct instance *instance,
                      bool with_place)
{
    add(text, "%s", spaced_duration(cause->time).text);
    if (is_wait(cause)) {
        add_wait(text, cause, instance->actor);
        return;
    }
    add_work(text, cause, instance);
    if (!with_place)
        return;
    char *who = describe_actor(cause->actor, instance->actor);
    add(text, ", in %s", who);
    free(who);
}

static char *compose_sentence(const struct explanation *explanation)
{
    const struct pick *pick = explanation->pick;
    const struct cause *first = explanation->causes;
    const struct cause *second = explanation->cause_count > 1 ? first + 1 : NULL;
    char *text =
        xasprintf("%s took %s", pick->slow.name, spaced_duration(pick->slow.duration).text);
    if (pick->count == 1)
        add(&text, " (the only one)");
    else
        add(&text, " (median %s)%s", spaced_duration(pick->median).text,
            explanation->ordinary ? ", which is not unusual" : "");
    if (explanation->cause_count == 0)
        return text;

    bool one_place = second && !is_wait(first) && !is_wait(second) && first->actor == second->actor;
    add(&text, explanation->diffuse ? ", spread widely; the most is " : ": ");
    add_cause(&text, first, &pick->slow, !one_place);
    if (second) {
        add(&text, one_place ? " and " : ", and ");
        add_cause(&text, second, &pick->slow, true);
    }
    return text;
}

static char **new_note(struct explanation *explanation)
{
    char **note = array_push(&explanation->notes);
    *note = NULL;
    return note;
}

static void note_gaps(struct explanation *explanation, const struct finding *finding)
{
    const char *which = finding == explanation->slow ? "it" : "the typical one";
    if (finding->lost > 0 || finding->unknown_losses)
        add(new_note(explanation),
            "%s%s events were lost while %s ran; a larger --ring-size would have kept more",
            finding->unknown_losses ? "more than " : "", count_text(finding->lost).text, which);
    if (finding->switches_lost)
        add(new_note(explanation), "the kernel dropped context switches while %s ran", which);
    if (finding->route_cut)
        add(new_note(explanation), "too many flow events lie round %s, so not all were followed",
            which);
    if (finding->late_floor > 0)
        add(new_note(explanation),
            "%s holds so many back-dated spans that those under %s count as their parents", which,
            spaced_duration(finding->late_floor).text);
    if (finding->tree.pruned)
        add(new_note(explanation),
            "the spans of %s are so deep or so varied that some count as their parents", which);
}

static void note_others(struct explanation *explanation)
{
    const struct pick *pick = explanation->pick;
    if (pick->incomplete == 0)
        return;
    char **note = new_note(explanation);
    add(note, "%s more %s incomplete and left out", count_text(pick->incomplete).text,
        pick->incomplete == 1 ? "is" : "are");
    if (pick->unfinished_duration > pick->slow.duration)
        add(note, "; one began at %s and was not seen to end in the next %s",
            time_text(pick->unfinished_start, explanation->clock).text,
            spaced_duration(pick->unfinished_duration).text);
}

void explain_put_in_words(struct explanation *explanation)
{
    explanation->sentence = compose_sentence(explanation);
    if (explanation->slow->unscheduled && !explanation->slow->switches_lost)
        add(new_note(explanation),
            "record with --sched to split own time into running, blocked and preempted");
    note_gaps(explanation, explanation->slow);
    if (explanation->typical)
        note_gaps(explanation, explanation->typical);
    note_others(explanation);
}
