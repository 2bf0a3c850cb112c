#ifndef TESTS_PROGRAMS_CODE_RELEASE_H
#define TESTS_PROGRAMS_CODE_RELEASE_H

extern volatile int sink;

void discarded(void);
void call_back(void (*callback)(void));

#endif
