#include "dictionary.h"

#include <err.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <tracebus/bus.h>

enum {
    MOST_UNINDEXED = 128,
    TRUSTED_LETTERS = 3 /* few typos are at the start of a word */
};

struct word invent_word(unsigned *seed)
{
    static const char consonants[] = "bcdfghjklmnprstvwz", vowels[] = "aeiou";
    struct word word = {""};
    size_t size = 6 + rand_r(seed) % 6;
    for (size_t i = 0; i < size; i++) {
        const char *letters = i % 2 ? vowels : consonants;
        word.text[i] = letters[rand_r(seed) % strlen(letters)];
    }
    return word;
}

static int compare_words(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct word));
}

/* Nobody suspected this, so it has no span. explain finds it from the CPU samples. */
static void rebuild_index(struct dictionary *dictionary)
{
    qsort(dictionary->words, dictionary->count, sizeof(struct word), compare_words);
    TBUS_MARK("index.rebuild", TBUS_U64("words", dictionary->count));
    dictionary->indexed = dictionary->count;
}

static void append(struct dictionary *dictionary, struct word word)
{
    if (dictionary->count == dictionary->capacity) {
        dictionary->capacity = 2 * dictionary->capacity + 1024;
        dictionary->words = reallocarray(dictionary->words, dictionary->capacity, sizeof word);
        if (!dictionary->words)
            err(1, "cannot grow the dictionary");
    }
    dictionary->words[dictionary->count++] = word;
}

void dictionary_invent(struct dictionary *dictionary, size_t count)
{
    TBUS_SCOPE("dictionary.load");
    for (unsigned seed = 0; dictionary->count < count;)
        append(dictionary, invent_word(&seed));
    rebuild_index(dictionary);
}

void dictionary_add(struct dictionary *dictionary, const struct word *word)
{
    TBUS_SCOPE("dictionary.add");
    append(dictionary, *word);
    /* Cheap on average, but one request pays for all of it, and so do those queued behind. */
    if (dictionary->count - dictionary->indexed == MOST_UNINDEXED)
        rebuild_index(dictionary);
    TBUS_COUNTER("dictionary.unindexed", dictionary->count - dictionary->indexed);
}

static int least(int a, int b)
{
    return a < b ? a : b;
}

static int edit_distance(const char *from, const char *to)
{
    int size = (int)strlen(to), row[sizeof(struct word)] = {0};
    for (int i = 0; i <= size; i++)
        row[i] = i;
    for (; *from; from++) {
        int diagonal = row[0]++;
        for (int i = 1; i <= size; i++) {
            int replaced = diagonal + (*from != to[i - 1]);
            diagonal = row[i];
            row[i] = least(replaced, 1 + least(row[i - 1], row[i]));
        }
    }
    return row[size];
}

/* How many indexed words start before `word` does or, if `inclusive`, no later. */
static size_t rank(const struct dictionary *dictionary, const struct word *word, int inclusive)
{
    size_t low = 0, high = dictionary->indexed;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (memcmp(&dictionary->words[middle], word, TRUSTED_LETTERS) < inclusive)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct match {
    struct word word;
    int distance;
};

static void find_nearest(const struct word *candidates, size_t count, const struct word *word,
                         struct match *best)
{
    for (size_t i = 0; i < count && best->distance > 0; i++) {
        int distance = edit_distance(word->text, candidates[i].text);
        if (distance < best->distance)
            *best = (struct match){candidates[i], distance};
    }
}

int dictionary_correct(const struct dictionary *dictionary, struct word *word)
{
    const struct word *words = dictionary->words;
    size_t indexed = dictionary->indexed;

    TBUS_BEGIN("index.lookup");
    bool known = bsearch(word, words, indexed, sizeof *word, compare_words);
    TBUS_END("index.lookup", TBUS_BOOL("found", known));
    if (known)
        return 0;

    size_t first = rank(dictionary, word, 0), similar = rank(dictionary, word, 1) - first;
    TBUS_SCOPE("dictionary.search", TBUS_U64("similar", similar));
    struct match best = {*word, INT_MAX};
    find_nearest(words + indexed, dictionary->count - indexed, word, &best);
    find_nearest(words + first, similar, word, &best);
    *word = best.word;
    return best.distance;
}
