/*
 * Emits the events that standard input asks for, a line each:
 *
 *   begin|end|mark NAME [TEXT]        TEXT becomes the field `key`
 *   scope NAME | leave                a scope, and the end of the latest one
 *   span NAME FROM TO [TEXT]          nanoseconds after the latest `origin`, or `now`
 *   async_begin|async_end|flow_begin|flow_step|flow_end NAME ID [TEXT]
 *   i64|u64|f64 NAME VALUE            a counter
 *   origin [NANOSECONDS AGO]
 *   sleep MILLISECONDS
 *   flood COUNT                       marks
 *   thread | join                     the lines between them run on a new thread
 *   sync                              prints a line
 *   die
 */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>
#include <unistd.h>

enum {
    MOST_WORDS = 5,
    MOST_SCOPES = 16
};

static const struct verb {
    const char *word;
    enum tbus_kind kind;
    int operands;
    enum tbus_type type;
} verbs[] = {
    {"mark", TBUS_KIND_MARK},
    {"begin", TBUS_KIND_BEGIN},
    {"scope", TBUS_KIND_BEGIN},
    {"end", TBUS_KIND_END},
    {"span", TBUS_KIND_SPAN, 2, TBUS_TYPE_U64},
    {"i64", TBUS_KIND_COUNTER, 1, TBUS_TYPE_I64},
    {"u64", TBUS_KIND_COUNTER, 1, TBUS_TYPE_U64},
    {"f64", TBUS_KIND_COUNTER, 1, TBUS_TYPE_F64},
    {"async_begin", TBUS_KIND_ASYNC_BEGIN, 1, TBUS_TYPE_U64},
    {"async_end", TBUS_KIND_ASYNC_END, 1, TBUS_TYPE_U64},
    {"flow_begin", TBUS_KIND_FLOW_BEGIN, 1, TBUS_TYPE_U64},
    {"flow_step", TBUS_KIND_FLOW_STEP, 1, TBUS_TYPE_U64},
    {"flow_end", TBUS_KIND_FLOW_END, 1, TBUS_TYPE_U64},
    {0},
};

static struct scope {
    struct tbus_site *site;
    uint64_t token;
} scopes[MOST_SCOPES];

static int scope_count;
static uint64_t origin;

static uint64_t number(const char *word)
{
    return word ? strtoull(word, NULL, 10) : 0;
}

static uint64_t operand(const struct verb *verb, const char *word)
{
    if (verb->kind == TBUS_KIND_SPAN)
        return strcmp(word, "now") == 0 ? tbus_now() : origin + tbus_ticks(number(word));
    union {
        double value;
        uint64_t bits;
    } floating = {strtod(word, NULL)};
    return verb->type == TBUS_TYPE_F64 ? floating.bits : number(word);
}

static void emit(char *const *words)
{
    const struct verb *verb = verbs;
    while (verb->word && strcmp(verb->word, words[0]) != 0)
        verb++;
    if (!verb->word || !words[1 + verb->operands])
        errx(1, "bad line: %s", words[0]);

    struct tbus_field fields[3];
    struct tbus_value values[3];
    int count = 0;
    for (; count < verb->operands; count++) {
        fields[count] = (struct tbus_field){"operand", verb->type};
        values[count] = (struct tbus_value){operand(verb, words[2 + count])};
    }
    if (words[2 + count]) {
        fields[count] = (struct tbus_field){"key", TBUS_TYPE_STR};
        values[count] = (struct tbus_value){(uintptr_t)words[2 + count], TBUS_UNTIL_NUL};
        count++;
    }
    struct tbus_site *site = tbus_site_new(verb->kind, words[1], fields, count);
    if (!site)
        err(1, "tbus_site_new");
    uint64_t token = tbus_emit(site, values);
    if (strcmp(verb->word, "scope") == 0 && scope_count < MOST_SCOPES)
        scopes[scope_count++] = (struct scope){site, token};
}

static void *run(void *thread_name);

static void obey(char *const *words)
{
    pthread_t thread;
    if (strcmp(words[0], "leave") == 0 && scope_count > 0) {
        scope_count--;
        tbus_scope_end(scopes[scope_count].site, scopes[scope_count].token);
    } else if (strcmp(words[0], "origin") == 0) {
        origin = tbus_now() - tbus_ticks(number(words[1]));
    } else if (strcmp(words[0], "sleep") == 0) {
        usleep(number(words[1]) * 1000);
    } else if (strcmp(words[0], "flood") == 0) {
        for (uint64_t left = number(words[1]); left > 0; left--)
            TBUS_MARK("flood");
    } else if (strcmp(words[0], "thread") == 0) {
        if (pthread_create(&thread, NULL, run, "helper") != 0 || pthread_join(thread, NULL) != 0)
            errx(1, "cannot run a thread");
    } else if (strcmp(words[0], "sync") == 0) {
        puts("");
        fflush(stdout);
    } else if (strcmp(words[0], "die") == 0) {
        raise(SIGKILL);
    } else {
        emit(words);
    }
}

static void *run(void *thread_name)
{
    tbus_thread_open(thread_name);
    for (char line[1024]; fgets(line, sizeof line, stdin) && strcmp(line, "join\n") != 0;) {
        char *words[MOST_WORDS + 1] = {0}, *rest = line;
        for (int i = 0; i < MOST_WORDS; i++)
            words[i] = strtok_r(rest, " \n", &rest);
        if (words[0])
            obey(words);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (tbus_open(&(struct tbus_options){sizeof(struct tbus_options), .name = argv[1]}) != 0)
        errx(1, "tbus_open failed");
    run(NULL);
    return 0;
}
