/* The result of a comparison function for qsort(), from two numbers. */
#ifndef COMMON_COMPARE_H
#define COMMON_COMPARE_H

/* Negative, zero or positive, as `left` is less than, equal to or greater than `right`. */
#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

#endif
