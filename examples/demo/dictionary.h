/* A set of words that finds the nearest one to a misspelling. */
#ifndef DEMO_DICTIONARY_H
#define DEMO_DICTIONARY_H

#include <stddef.h>

struct word {
    char text[16];
};

/* A sorted index, followed by the few words learnt since it was built. */
struct dictionary {
    struct word *words;
    size_t indexed, count, capacity;
};

/* Something pronounceable, so that the demo needs no word list. */
struct word invent_word(unsigned *seed);

void dictionary_invent(struct dictionary *dictionary, size_t count);
void dictionary_add(struct dictionary *dictionary, const struct word *word);

/* Replaces `word` with the nearest known one, and returns how many edits apart they were. */
int dictionary_correct(const struct dictionary *dictionary, struct word *word);

#endif
