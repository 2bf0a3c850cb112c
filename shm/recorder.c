#include "shm/recorder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_ANCESTORS = 64,
    PARENT_FIELD = 4, /* of /proc/PID/stat, as proc(5) counts them */
    START_FIELD = 22,
};

static void name_bus(struct tbus_bus *bus, uint64_t id)
{
    bus->is_default = false;
    snprintf(bus->name, sizeof bus->name, TBUS_RECORDER_PREFIX "%016" PRIx64, id);
}

/*
 * Names the bus after a process, which its pid alone would not identify. Returns its parent or -1.
 */
static pid_t name_after(struct tbus_bus *bus, pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';

    pid_t parent = -1;
    const char *field = strrchr(text, ')');
    for (int number = 3; field && number <= START_FIELD; number++) {
        field = strchr(field + 1, ' ');
        if (field && number == PARENT_FIELD)
            parent = (pid_t)strtol(field, NULL, 10);
    }
    struct stat pid_namespace;
    if (!field || stat("/proc/self/ns/pid", &pid_namespace) != 0)
        return -1;
    uint64_t process = tbus_mix((uint64_t)pid_namespace.st_ino << 32 | (uint32_t)pid);
    name_bus(bus, tbus_mix(process ^ strtoull(field, NULL, 10)));
    return parent;
}

static bool stat_control(const struct tbus_bus *bus, struct stat *file)
{
    char path[sizeof TBUS_SHM_FOLDER + sizeof(struct tbus_shm_name)];
    stpcpy(stpcpy(path, TBUS_SHM_FOLDER), tbus_control_name(bus).text);
    return lstat(path, file) == 0;
}

void tbus_recorder_name(struct tbus_bus *bus)
{
    struct stat taken;
    if (name_after(bus, getpid()) < 0 || stat_control(bus, &taken))
        name_bus(bus, tbus_random_id());
}

bool tbus_recorder_find(struct tbus_bus *bus)
{
    pid_t ancestor = getppid();
    for (int i = 0; i < MOST_ANCESTORS && ancestor > 0; i++) {
        struct stat file;
        ancestor = name_after(bus, ancestor);
        if (ancestor >= 0 && stat_control(bus, &file) && file.st_uid == geteuid())
            return true;
    }
    return false;
}
