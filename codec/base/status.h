/* The one status type, and the one-line explanation that may travel beside it. */
#ifndef VGPU_BASE_STATUS_H
#define VGPU_BASE_STATUS_H

#include <stddef.h>

#define VGPU_MUST_CHECK __attribute__((warn_unused_result))
#define VGPU_PRINTF(text, first) __attribute__((format(printf, text, first)))
#define VGPU_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define VGPU_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VGPU_MAX(a, b) ((a) > (b) ? (a) : (b))
#define VGPU_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef enum vgpu_status {
    VGPU_OK = 0,
    VGPU_CLOSED,    /* the peer hung up, or the connection broke */
    VGPU_TIMEOUT,   /* a deadline passed */
    VGPU_PROTOCOL,  /* the peer broke the protocol */
    VGPU_DENIED,    /* authentication failed, or the peer refused */
    VGPU_INVALID,   /* a bad argument, setting or file */
    VGPU_NOT_FOUND, /* no such file, host or object */
    VGPU_NO_MEMORY,
    VGPU_SYSTEM, /* any other failure of the system or a library */
} vgpu_status;

/* What a user is told: the cause, then the remedy, on one line. */
struct vgpu_error {
    char text[768];
};

/* Writes the explanation, if `error` is not null. */
VGPU_PRINTF(2, 3) void vgpu_explain(struct vgpu_error *error, const char *format, ...);

/* Explains and yields `status`. A macro, so that static analysis sees which status it is. */
#define vgpu_fail(error, status, ...) (vgpu_explain((error), __VA_ARGS__), (status))

const char *vgpu_status_text(vgpu_status status);

/* Returns early with the status of a step that failed. */
#define VGPU_TRY(step)                                                                             \
    do {                                                                                           \
        vgpu_status tried_ = (step);                                                               \
        if (tried_ != VGPU_OK)                                                                     \
            return tried_;                                                                         \
    } while (0)

#endif
