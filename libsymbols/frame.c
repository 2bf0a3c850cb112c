/*
 * Tells the user's code from that of libraries. Nothing in a binary says whose it is, so this goes
 * by where the module was installed, where the source was, and what the function is called.
 */
#include "libsymbols/frame.h"

#include <fnmatch.h>
#include <string.h>

static bool matches_any(const char *text, const char *const *patterns)
{
    for (; text && *patterns; patterns++)
        if (fnmatch(*patterns, text, 0) == 0)
            return true;
    return false;
}

bool is_library_module(const char *path)
{
    static const char *const patterns[] = {
        "/lib/*.so*",     "/lib64/*.so*",     "/usr/lib/*.so*", "/usr/lib64/*.so*", "*/libc.so*",
        "*/libm.so*",     "*/libpthread.so*", "*/ld-linux*",    "*/libstdc++.so*",  "*/libc++*.so*",
        "*/libgcc_s.so*", "*/libbus.so*",     "*/libbus-*.so*", "*/lib[at]san.so*", NULL,
    };
    /* The vDSO and the kernel have no folder. */
    return path && (!strchr(path, '/') || matches_any(path, patterns));
}

static bool is_library_source(const char *path)
{
    static const char *const patterns[] = {
        "/usr/include/*", "/usr/lib/*",          "*/include/c++/*", "*/include/tracebus/*",
        "/rustc/*",       "*/.cargo/registry/*", "*/libbus/*",      NULL,
    };
    return matches_any(path, patterns);
}

/* The name of a C++ template starts with its return type. */
static const char *skip_return_type(const char *name)
{
    const char *start = name;
    for (int depth = 0; *name && (depth > 0 || *name != '('); name++) {
        depth += (*name == '<') - (*name == '>');
        if (depth == 0 && *name == ' ')
            start = name + 1;
    }
    return start;
}

static bool is_library_function(const struct code_frame *frame)
{
    static const char *const reserved[] = {
        "__*", "_[A-Z]*", "_start", "tbus_*", "*@plt", "operator new*", "operator delete*", NULL,
    };
    static const char *const standard[] = {"std::*", "<std::*", "<core::*", "<alloc::*", NULL};
    static const char *const standard_in_rust[] = {"core::*", "alloc::*", NULL};
    const char *name = frame->function;
    if (!frame->named)
        return false;
    if (matches_any(name, reserved))
        return true;
    /* A source file is better evidence than a namespace. Only C++ names have parameters. */
    return !frame->line && (matches_any(skip_return_type(name), standard) ||
                            (!strchr(name, '(') && matches_any(name, standard_in_rust)));
}

static bool is_known_library(const struct code_frame *frame)
{
    return is_library_module(frame->module) || is_library_source(frame->file) ||
           is_library_function(frame);
}

/* A library that was linked statically usually has no lines, in a module whose other code has. */
static bool is_static_library(const struct stack *stack, const struct code_frame *frame)
{
    /* A file with no folder and no line comes from the symbol table. */
    if (!frame->module || frame->line || (frame->file && strchr(frame->file, '/')))
        return false;
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct code_frame *other = &stack->frames.items[i];
        if (other->module == frame->module && other->line && !is_known_library(other))
            return true;
    }
    return false;
}

const struct code_frame *stack_user_frame(const struct stack *stack)
{
    for (size_t i = 0; i < stack->frames.count; i++) {
        const struct code_frame *frame = &stack->frames.items[i];
        if (!is_known_library(frame) && !is_static_library(stack, frame))
            return frame;
    }
    return NULL;
}

const struct code_frame *stack_library_entry(const struct stack *stack)
{
    const struct code_frame *user = stack_user_frame(stack);
    return user && user > stack->frames.items ? user - 1 : NULL;
}
