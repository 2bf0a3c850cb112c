/* Allocation that aborts when memory runs out. Not for libbus. */
#ifndef COMMON_ALLOC_H
#define COMMON_ALLOC_H

#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

void *xcalloc(size_t count, size_t size) __attribute__((malloc, returns_nonnull));
void *xrealloc(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));
void *xmemdup(const void *memory, size_t size) __attribute__((malloc, returns_nonnull));
char *xstrdup(const char *text) __attribute__((malloc, returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));
char *xvasprintf(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));

/* Returns `items`, grown if need be to hold `wanted` of them. New items are zero. */
void *array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_size)
    __attribute__((returns_nonnull));

/* A growable array, empty when zeroed. Free its `items`. */
#define ARRAY(type)                                           \
    struct {                                                  \
        type *items; /* NOLINT(bugprone-macro-parentheses) */ \
        size_t count, capacity;                               \
    }

/* Appends an item and returns its address. */
#define array_push(array)                                                                   \
    (!(array)->items || (array)->count >= (array)->capacity                                 \
         ? (void)((array)->items =                                                          \
                      array_reserve((array)->items, &(array)->capacity, (array)->count + 1, \
                                    sizeof(__typeof__(*(array)->items))))                   \
         : (void)0,                                                                         \
     &(array)->items[(array)->count++])

/* The address of item `index`, for tables by a dense index. The array grows to hold it. */
#define array_at(array, index)                                                          \
    ((size_t)(index) >= (array)->count                                                  \
         ? (void)((array)->count = (size_t)(index) + 1,                                 \
                  (array)->items =                                                      \
                      array_reserve((array)->items, &(array)->capacity, (array)->count, \
                                    sizeof(__typeof__(*(array)->items))))               \
         : (void)0,                                                                     \
     &(array)->items[index])

#endif
