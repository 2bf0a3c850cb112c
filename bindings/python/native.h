/* The extension module tracebus._native. All of it runs with the GIL held. */
#ifndef BINDINGS_PYTHON_NATIVE_H
#define BINDINGS_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <tracebus/bus.h>

enum {
    MAX_FIELDS = 32
};

/* A call's arguments, as METH_FASTCALL gives them: the name, any operand, and then the fields. */
struct python_call {
    enum tbus_kind kind;
    PyObject *const *arguments;
    PyObject *keywords; /* a tuple, or NULL */
    size_t operands;    /* 0 or 1 */
    size_t count;       /* of values: the operands and the fields */
};

/* Checks the number and the types of the arguments. Returns false with an exception set. */
bool call_parse(struct python_call *call, enum tbus_kind kind, PyObject *const *arguments,
                Py_ssize_t positional, PyObject *keywords);

/*
 * Fills in a value for each field and, for one that is text, a reference to the object that holds
 * it. Returns the site. On failure it returns NULL with an exception set, and keeps no reference.
 */
struct tbus_site *call_convert(const struct python_call *call, struct tbus_value *values,
                               PyObject **holders);

void call_release(PyObject **holders, size_t count);

/* An asyncio task, as the bus knows it. */
struct python_task {
    PyObject ob_base;
    unsigned long long id;
    long open_spans;
};

extern PyTypeObject task_type, span_type;

/*
 * Comes before every event. Opens the bus, names the thread and says which task it runs, where
 * that is due. Returns false with an exception set.
 */
bool thread_prepare(void);

/* The task that this thread was last seen to run, or NULL. */
struct python_task *thread_task(void);

PyObject *thread_switch_task(PyObject *module, PyObject *task);
void thread_forget_after_fork(void);

PyObject *span_call(PyObject *type, PyObject *const *arguments, size_t flags, PyObject *keywords);

/* Returns a new reference to a function of the Python half of the package. */
PyObject *package_function(const char *module, const char *name);

#endif
