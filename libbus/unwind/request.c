/* Has another thread emit its stack, through a signal. */
#include <errno.h>
#include <unistd.h>

#include "libbus/state.h"
#include "libbus/unload.h"
#include "libbus/unwind/stack.h"

static void answer_request(int number, siginfo_t *details, void *context)
{
    static const struct tbus_field operand = {"stack", TBUS_TYPE_BYTES};
    static struct tbus_site site = {
        &tbus_program.closed_gate, "stack.requested", "", &operand, 0, TBUS_KIND_STACK, 1};
    if (!tbus_enabled(&site))
        return;
    uint64_t ids[TBUS_MAX_STACK_DEPTH + 1];
    size_t size = tbus_walk_context(context, ids) * sizeof *ids;
    tbus_emit_anyhow(&site, 0, &(struct tbus_value){(uintptr_t)ids, size});
}

int tbus_request_stack(int tid, int signal_number)
{
    int saved_errno = errno, error = 0;
    struct sigaction ours = {.sa_sigaction = answer_request, .sa_flags = SA_SIGINFO | SA_RESTART};
    struct sigaction before;
    if (atomic_load(&tbus_program.opens) == 0)
        error = -ENOTCONN;
    else if (sigaction(signal_number, NULL, &before) != 0)
        error = -EINVAL;
    else if (before.sa_handler != SIG_DFL && before.sa_sigaction != answer_request)
        error = -EBUSY;
    else if (sigaction(signal_number, &ours, NULL) != 0 ||
             tgkill(getpid(), tid, signal_number) != 0)
        error = -errno;
    errno = saved_errno;
    return error;
}

/* The handler must not outlive a plugin. Ignoring a signal first discards a request that is
 * pending. */
__attribute__((destructor(101))) static void remove_handlers(void)
{
    struct sigaction action;
    for (int number = 1; tbus_is_unloading() && number < NSIG; number++) {
        if (sigaction(number, NULL, &action) == 0 && action.sa_sigaction == answer_request) {
            signal(number, SIG_IGN);
            signal(number, SIG_DFL);
        }
    }
}
