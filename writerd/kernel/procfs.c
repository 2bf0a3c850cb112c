#include "writerd/kernel/procfs.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

struct path {
    char text[64];
};

static struct path path_of(pid_t id, const char *leaf)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", id, leaf);
    return path;
}

static struct id_list list_ids(const char *path)
{
    struct id_list list = {0};
    DIR *folder = opendir(path);
    if (!folder)
        return list;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0)
            *array_push(&list.ids) = id;
    }
    closedir(folder);
    return list;
}

struct id_list procfs_threads(pid_t pid)
{
    return list_ids(path_of(pid, "task").text);
}

uint64_t procfs_pid_namespace(pid_t pid)
{
    struct stat link;
    return stat(path_of(pid, "ns/pid").text, &link) == 0 ? link.st_ino : 0;
}

pid_t procfs_own_id(pid_t tid)
{
    FILE *status = fopen(path_of(tid, "status").text, "re");
    if (!status)
        return 0;
    pid_t own = 0;
    char *line = NULL;
    for (size_t size = 0; !own && getline(&line, &size, status) > 0;)
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            own = (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
    free(line);
    fclose(status);
    return own;
}

pid_t procfs_find(uint64_t pid_namespace, pid_t own_pid)
{
    struct id_list all = list_ids("/proc");
    pid_t found = 0;
    /* From the end, because it has most likely just started. */
    for (size_t i = all.ids.count; !found && i-- > 0;) {
        pid_t pid = all.ids.items[i];
        if (procfs_pid_namespace(pid) == pid_namespace && procfs_own_id(pid) == own_pid)
            found = pid;
    }
    free(all.ids.items);
    return found;
}

bool procfs_is_run_by(pid_t pid, uid_t user)
{
    struct stat folder;
    return stat(path_of(pid, "").text, &folder) == 0 && folder.st_uid == user;
}

void procfs_name(pid_t tid, char name[TASK_NAME_SIZE])
{
    FILE *comm = fopen(path_of(tid, "comm").text, "re");
    if (!comm)
        return;
    if (fgets(name, TASK_NAME_SIZE, comm))
        name[strcspn(name, "\n")] = '\0';
    fclose(comm);
}
