#include "writerd/kernel/cpus.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "writerd/kernel/procfs.h"

/* The kernel makes this folder anew, with a new inode, each time that the CPU comes online. */
static void add_cpu(struct cpu_list *list, uint32_t number)
{
    char path[64];
    struct stat folder;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%u/topology", number);
    *array_push(&list->online) = (struct online_cpu){
        .number = number, .generation = stat(path, &folder) == 0 ? folder.st_ino : 0};
}

struct cpu_list cpus_online(void)
{
    struct cpu_list list = {0};
    char ranges[4096];
    if (!read_text("/sys/devices/system/cpu/online", ranges, sizeof ranges))
        snprintf(ranges, sizeof ranges, "0-%ld", sysconf(_SC_NPROCESSORS_ONLN) - 1);
    char *rest = ranges;
    do {
        unsigned long first = strtoul(rest, &rest, 10);
        unsigned long last = *rest == '-' ? strtoul(rest + 1, &rest, 10) : first;
        for (; first <= last; first++)
            add_cpu(&list, (uint32_t)first);
    } while (*rest++ == ',');
    return list;
}

bool cpus_have_arrived(const struct cpu_list *known)
{
    struct cpu_list now = cpus_online();
    size_t unchanged = 0;
    /* Both lists are in rising order. */
    for (size_t i = 0; i < known->online.count && unchanged < now.online.count; i++) {
        const struct online_cpu *was = &known->online.items[i], *is = &now.online.items[unchanged];
        unchanged += was->number == is->number && was->generation == is->generation;
    }
    free(now.online.items);
    return unchanged < now.online.count;
}
