/*
 * Keeps the bus told which asyncio task each thread runs.
 *
 * Every step of a task enters the task's context, and the interpreter counts such changes. So one
 * comparison before an event shows that the task is still the same, and only after a change is
 * asyncio asked. That holds for any event loop. _tasks.py also reports the very moments at which
 * the tasks of asyncio's own loop stop and go on.
 */
#include "native.h"

#include <structmember.h>

static _Thread_local struct python_thread {
    uint64_t state_id; /* of its PyThreadState; 0 before the first event */
    uint64_t context_version;
    struct python_task *task;
} self;

PyObject *package_function(const char *module, const char *name)
{
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *function = imported ? PyObject_GetAttrString(imported, name) : NULL;
    Py_XDECREF(imported);
    return function;
}

PyObject *thread_switch_task(PyObject *module, PyObject *task)
{
    if (task != Py_None && !Py_IS_TYPE(task, &task_type))
        return PyErr_Format(PyExc_TypeError, "expected a Task or None");
    struct python_task *next = task == Py_None ? NULL : (struct python_task *)task;
    self.context_version = PyThreadState_Get()->context_ver;
    if (next != self.task) {
        tbus_task_switch(next ? next->id : 0);
        Py_XINCREF(next);
        Py_XSETREF(self.task, next);
    }
    Py_RETURN_NONE;
}

static bool catch_up(const PyThreadState *state)
{
    static PyObject *prepare;
    bool is_new = self.state_id != state->id;
    /* First, as a finaliser or a signal handler may emit during the call. */
    self.state_id = state->id;
    self.context_version = state->context_ver;
    if (!prepare)
        prepare = package_function("tracebus._setup", "prepare_thread");
    PyObject *result = prepare ? PyObject_CallOneArg(prepare, is_new ? Py_True : Py_False) : NULL;
    if (result) {
        Py_DECREF(result);
        return true;
    }
    /* This fails while the interpreter shuts down. Only the likes of Ctrl-C are passed on. */
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyErr_Clear();
    return true;
}

bool thread_prepare(void)
{
    const PyThreadState *state = PyThreadState_Get();
    return (self.state_id == state->id && self.context_version == state->context_ver) ||
           catch_up(state);
}

struct python_task *thread_task(void)
{
    return self.task;
}

/* The child's stream has seen no task yet. The GIL may not be held, so the reference is left. */
void thread_forget_after_fork(void)
{
    self = (struct python_thread){0};
}

static PyObject *task_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    struct python_task *task = (struct python_task *)type->tp_alloc(type, 0);
    if (task)
        task->id = tbus_flow_id();
    return (PyObject *)task;
}

static PyMemberDef task_members[] = {
    {"open_spans", T_LONG, offsetof(struct python_task, open_spans), READONLY},
    {0},
};

PyTypeObject task_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tracebus._native.Task",
    .tp_basicsize = sizeof(struct python_task),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = task_new,
    .tp_members = task_members,
};
