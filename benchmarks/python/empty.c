/* The yardstick of span_cost.py: a context manager in C that does nothing. */
#include <Python.h>

static PyObject *empty_enter(PyObject *self, PyObject *unused)
{
    return Py_NewRef(self);
}

static PyObject *empty_exit(PyObject *self, PyObject *const *arguments, Py_ssize_t count)
{
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__enter__", empty_enter, METH_NOARGS},
    {"__exit__", (PyCFunction)(void (*)(void))empty_exit, METH_FASTCALL},
    {0},
};

static PyTypeObject type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "empty.Empty",
    .tp_basicsize = sizeof(PyObject),
    .tp_new = PyType_GenericNew,
    .tp_methods = methods,
};

static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "empty", .m_size = -1};

PyMODINIT_FUNC PyInit_empty(void);

PyMODINIT_FUNC PyInit_empty(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &type))
        Py_CLEAR(module);
    return module;
}
