/* The sentence that an explanation leads with, and its notes. */
#include "libanalysis/explain/intervals.h"
#include "tools/explain/words.h"
#include "tools/values.h"

/* A span of the user's is an answer in itself, so what lies beneath it is left to a note. */
static bool question_is_in_sentence(const struct answer *answer, const struct cause *cause)
{
    return cause == answer->diagnosis.causes && !answer->explanation->ordinary &&
           (!cause_last_link(cause)->span || cause->question == QUESTION_LOST);
}

static char **new_note(struct answer *answer)
{
    char **note = array_push(&answer->notes);
    *note = NULL;
    return note;
}

static void add_cause(struct answer *answer, const struct cause *cause)
{
    const struct breakdown *slow = answer->explanation->slow;
    char **text = &answer->sentence, *words = describe_cause(cause, slow, slow->thread);
    text_add(text, "%s %s", spaced_duration(cause->links[0].time).text, words);
    free(words);
    if (cause->overrun == STILL_OPEN)
        text_add(text, ", which was not seen to end");
    else if (cause->overrun > 0)
        text_add(text, ", which went on for another %s", spaced_duration(cause->overrun).text);
    if (cause->doubt)
        text_add(text, " (a guess: %s)", describe_doubt(cause->doubt));
}

static void add_question(struct answer *answer, const struct cause *cause)
{
    char *question = describe_question(cause, answer->explanation->slow);
    if (question && question_is_in_sentence(answer, cause))
        text_add(&answer->sentence, "; the trace %s", question);
    else if (question)
        *new_note(answer) = describe_question_as_note(cause, answer->explanation->slow);
    free(question);
}

static void compose_sentence(struct answer *answer)
{
    const struct explanation *explanation = answer->explanation;
    const struct instance *instance = &explanation->slow->instance;
    const struct population *population = instance->population;
    const struct diagnosis *diagnosis = &answer->diagnosis;
    char **text = &answer->sentence;
    text_add(text, "%s took %s (", population->name, spaced_duration(instance->duration).text);
    if (explanation->typical)
        text_add(text, "median %s", spaced_duration(explanation->median).text);
    else
        text_add(text, "the only one");
    if (population->has_group) {
        char *value = spell_value(&population->group, put_text_value);
        text_add(text, " with %s=%s", population->group.name, value);
        free(value);
    }
    text_add(text, ")%s",
             explanation->typical && explanation->ordinary ? ", which is not unusual" : "");
    for (size_t i = 0; i < diagnosis->cause_count; i++) {
        text_add(text, i > 0                ? ", and "
                       : diagnosis->diffuse ? ", spread widely; the most is "
                                            : ": ");
        add_cause(answer, &diagnosis->causes[i]);
    }
    if (diagnosis->cause_count > 0)
        add_question(answer, diagnosis->causes);
}

static void note_gaps(struct answer *answer, const struct breakdown *breakdown)
{
    const char *which = breakdown == answer->explanation->slow ? "it" : "the typical one";
    if (breakdown->lost > 0 || breakdown->unknown_losses)
        text_add(new_note(answer),
                 "%s%s events were lost while %s ran; a larger --ring-size would have kept more",
                 breakdown->unknown_losses ? "more than " : "", count_text(breakdown->lost).text,
                 which);
    if (breakdown->evidence_lost)
        text_add(new_note(answer),
                 "context switches or samples are missing for a time while %s ran", which);
    if (breakdown->hops_dropped)
        text_add(new_note(answer), "too many flow events lie round %s, so not all were followed",
                 which);
    if (breakdown->floor > 0)
        text_add(new_note(answer),
                 "so many back-dated or nested spans lie round %s that those under %s count as "
                 "their parents",
                 which, spaced_duration(breakdown->floor).text);
    if (breakdown->pruned)
        text_add(new_note(answer),
                 "the spans of %s are so deep or so varied that some count as their parents",
                 which);
}

/* The binary in which the innermost of the user's frames has no name, or NULL. */
static const char *module_without_names(const struct cause_link *link)
{
    const struct call_stack *stack = link->function && link->place ? link->place->stack : NULL;
    for (uint32_t i = 0; stack && i < stack->count; i++)
        if (stack->frames[i].is_own)
            return stack->frames[i].module;
    return NULL;
}

static void note_missing_names(struct answer *answer)
{
    const struct cause *cause = answer->diagnosis.causes;
    const char *module = NULL;
    for (size_t i = 0; answer->diagnosis.cause_count > 0 && i < cause->link_count && !module; i++)
        module = module_without_names(&cause->links[i]);
    if (module)
        text_add(new_note(answer),
                 "%s has no name for the innermost function; name a folder that has its debug "
                 "file with --symbols",
                 module);
}

/* A thread that wakes on a timer may only have rescued a wait whose own signal never came. */
static void note_usual_waker(struct answer *answer)
{
    const struct cause *cause = answer->diagnosis.causes;
    const struct cause_link *wait = cause->links, *next = wait + 1;
    if (answer->diagnosis.cause_count == 0 || cause->link_count != 2 || wait->holds || next->span ||
        !wait->place || wait->place->wait != WAIT_CONDITION || !next->place ||
        next->place->wait != WAIT_TIMER)
        return;
    const struct thread_ref *home = answer->explanation->slow->thread;
    for (const struct part *part = wait->part->parent->first_child; part; part = part->next) {
        const struct thread_ref *usual = part->key.thread;
        if (part->key.kind != PART_BLOCKED || !usual || part->time > 0 ||
            usual->thread_name == wait->other->thread_name ||
            usual->thread_name == home->thread_name)
            continue;
        char *thread = describe_thread(usual, home);
        text_add(new_note(answer),
                 "the typical one was woken by %s instead, whose signal may be missing here",
                 thread);
        free(thread);
        return;
    }
}

static void note_others(struct answer *answer)
{
    const struct instance *instance = &answer->explanation->slow->instance;
    const struct population *population = instance->population;
    if (population->incomplete == 0)
        return;
    char **note = new_note(answer);
    text_add(note, "%s more %s incomplete and left out", count_text(population->incomplete).text,
             population->incomplete == 1 ? "is" : "are");
    if (population->unfinished_duration > instance->duration)
        text_add(note, "; one began at %s and was not seen to end in the next %s",
                 time_text(population->unfinished_start, answer->clock).text,
                 spaced_duration(population->unfinished_duration).text);
}

void answer_init(struct answer *answer, const struct explanation *explanation,
                 enum tbus_timebase clock)
{
    *answer = (struct answer){.explanation = explanation, .clock = clock};
    diagnose(&answer->diagnosis, explanation->slow, !explanation->ordinary);
    compose_sentence(answer);
    note_gaps(answer, explanation->slow);
    if (explanation->typical)
        note_gaps(answer, explanation->typical);
    note_usual_waker(answer);
    note_missing_names(answer);
    note_others(answer);
}

const struct part *culprit_of(const struct cause *cause)
{
    const struct cause_link *last = cause_last_link(cause);
    if (cause->count > 0)
        return cause->links[0].part;
    return last > cause->links && last->kind == PART_OWN && !last->span ? last[-1].part
                                                                        : last->part;
}

void answer_free(struct answer *answer)
{
    for (size_t i = 0; i < answer->notes.count; i++)
        free(answer->notes.items[i]);
    free(answer->notes.items);
    free(answer->sentence);
    free(answer->command);
}
