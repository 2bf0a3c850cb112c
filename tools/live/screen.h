/* The terminal, taken over for frames of lines and given back as it was. Or a plain pipe. */
#ifndef TOOLS_LIVE_SCREEN_H
#define TOOLS_LIVE_SCREEN_H

#include <termios.h>

#include "tools/output.h"

struct screen {
    struct output out;
    bool is_terminal, has_keyboard;
    struct termios keyboard_mode;
    int signals;
    size_t rows, columns; /* SIZE_MAX for a pipe */
    size_t row;
};

enum screen_event {
    SCREEN_TIMEOUT,
    SCREEN_REDRAW,
    SCREEN_QUIT,
};

/* There is one screen, as even a fatal message must first give the terminal back. */
struct screen *screen_open(void);
void screen_close(void);

/* Waits until that monotonic time, or for a key or a signal. */
enum screen_event screen_wait(struct screen *screen, int64_t until);

void screen_begin(struct screen *screen);

/* Adds a line, escaped and cut to fit. `style` is a STYLE_* or "". */
void screen_line(struct screen *screen, const char *style, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void screen_end(struct screen *screen);

#endif
