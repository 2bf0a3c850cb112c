#include "tools/record/programs.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_PROGRAMS = 32,
    SCRIPT_SIZE = 8 << 10, /* how much of a script is read */
};

char *find_program(const char *word)
{
    struct stat file;
    const char *folders = strchr(word, '/') ? NULL : getenv("PATH");
    while (folders && *folders) {
        size_t size = strcspn(folders, ":");
        char *path = xasprintf("%.*s/%s", (int)size, folders, word);
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0)
            return path;
        free(path);
        folders += size + (folders[size] == ':');
    }
    return stat(word, &file) == 0 && S_ISREG(file.st_mode) ? xstrdup(word) : NULL;
}

/* Reads the start of a file as a string, which is empty on failure. */
static void read_start(const char *path, char *text, size_t size)
{
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t got = fd < 0 ? 0 : read(fd, text, size - 1);
    text[got > 0 ? got : 0] = '\0';
    if (fd >= 0)
        close(fd);
}

static void add_word(struct command_line *programs, const char *word)
{
    char magic[SELFMAG + 1];
    char *path = programs->words.count < MOST_PROGRAMS ? find_program(word) : NULL;
    read_start(path, magic, sizeof magic);
    bool is_new = path && strcmp(magic, ELFMAG) == 0;
    for (size_t i = 0; is_new && i < programs->words.count; i++)
        is_new = strcmp(programs->words.items[i], path) != 0;
    if (is_new)
        command_line_add(programs, "%s", path);
    free(path);
}

static void add_words_of(struct command_line *programs, const char *text)
{
    char *copy = xstrdup(text), *rest = copy;
    for (char *word; (word = strtok_r(rest, " \t\n;&|()<>'\"`=!", &rest));)
        add_word(programs, word);
    free(copy);
}

void add_named_programs(struct command_line *writerd, char *const *argv)
{
    struct command_line programs = {0};
    for (char *const *argument = argv; *argument; argument++) {
        add_word(&programs, *argument);
        add_words_of(&programs, *argument);
        char script[SCRIPT_SIZE], *path = find_program(*argument);
        read_start(path, script, sizeof script);
        if (strncmp(script, "#!", 2) == 0)
            add_words_of(&programs, script);
        free(path);
    }
    for (size_t i = 0; i < programs.words.count; i++)
        command_line_add(writerd, "--span-in=%s", programs.words.items[i]);
    command_line_free(&programs);
}
