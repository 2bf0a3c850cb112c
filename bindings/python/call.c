/*
 * Turns the arguments of a Python call into a site and its values.
 *
 * A site depends on the name, the keywords and the types of the values. At one place in a program
 * the name and the tuple of keywords are constants, so a cache finds the site by their addresses.
 * It keeps references to both, so that no other object can take their place.
 */
#include "native.h"

enum {
    CACHE_BITS = 10
};

static struct cached_site {
    PyObject *name, *keywords;
    struct tbus_site *site;
} cache[1 << CACHE_BITS];

bool call_parse(struct python_call *call, enum tbus_kind kind, PyObject *const *arguments,
                Py_ssize_t positional, PyObject *keywords)
{
    bool has_operand =
        kind != TBUS_KIND_BEGIN && kind != TBUS_KIND_MARK && kind != TBUS_KIND_TRIGGER;
    size_t fields = keywords ? PyTuple_GET_SIZE(keywords) : 0;
    if (positional != 1 + has_operand || !PyUnicode_Check(arguments[0])) {
        const char *operand = kind == TBUS_KIND_COUNTER ? ", a number" : ", an id";
        PyErr_Format(PyExc_TypeError, "expected a name of type str%s, and then only keywords",
                     has_operand ? operand : "");
        return false;
    }
    if (fields > MAX_FIELDS) {
        PyErr_Format(PyExc_TypeError, "an event may have %d fields, not %zu", MAX_FIELDS, fields);
        return false;
    }
    *call = (struct python_call){.kind = kind,
                                 .arguments = arguments,
                                 .keywords = keywords,
                                 .operands = has_operand,
                                 .count = has_operand + fields};
    return true;
}

/* Takes over the reference to `text`. The converters return 0 with an exception set. */
static enum tbus_type convert_text(PyObject *text, struct tbus_value *value, PyObject **holder)
{
    Py_ssize_t size;
    const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
    if (!bytes) {
        /* It has a lone surrogate, as a file's name may. */
        PyErr_Clear();
        Py_SETREF(text, PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
        if (!text)
            return 0;
        bytes = PyBytes_AS_STRING(text);
        size = PyBytes_GET_SIZE(text);
    }
    *holder = text;
    *value = (struct tbus_value){.bits = (uintptr_t)bytes, .size = size};
    return TBUS_TYPE_STR;
}

/* A faulty __str__ must not break a program only because that is traced. */
static enum tbus_type convert_other(PyObject *object, struct tbus_value *value, PyObject **holder)
{
    PyObject *text = PyObject_Str(object);
    if (!text && PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        text = PyUnicode_FromFormat("<%s>", Py_TYPE(object)->tp_name);
    }
    return text ? convert_text(text, value, holder) : 0;
}

/* Returns 0, and sets no exception, if it is no integer or does not fit in 64 bits. */
static enum tbus_type convert_integer(PyObject *object, struct tbus_value *value)
{
    int overflow;
    enum tbus_type type = TBUS_TYPE_I64;
    value->bits = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) {
        PyObject *integer = PyNumber_Index(object);
        value->bits = integer ? PyLong_AsUnsignedLongLong(integer) : UINT64_MAX;
        Py_XDECREF(integer);
        type = TBUS_TYPE_U64;
    }
    if (value->bits != UINT64_MAX || !PyErr_Occurred())
        return type;
    PyErr_Clear();
    return 0;
}

static enum tbus_type convert_float(double number, struct tbus_value *value)
{
    memcpy(&value->bits, &number, sizeof number);
    return TBUS_TYPE_F64;
}

static enum tbus_type convert_field(PyObject *object, struct tbus_value *value, PyObject **holder)
{
    if (PyBool_Check(object)) {
        value->bits = object == Py_True;
        return TBUS_TYPE_BOOL;
    }
    if (PyUnicode_Check(object))
        return convert_text(Py_NewRef(object), value, holder);
    if (PyLong_Check(object) || PyIndex_Check(object)) {
        enum tbus_type type = convert_integer(object, value);
        return type ? type : convert_other(object, value, holder);
    }
    if (PyFloat_Check(object))
        return convert_float(PyFloat_AS_DOUBLE(object), value);
    if (PyBytes_Check(object)) {
        *holder = Py_NewRef(object);
        *value = (struct tbus_value){.bits = (uintptr_t)PyBytes_AS_STRING(object),
                                     .size = PyBytes_GET_SIZE(object)};
        return TBUS_TYPE_BYTES;
    }
    if (object == Py_None) {
        *value = (struct tbus_value){0};
        return TBUS_TYPE_STR;
    }
    return convert_other(object, value, holder);
}

static enum tbus_type convert_operand(enum tbus_kind kind, PyObject *object,
                                      struct tbus_value *value)
{
    if (kind != TBUS_KIND_COUNTER) {
        value->bits = PyLong_AsUnsignedLongLongMask(object);
        return PyErr_Occurred() ? 0 : TBUS_TYPE_U64;
    }
    enum tbus_type type = PyIndex_Check(object) ? convert_integer(object, value) : 0;
    if (!type)
        type = convert_float(PyFloat_AsDouble(object), value);
    return PyErr_Occurred() ? 0 : type;
}

static struct tbus_site *make_site(const struct python_call *call, const uint8_t *types)
{
    struct tbus_field fields[MAX_FIELDS + 1];
    const char *name = PyUnicode_AsUTF8(call->arguments[0]);
    if (!name)
        return NULL;
    for (size_t i = 0; i < call->count; i++) {
        fields[i].type = types[i];
        if (i < call->operands)
            fields[i].name = call->kind == TBUS_KIND_COUNTER ? "value" : "id";
        else
            fields[i].name = PyUnicode_AsUTF8(PyTuple_GET_ITEM(call->keywords, i - call->operands));
        if (!fields[i].name)
            return NULL;
    }
    struct tbus_site *site = tbus_site_new(call->kind, name, fields, call->count);
    if (!site)
        PyErr_SetFromErrno(PyExc_OSError);
    return site;
}

static struct tbus_site *find_site(const struct python_call *call, const uint8_t *types)
{
    PyObject *name = call->arguments[0];
    uint64_t hash = (uintptr_t)name + 3 * (uintptr_t)call->keywords + call->kind;
    for (size_t i = 0; i < call->count; i++)
        hash = hash * 9 + types[i];
    struct cached_site *entry = &cache[hash * UINT64_C(0x9e3779b97f4a7c15) >> (64 - CACHE_BITS)];

    bool found =
        entry->name == name && entry->keywords == call->keywords && entry->site->kind == call->kind;
    for (size_t i = 0; found && i < call->count; i++)
        found = entry->site->fields[i].type == types[i];
    if (found)
        return entry->site;

    struct tbus_site *site = make_site(call, types);
    if (site) {
        /* Dropping a reference can run any code, so the entry is made whole first. */
        struct cached_site old = *entry;
        *entry = (struct cached_site){
            .name = Py_NewRef(name), .keywords = Py_XNewRef(call->keywords), .site = site};
        Py_XDECREF(old.name);
        Py_XDECREF(old.keywords);
    }
    return site;
}

struct tbus_site *call_convert(const struct python_call *call, struct tbus_value *values,
                               PyObject **holders)
{
    uint8_t types[MAX_FIELDS + 1];
    for (size_t i = 0; i < call->count; i++) {
        PyObject *object = call->arguments[1 + i];
        holders[i] = NULL;
        types[i] = i < call->operands ? convert_operand(call->kind, object, &values[i])
                                      : convert_field(object, &values[i], &holders[i]);
        if (!types[i]) {
            call_release(holders, i);
            return NULL;
        }
    }
    struct tbus_site *site = find_site(call, types);
    if (!site)
        call_release(holders, call->count);
    return site;
}

void call_release(PyObject **holders, size_t count)
{
    for (size_t i = 0; i < count; i++)
        Py_XDECREF(holders[i]);
}
