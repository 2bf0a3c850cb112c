/*
 * The type tracebus.span. It holds its site and values, ready to emit. It refers to no object but
 * texts and tasks, so it cannot be part of a cycle, and the collector need not know of it.
 */
#include "native.h"

/* One `with` block that is under way. */
struct span_entry {
    uint64_t token;
    const PyThreadState *thread; /* NULL if the entry is free */
    struct python_task *task;
    struct span_entry *next;
};

struct python_span {
    PyVarObject ob_base; /* its size is the number of values */
    struct tbus_site *site;
    /*
     * A span that is kept may be entered by several threads or tasks at once. The newest is first.
     */
    struct span_entry entry;
    struct tbus_value values[]; /* and after them, their holders */
};

static PyObject **holders_of(struct python_span *span)
{
    return (PyObject **)(span->values + Py_SIZE(span));
}

static struct python_span *span_allocate(size_t count)
{
    struct python_span *span = PyObject_NewVar(struct python_span, &span_type, (Py_ssize_t)count);
    if (span)
        span->entry = (struct span_entry){0};
    return span;
}

static PyObject *decorate(PyObject *span, PyObject *function)
{
    PyObject *wrap = package_function("tracebus._decorator", "wrap");
    PyObject *wrapper = wrap ? PyObject_CallFunctionObjArgs(wrap, span, function, NULL) : NULL;
    Py_XDECREF(wrap);
    return wrapper;
}

PyObject *span_call(PyObject *type, PyObject *const *arguments, size_t flags, PyObject *keywords)
{
    struct python_call call;
    Py_ssize_t positional = PyVectorcall_NARGS(flags);
    if (positional == 1 && !keywords && !PyUnicode_Check(arguments[0]) &&
        PyCallable_Check(arguments[0]))
        return decorate(Py_None, arguments[0]);
    if (!call_parse(&call, TBUS_KIND_BEGIN, arguments, positional, keywords))
        return NULL;
    struct python_span *span = span_allocate(call.count);
    if (!span)
        return NULL;
    span->site = call_convert(&call, span->values, holders_of(span));
    if (!span->site) {
        PyObject_Free(span);
        return NULL;
    }
    return (PyObject *)span;
}

static PyObject *span_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords)
{
    return PyVectorcall_Call((PyObject *)type, arguments, keywords);
}

static PyObject *span_decorate(PyObject *span, PyObject *arguments, PyObject *keywords)
{
    PyObject *function;
    return PyArg_ParseTuple(arguments, "O:span", &function) ? decorate(span, function) : NULL;
}

static PyObject *span_copy(PyObject *object, PyObject *unused)
{
    struct python_span *span = (struct python_span *)object, *copy = span_allocate(Py_SIZE(span));
    if (!copy)
        return NULL;
    copy->site = span->site;
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++) {
        copy->values[i] = span->values[i];
        holders_of(copy)[i] = Py_XNewRef(holders_of(span)[i]);
    }
    return (PyObject *)copy;
}

/* The first entry lies within the span, so the one after it moves up. */
static void remove_entry(struct python_span *span, struct span_entry *entry)
{
    struct span_entry *spare = entry->next;
    if (entry->task) {
        entry->task->open_spans--;
        Py_DECREF(entry->task);
    }
    if (spare) {
        *entry = *spare;
    } else if (entry == &span->entry) {
        entry->thread = NULL;
        return;
    } else {
        struct span_entry *before = &span->entry;
        while (before->next != entry)
            before = before->next;
        before->next = NULL;
        spare = entry;
    }
    PyMem_Free(spare);
}

static void span_free(PyObject *object)
{
    struct python_span *span = (struct python_span *)object;
    while (span->entry.thread)
        remove_entry(span, &span->entry);
    call_release(holders_of(span), Py_SIZE(span));
    PyObject_Free(span);
}

static PyObject *span_enter(PyObject *object, PyObject *unused)
{
    struct python_span *span = (struct python_span *)object;
    struct span_entry *older = NULL;
    if (!thread_prepare())
        return NULL;
    if (span->entry.thread) {
        older = PyMem_Malloc(sizeof *older);
        if (!older)
            return PyErr_NoMemory();
        *older = span->entry;
    }
    struct python_task *task = thread_task();
    if (task) {
        Py_INCREF(task);
        task->open_spans++;
    }
    span->entry = (struct span_entry){.token = tbus_emit(span->site, span->values),
                                      .thread = PyThreadState_Get(),
                                      .task = task,
                                      .next = older};
    return Py_NewRef(object);
}

/* A generator may end a block in another task or thread than it began in: that is the newest. */
static struct span_entry *find_entry(struct python_span *span)
{
    if (span->entry.next)
        for (struct span_entry *entry = &span->entry; entry; entry = entry->next)
            if (entry->thread == PyThreadState_Get() && entry->task == thread_task())
                return entry;
    return &span->entry;
}

/* A scope's end has no fields, so they go on a mark of the span's name. */
static void mark_error(const struct python_span *span, const PyTypeObject *error)
{
    const struct tbus_field field = {.name = "error", .type = TBUS_TYPE_STR};
    struct tbus_site *site = tbus_site_new(TBUS_KIND_MARK, span->site->name, &field, 1);
    if (site)
        tbus_emit(site, &(struct tbus_value){(uintptr_t)error->tp_name, TBUS_UNTIL_NUL});
}

static PyObject *span_exit(PyObject *object, PyObject *const *arguments, Py_ssize_t count)
{
    struct python_span *span = (struct python_span *)object;
    bool prepared = thread_prepare();
    struct span_entry *entry = find_entry(span);
    if (entry->thread) {
        /* A generator that is closed early has not failed. */
        if (count && PyType_Check(arguments[0]) && arguments[0] != PyExc_GeneratorExit &&
            entry->token)
            mark_error(span, (PyTypeObject *)arguments[0]);
        tbus_scope_end(span->site, entry->token);
        remove_entry(span, entry);
    }
    return prepared ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef span_methods[] = {
    {"__enter__", span_enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))span_exit, METH_FASTCALL},
    {"__copy__", span_copy, METH_NOARGS},
    {0},
};

PyTypeObject span_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "tracebus.span",
    .tp_doc = "span(name, /, **fields)\n--\n\n"
              "Records a `with` block, or each call of the function that it decorates.",
    .tp_basicsize = sizeof(struct python_span),
    .tp_itemsize = sizeof(struct tbus_value) + sizeof(PyObject *),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = span_new,
    .tp_vectorcall = span_call,
    .tp_dealloc = span_free,
    .tp_call = span_decorate,
    .tp_methods = span_methods,
};
