/* The functions of tracebus._native. */
#include "native.h"

#include <pthread.h>

static PyObject *emit(enum tbus_kind kind, PyObject *const *arguments, Py_ssize_t positional,
                      PyObject *keywords)
{
    struct python_call call;
    struct tbus_value values[MAX_FIELDS + 1];
    PyObject *holders[MAX_FIELDS + 1];
    if (!call_parse(&call, kind, arguments, positional, keywords) || !thread_prepare())
        return NULL;
    struct tbus_site *site = call_convert(&call, values, holders);
    if (!site)
        return NULL;
    tbus_emit(site, values);
    call_release(holders, call.count);
    Py_RETURN_NONE;
}

#define DEFINE_EMITTER(name, kind)                                             \
    static PyObject *emit_##name(PyObject *module, PyObject *const *arguments, \
                                 Py_ssize_t positional, PyObject *keywords)    \
    {                                                                          \
        return emit(kind, arguments, positional, keywords);                    \
    }

DEFINE_EMITTER(mark, TBUS_KIND_MARK)
DEFINE_EMITTER(trigger, TBUS_KIND_TRIGGER)
DEFINE_EMITTER(counter, TBUS_KIND_COUNTER)
DEFINE_EMITTER(flow_begin, TBUS_KIND_FLOW_BEGIN)
DEFINE_EMITTER(flow_step, TBUS_KIND_FLOW_STEP)
DEFINE_EMITTER(flow_end, TBUS_KIND_FLOW_END)

static PyObject *flow_id(PyObject *module, PyObject *unused)
{
    return PyLong_FromUnsignedLongLong(tbus_flow_id());
}

static PyObject *open_bus(PyObject *module, PyObject *arguments)
{
    struct tbus_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "zzz", &options.bus, &options.name, &options.enable))
        return NULL;
    return PyLong_FromLong(-tbus_open(&options));
}

static PyObject *name_thread(PyObject *module, PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return NULL;
    tbus_thread_open(text);
    Py_RETURN_NONE;
}

/* Records a span that ends now, and began so many nanoseconds ago. */
static PyObject *record_past(PyObject *module, PyObject *arguments)
{
    static const struct tbus_field period[] = {{"start", TBUS_TYPE_U64}, {"end", TBUS_TYPE_U64}};
    const char *name;
    unsigned long long nanoseconds;
    uint64_t end = tbus_now();
    if (!PyArg_ParseTuple(arguments, "sK", &name, &nanoseconds))
        return NULL;
    struct tbus_site *site = tbus_site_new(TBUS_KIND_SPAN, name, period, 2);
    if (site)
        tbus_emit_pair(site, end - tbus_ticks(nanoseconds), end);
    Py_RETURN_NONE;
}

static uint64_t collection_detail(PyObject *details, const char *key)
{
    PyObject *value = PyDict_GetItemString(details, key);
    return value && PyLong_Check(value) ? PyLong_AsUnsignedLongLongMask(value) : 0;
}

/* For gc.callbacks. Only one collection runs at a time. */
static PyObject *record_collection(PyObject *module, PyObject *arguments)
{
    static uint64_t start;
    const char *phase;
    PyObject *details;
    if (!PyArg_ParseTuple(arguments, "sO!", &phase, &PyDict_Type, &details))
        return NULL;
    if (strcmp(phase, "start") == 0) {
        start = tbus_now();
    } else if (start) {
        TBUS_SPAN("python.gc", start, tbus_now(),
                  TBUS_U64("generation", collection_detail(details, "generation")),
                  TBUS_U64("collected", collection_detail(details, "collected")));
    }
    Py_RETURN_NONE;
}

#define EMITTER(name, operand, text)                                                    \
    {                                                                                   \
#name, (PyCFunction)(void (*)(void))emit_##name, METH_FASTCALL | METH_KEYWORDS, \
            #name "(name" operand ", /, **fields)\n--\n\n" text                         \
    }

static PyMethodDef functions[] = {
    EMITTER(mark, "", "Records a moment."),
    EMITTER(trigger, "", "Records a moment, and asks the flight recorder for a snapshot."),
    EMITTER(counter, ", value", "Records a level, which is an int or a float."),
    EMITTER(flow_begin, ", id", "Records that a piece of work sets out. Send the id with it."),
    EMITTER(flow_step, ", id", "Records that the work of this id has arrived here."),
    EMITTER(flow_end, ", id", "Records that the work of this id is done."),
    {"flow_id", flow_id, METH_NOARGS, "flow_id()\n--\n\nReturns a fresh id for a flow."},
    {"open_bus", open_bus, METH_VARARGS},
    {"name_thread", name_thread, METH_O},
    {"switch_task", thread_switch_task, METH_O},
    {"record_past", record_past, METH_VARARGS},
    {"record_collection", record_collection, METH_VARARGS},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tracebus._native",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &span_type) || PyModule_AddType(module, &task_type)))
        Py_CLEAR(module);
    pthread_atfork(NULL, NULL, thread_forget_after_fork);
    return module;
}
