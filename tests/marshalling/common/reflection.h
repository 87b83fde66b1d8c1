/* The driver API as tables, which generate.py writes from the headers. A function's arguments are
 * a struct like any other. */
#ifndef VGPU_TESTS_MARSHALLING_REFLECTION_H
#define VGPU_TESTS_MARSHALLING_REFLECTION_H

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

enum direction {
    IN = 1,  /* the program writes it, and the driver reads it */
    OUT = 2, /* the other way */
};

enum kind {
    UNKNOWN,
    NUMBER,
    REAL,
    BYTE,
    ZEROS,   /* reserved, or a pointer that must be null */
    HANDLE,  /* a device is one too */
    OPAQUE,  /* bytes that are compared as a handle is */
    ADDRESS, /* it means the same on both sides */
    STRUCT,
    UNION,
    ARRAY,
    POINTER,
    TEXT,
    FILE_NAME,
    KERNEL_PARAMS,
    KERNEL_EXTRA,
    HOST_FUNCTION,
    STREAM_CALLBACK,
};

struct field {
    const char *name; /* empty for an anonymous union */
    size_t offset;
    const struct type *type; /* null for a union's case that has no member */
    unsigned direction;      /* of what a parameter points at */
    const char *length;      /* a number, or a sibling's name; then perhaps "-1" or "-2" */
    const char *selector;    /* the sibling that picks a union's case, or a callback's argument */
};

struct type {
    enum kind kind;
    const char *name;
    size_t size;
    const struct type *target;
    const struct field *fields; /* a union has one for each of its `values` */
    size_t field_count;
    const long long *values; /* an enum's, or those of a union's selector */
    size_t value_count;
    size_t alignment;     /* of a struct */
    unsigned number;      /* of a union, among all */
    const char *selector; /* of a union that starts with its own */
};

/* One symbol of a function. */
struct form {
    const char *function, *symbol;
    const char *class; /* null if it is not served */
    bool is_old, is_per_thread;
    const struct type *arguments;
    CUresult (*invoke)(void *function, void *arguments);
};

extern const struct form FORMS[];
extern const size_t FORM_COUNT;

#endif
