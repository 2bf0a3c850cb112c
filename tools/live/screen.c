#include "tools/live/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/message.h"
#include "common/ticks.h"
#include "tools/values.h"

/* The alternate screen, no cursor, and no wrapping. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

enum {
    LONGEST_LINE = 1024
};

static struct screen the_screen;
static bool is_taken;

static void take_terminal(struct screen *screen)
{
    if (!screen->is_terminal)
        return;
    screen->has_keyboard = tcgetattr(STDIN_FILENO, &screen->keyboard_mode) == 0;
    if (screen->has_keyboard) {
        struct termios keys = screen->keyboard_mode;
        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        keys.c_cc[VMIN] = 1;
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    }
    is_taken = true;
    output_text(&screen->out, ENTER);
}

static void return_terminal(void)
{
    if (!is_taken)
        return;
    is_taken = false;
    if (write(STDOUT_FILENO, LEAVE, strlen(LEAVE)) > 0 && the_screen.has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &the_screen.keyboard_mode);
}

struct screen *screen_open(void)
{
    struct screen *screen = &the_screen;
    const char *type = getenv("TERM");
    screen->is_terminal = isatty(STDOUT_FILENO) && !(type && strcmp(type, "dumb") == 0);
    output_open(&screen->out, "-");

    sigset_t handled;
    sigemptyset(&handled);
    for (const int *number = (const int[]){SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH, 0};
         *number; number++)
        sigaddset(&handled, *number);
    screen->signals = signalfd(-1, &handled, SFD_CLOEXEC);
    if (screen->signals < 0 || atexit(return_terminal) != 0)
        die(STATUS_FAILURE, "cannot watch for signals: %m; raise the limit on open files");
    sigprocmask(SIG_BLOCK, &handled, NULL);
    take_terminal(screen);
    return screen;
}

void screen_close(void)
{
    output_close(&the_screen.out);
    return_terminal();
    close(the_screen.signals);
}

static enum screen_event handle_signal(struct screen *screen)
{
    struct signalfd_siginfo signal;
    if (read(screen->signals, &signal, sizeof signal) != sizeof signal)
        return SCREEN_QUIT;
    if (signal.ssi_signo == SIGTSTP) {
        return_terminal();
        raise(SIGSTOP);
        take_terminal(screen);
    }
    return signal.ssi_signo == SIGTSTP || signal.ssi_signo == SIGWINCH ? SCREEN_REDRAW
                                                                       : SCREEN_QUIT;
}

enum screen_event screen_wait(struct screen *screen, int64_t until)
{
    struct pollfd sources[] = {{screen->signals, POLLIN},
                               {screen->has_keyboard ? STDIN_FILENO : -1, POLLIN}};
    int64_t left = until - tbus_monotonic_ns();
    left = left > 0 ? left : 0;
    if (ppoll(sources, 2, &(struct timespec){left / SECOND, left % SECOND}, NULL) <= 0)
        return SCREEN_TIMEOUT;
    if (sources[0].revents)
        return handle_signal(screen);
    char key;
    return read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q' ? SCREEN_QUIT
                                                                        : SCREEN_REDRAW;
}

void screen_begin(struct screen *screen)
{
    screen->row = 0;
    screen->rows = screen->columns = SIZE_MAX;
    if (!screen->is_terminal)
        return;
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    screen->rows = size.ws_row ? size.ws_row : 24;
    screen->columns = size.ws_col ? size.ws_col : 80;
}

/* The size of the longest start of the text that takes at most that many columns. */
static size_t fit(const char *text, size_t size, size_t columns)
{
    size_t used = 0;
    for (size_t at = 0, next; at < size; at = next) {
        for (next = at + 1; next < size && (text[next] & 0xc0) == 0x80;)
            next++;
        if ((used += text_columns(text + at, next - at)) > columns)
            return at;
    }
    return size;
}

void screen_line(struct screen *screen, const char *style, const char *format, ...)
{
    struct output *out = &screen->out;
    if (screen->row == screen->rows)
        return;
    char line[LONGEST_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    screen->row++;
    if (screen->is_terminal)
        output_printf(out, "\033[%zuH\033[K", screen->row);
    output_style(out, style);
    char *start = output_room(out, escape_room(strlen(line)) + strlen(CUT_MARK));
    char *end = put_visible(start, line, strlen(line));
    size_t size = (size_t)(end - start);
    if (fit(start, size, screen->columns) < size)
        end = put_text(start + fit(start, size, screen->columns - 1), CUT_MARK);
    output_commit(out, end);
    output_style(out, *style ? STYLE_RESET : "");
    output_text(out, screen->is_terminal ? "" : "\n");
}

void screen_end(struct screen *screen)
{
    if (!screen->is_terminal)
        output_char(&screen->out, '\n');
    else if (screen->row < screen->rows)
        output_printf(&screen->out, "\033[%zuH\033[J", screen->row + 1);
    output_flush(&screen->out);
}
