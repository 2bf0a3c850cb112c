/*
 * Runs a plan of shapes.py as real processes and threads: shapes PLAN.
 *
 * A service is a pipe and the threads that read it. A message is the number of a script, which the
 * thread that reads it then runs. A blocking call is a message and a semaphore. A task of an event
 * loop is a chain of scripts, each sent by whatever the task awaited. Script 0 starts the run,
 * which ends when no message is left. The program then prints how long each request took by its
 * own clock.
 */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <tracebus/bus.h>

#include "common.h"

/* Release 1.0 has no tasks, and is measured too. */
void tbus_task_switch(uint64_t task) __attribute__((weak)); /* NOLINT(*-redundant-declaration) */

enum {
    MAX_NAMES = 512,
    MAX_OPS = 1 << 16,
    MAX_CELLS = 1 << 13,
    MAX_PENDING = 64,
    QUIT = -1
};

/* In the order of OPS in plan.py, which describes them. */
enum op_code {
    OP_RETURN,
    OP_BEGIN,
    OP_END,
    OP_EMIT,
    OP_TASK,
    OP_SLEEP,
    OP_COMPUTE,
    OP_SEND,
    OP_AFTER,
    OP_GATE,
    OP_POST,
    OP_WAIT,
    OP_PIN,
    OP_ANSWER,
    OP_START,
    OP_STOP
};

struct op {
    uint64_t code, a, b, c;
};

struct plan_site {
    char name[32], field[32];
    uint64_t kind;
    struct tbus_site *site;
};

struct plan_service {
    char name[16];
    uint64_t process, threads, traced, batches, hog;
    int pipe[2];
};

struct plan_message {
    int script, rank;
};

struct plan_timers {
    int count;
    struct {
        int64_t due;
        int script;
    } pending[MAX_PENDING];
};

static struct {
    sem_t ready, idle, semaphores[MAX_CELLS];
    _Atomic uint64_t unfinished, arrivals[MAX_CELLS];
    _Atomic bool overtaken;
    int64_t started[MAX_NAMES], took[MAX_NAMES];
} * shared;

static char processes[MAX_NAMES][16];
static struct plan_site sites[MAX_NAMES];
static struct plan_service services[MAX_NAMES];
static struct op ops[MAX_OPS];
static size_t process_count, site_count, service_count, scripts[MAX_CELLS];
static uint64_t tokens[MAX_CELLS], contested_cpu;
static cpu_set_t all_cpus;

static struct timespec to_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
}

static void compute(uint64_t us)
{
    int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + (int64_t)us * 1000;
    while (now(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 5000; i++)
            continue;
}

static bool use_real_time(void)
{
    return sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1}) == 0;
}

static bool may_use_real_time(void)
{
    return use_real_time() && sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) == 0;
}

static void send_message(size_t service, int script, int rank)
{
    struct plan_message message = {.script = script, .rank = rank};
    require(write(services[service].pipe[1], &message, sizeof message) > 0, "write");
}

static void wait_for_post(sem_t *semaphore, uint64_t timeout_us)
{
    struct timespec due = to_timespec(now(CLOCK_MONOTONIC) + (int64_t)timeout_us * 1000);
    if (timeout_us)
        sem_clockwait(semaphore, CLOCK_MONOTONIC, &due);
    else
        sem_wait(semaphore);
}

static void run_script(int script, struct plan_timers *timers)
{
    for (const struct op *op = &ops[scripts[script]];; op++) {
        switch ((enum op_code)op->code) {
        case OP_RETURN:
            return;
        case OP_BEGIN:
            tokens[op->b] = tbus_emit_pair(sites[op->a].site, op->c, 0);
            break;
        case OP_END:
            tbus_scope_end(sites[op->a].site, tokens[op->b]);
            break;
        case OP_EMIT:
            tbus_emit_pair(sites[op->a].site, op->b, 0);
            break;
        case OP_TASK:
            if (tbus_task_switch)
                tbus_task_switch(op->a);
            break;
        case OP_SLEEP:
            usleep(op->a);
            break;
        case OP_COMPUTE:
            compute(op->a);
            break;
        case OP_SEND:
            shared->unfinished++;
            send_message(op->a, (int)op->b, (int)op->c);
            break;
        case OP_AFTER:
            require(timers->count < MAX_PENDING, "too many timers");
            shared->unfinished++;
            timers->pending[timers->count].due = now(CLOCK_MONOTONIC) + (int64_t)op->a * 1000;
            timers->pending[timers->count++].script = (int)op->b;
            break;
        case OP_GATE:
            if (atomic_fetch_add(&shared->arrivals[op->a], 1) + 1 != op->b)
                return;
            break;
        case OP_POST:
            sem_post(&shared->semaphores[op->a]);
            break;
        case OP_WAIT:
            wait_for_post(&shared->semaphores[op->a], op->b);
            break;
        case OP_PIN:
            if (op->a)
                pin_to_one_of(all_cpus, contested_cpu);
            else
                sched_setaffinity(0, sizeof all_cpus, &all_cpus);
            break;
        case OP_ANSWER:
            if (atomic_fetch_add(&shared->arrivals[op->a], op->b))
                shared->overtaken = true;
            break;
        case OP_START:
            shared->started[op->a] = now(CLOCK_MONOTONIC);
            break;
        case OP_STOP:
            shared->took[op->a] = now(CLOCK_MONOTONIC) - shared->started[op->a];
            break;
        }
    }
}

static void count_finished(uint64_t messages)
{
    if (atomic_fetch_sub(&shared->unfinished, messages) == messages)
        sem_post(&shared->idle);
}

static bool has_message(const struct plan_service *service, int64_t patience)
{
    struct timespec timeout = to_timespec(patience > 0 ? patience : 0);
    return ppoll(&(struct pollfd){.fd = service->pipe[0], .events = POLLIN}, 1, &timeout, NULL) > 0;
}

/* Only a service of one thread has timers, so nobody takes the message that ppoll() saw. */
static struct plan_message receive(const struct plan_service *service, struct plan_timers *timers)
{
    struct plan_message message = {0};
    int first = 0;
    for (int i = 1; i < timers->count; i++)
        if (timers->pending[i].due < timers->pending[first].due)
            first = i;
    if (timers->count && !has_message(service, timers->pending[first].due - now(CLOCK_MONOTONIC))) {
        message.script = timers->pending[first].script;
        timers->pending[first] = timers->pending[--timers->count];
    } else {
        require(read(service->pipe[0], &message, sizeof message) > 0, "read");
    }
    return message;
}

/*
 * Serves all that has arrived at once. A member is four scripts in a row: open the batch, join it,
 * do its work, reply. The first and third run only for the member of the highest rank.
 */
static void run_batch(const struct plan_service *service, struct plan_message first,
                      struct plan_timers *timers)
{
    struct plan_message members[MAX_PENDING] = {first}, leader = first;
    int count = 1;
    for (usleep(300); count < MAX_PENDING && has_message(service, 0); count++) {
        members[count] = receive(service, timers);
        if (members[count].rank > leader.rank)
            leader = members[count];
    }
    run_script(leader.script, timers);
    for (int i = 0; i < count; i++)
        run_script(members[i].script + 1, timers);
    run_script(leader.script + 2, timers);
    for (int i = 0; i < count; i++)
        run_script(members[i].script + 3, timers);
    count_finished(count);
}

static void *serve(void *argument)
{
    const struct plan_service *service = argument;
    struct plan_timers timers = {0};
    prctl(PR_SET_NAME, service->name);
    if (service->traced)
        require(tbus_thread_open(service->name) == 0, "tbus_thread_open");
    if (service->hog) {
        pin_to_one_of(all_cpus, contested_cpu);
        use_real_time();
    }
    sem_post(&shared->ready);
    for (struct plan_message message; (message = receive(service, &timers)).script != QUIT;) {
        if (service->batches) {
            run_batch(service, message, &timers);
        } else {
            run_script(message.script, &timers);
            count_finished(1);
        }
    }
    return NULL;
}

static void run_process(size_t process)
{
    pthread_t threads[MAX_NAMES];
    size_t count = 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, processes[process]);
    struct tbus_options options = {.size = sizeof options, .name = processes[process]};
    require(tbus_open(&options) == 0, "tbus_open");
    for (struct plan_site *site = sites; site < sites + site_count; site++) {
        struct tbus_field field = {.name = site->field, .type = TBUS_TYPE_U64};
        site->site = tbus_site_new(site->kind, site->name, &field, strcmp(site->field, "-") != 0);
        require(site->site, "tbus_site_new");
    }
    for (struct plan_service *service = services; service < services + service_count; service++)
        for (size_t i = 0; service->process == process && i < service->threads; i++)
            require(pthread_create(&threads[count++], NULL, serve, service) == 0, "pthread_create");
    while (count)
        pthread_join(threads[--count], NULL);
}

static void read_plan(FILE *plan)
{
    contested_cpu = read_number(plan, UINT64_MAX);
    process_count = read_number(plan, MAX_NAMES);
    for (size_t i = 0; i < process_count; i++)
        require(fscanf(plan, "%15s", processes[i]) == 1, "process");
    site_count = read_number(plan, MAX_NAMES);
    for (struct plan_site *site = sites; site < sites + site_count; site++) {
        require(fscanf(plan, "%31s %31s", site->name, site->field) == 2, "site");
        site->kind = read_number(plan, TBUS_KIND_FLOW_END);
    }
    service_count = read_number(plan, MAX_NAMES);
    for (struct plan_service *service = services; service < services + service_count; service++) {
        require(fscanf(plan, "%15s", service->name) == 1 && pipe(service->pipe) == 0, "service");
        service->process = read_number(plan, process_count);
        service->threads = read_number(plan, MAX_PENDING);
        service->traced = read_number(plan, 1);
        service->batches = read_number(plan, 1);
        service->hog = read_number(plan, 1);
    }
    read_number(plan, MAX_CELLS); /* the highest cell that an op uses */
    size_t op_count = read_number(plan, MAX_OPS), script_count = 1;
    for (size_t i = 0; i < op_count; i++) {
        ops[i].code = read_number(plan, OP_STOP);
        ops[i].a = read_number(plan, UINT64_MAX);
        ops[i].b = read_number(plan, UINT64_MAX);
        ops[i].c = read_number(plan, UINT64_MAX);
        require(script_count < MAX_CELLS, "too many scripts");
        if (ops[i].code == OP_RETURN)
            scripts[script_count++] = i + 1;
    }
}

int main(int argc, char **argv)
{
    FILE *plan = argc == 2 ? fopen(argv[1], "r") : NULL;
    require(plan, "usage: shapes PLAN");
    read_plan(plan);
    fclose(plan);
    for (size_t i = 0; i < service_count; i++)
        if (services[i].hog && !may_use_real_time())
            return EXIT_NOT_ALLOWED;

    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED && sched_getaffinity(0, sizeof all_cpus, &all_cpus) == 0, "main");
    sem_init(&shared->ready, 1, 0);
    sem_init(&shared->idle, 1, 0);
    for (size_t i = 0; i < MAX_CELLS; i++)
        sem_init(&shared->semaphores[i], 1, 0);
    alarm(60);
    for (size_t process = 0; process < process_count; process++) {
        pid_t child = fork();
        require(child >= 0, "fork");
        if (child == 0) {
            run_process(process);
            _exit(0);
        }
    }
    for (size_t i = 0; i < service_count; i++)
        for (size_t thread = 0; thread < services[i].threads; thread++)
            sem_wait(&shared->ready);

    shared->unfinished = 1;
    run_script(0, &(struct plan_timers){0});
    count_finished(1);
    sem_wait(&shared->idle);

    for (size_t i = 0; i < service_count; i++)
        for (size_t thread = 0; thread < services[i].threads; thread++)
            send_message(i, QUIT, 0);
    for (int status; wait(&status) > 0;)
        require(status == 0, "a process failed");
    for (size_t i = 0; i < MAX_NAMES && shared->took[i]; i++)
        printf("%lld\n", (long long)shared->took[i]);
    return shared->overtaken ? EXIT_DISTURBED : 0;
}
