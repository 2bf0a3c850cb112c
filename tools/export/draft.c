#include "tools/export/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/alloc.h"
#include "common/message.h"

/* Global, and made of whole paths, because a signal handler has to remove it. */
static struct {
    const char *given; /* for messages */
    char *place;
    char *hidden;
    bool folder;
    char *volatile files[DRAFT_MAX_FILES + 1];
    volatile sig_atomic_t exists;
} draft;

static void discard(void)
{
    if (!draft.exists)
        return;
    for (size_t i = 0; draft.files[i]; i++)
        unlink(draft.files[i]);
    if (draft.folder)
        rmdir(draft.hidden);
    else
        unlink(draft.hidden);
}

static void discard_and_resignal(int number)
{
    discard();
    raise(number);
}

static void discard_on_failure(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGPIPE, SIGXCPU};
    struct sigaction action = {.sa_handler = discard_and_resignal, .sa_flags = SA_RESETHAND}, old;
    for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
        if (sigaction(fatal[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(fatal[i], &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails, with a message */
    atexit(discard);
    at_quick_exit(discard);
}

static _Noreturn void fail(void)
{
    die(STATUS_FAILURE, "cannot create %s: %m; choose another path", draft.given);
}

/* Returns a template for mkstemp(), in the folder of the draft's place. */
static char *hidden_name(void)
{
    char *copy = xstrdup(draft.place);
    char *name = xasprintf("%s/.tracebus-export-XXXXXX", dirname(copy));
    free(copy);
    return name;
}

/* Returns the permissions of what is at the path, or those that a new file of `mode` would get. */
static mode_t prepare(const char *path, mode_t mode)
{
    draft.given = path;
    draft.place = realpath(path, NULL);
    if (!draft.place && errno != ENOENT)
        fail();
    if (!draft.place)
        draft.place = xstrdup(path);
    draft.hidden = hidden_name();
    discard_on_failure();

    mode_t mask = umask(0);
    umask(mask);
    struct stat earlier;
    if (stat(path, &earlier) < 0)
        return mode & ~mask;
    if (access(path, W_OK) < 0)
        fail();
    return earlier.st_mode & ACCESSPERMS;
}

void draft_start_file(const char *path, struct output *out)
{
    mode_t mode = prepare(path, DEFFILEMODE);
    int fd = mkstemp(draft.hidden);
    if (fd < 0)
        fail();
    draft.exists = true;
    output_open(out, draft.hidden);
    out->name = path;
    fchmod(fd, mode); /* not every file system has permissions */
    close(fd);
}

void draft_start_folder(const char *path)
{
    mode_t mode = prepare(path, ACCESSPERMS);
    draft.folder = true;
    if (!mkdtemp(draft.hidden))
        fail();
    draft.exists = true;
    chmod(draft.hidden, mode);
}

void draft_add_file(const char *name, struct output *out)
{
    size_t count = 0;
    while (draft.files[count])
        count++;
    draft.files[count] = xasprintf("%s/%s", draft.hidden, name);
    output_open(out, draft.files[count]);
    out->name = draft.given;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    return remove(path);
}

/* rename() replaces only an empty folder, and not every file system can exchange two. */
static void replace_folder(void)
{
    char *earlier = hidden_name();
    if (!mkdtemp(earlier))
        fail();
    bool moved = rename(draft.place, earlier) == 0;
    if (!moved || rename(draft.hidden, draft.place) < 0) {
        int cause = errno;
        moved ? rename(earlier, draft.place) : rmdir(earlier);
        errno = cause;
        fail();
    }
    if (nftw(earlier, remove_entry, 1, FTW_DEPTH | FTW_PHYS) < 0)
        say("cannot remove the earlier export, now in %s: %m", earlier);
    free(earlier);
}

void draft_publish(void)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    if (rename(draft.hidden, draft.place) < 0) {
        if (!draft.folder || (errno != ENOTEMPTY && errno != EEXIST))
            fail();
        replace_folder();
    }
    draft.exists = false;
    sigprocmask(SIG_SETMASK, &before, NULL);
}
