/* One line per event on standard error. Any thread may log. Control characters are escaped, so
 * text from a peer can neither forge a line nor drive a terminal. */
#ifndef VGPU_BASE_LOG_H
#define VGPU_BASE_LOG_H

#include <stdbool.h>

#include "codec/base/status.h"

enum vgpu_log_level {
    VGPU_LOG_ERROR,
    VGPU_LOG_WARN,
    VGPU_LOG_INFO,
    VGPU_LOG_TRACE,
};

/* Sets the name that starts each line ("vgpu" until then). Call it before any thread starts. */
void vgpu_log_set_name(const char *name);

/* Takes `error`, `warn`, `info` or `trace`, in any case; false for anything else. */
bool vgpu_log_set_level(const char *level);
const char *vgpu_log_level_name(void);

/* Makes each line a JSON object. Call it before any thread starts. */
void vgpu_log_set_json(bool is_json);

/* Starts each line of text with the time in UTC. Call it before any thread starts. */
void vgpu_log_add_times(void);

/* For a server: from now on, a line that standard error has no room for is dropped and counted, and
 * a later one says so. Call it before any thread starts. */
void vgpu_log_never_wait(void);
unsigned long vgpu_log_dropped(void);

bool vgpu_log_enabled(enum vgpu_log_level level);

/* Leaves errno alone, and raises no SIGPIPE. */
VGPU_PRINTF(2, 3) void vgpu_log(enum vgpu_log_level level, const char *format, ...);

struct vgpu_log_field {
    const char *key;  /* null ends a list */
    const char *text; /* null leaves the field out */
};

/* The same, with fields that a program can read: `key="text"` for each and then for the
 * message, or members of the object. */
VGPU_PRINTF(3, 4)
void vgpu_log_fields(enum vgpu_log_level level, const struct vgpu_log_field *fields,
                     const char *format, ...);

#endif
