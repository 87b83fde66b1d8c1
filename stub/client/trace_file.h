/* The file of VGPU_TRACE: JSON in the Trace Event Format, with an event to a line. Any number of
 * processes may add to one, and it is whole JSON between their writes. Only one thread of a process
 * may call these at a time. */
#ifndef VGPU_CLIENT_TRACE_FILE_H
#define VGPU_CLIENT_TRACE_FILE_H

#include <stddef.h>

#include "codec/base/status.h"

/* Replaces what the file has with a trace of no events. */
VGPU_MUST_CHECK vgpu_status vgpu_trace_file_create(const char *path, struct vgpu_error *error);

/* Each of `events` starts with ",\n". A missing or empty file becomes a trace, and any other that
 * is not one is refused. If this fails, the file keeps what it had. */
VGPU_MUST_CHECK vgpu_status vgpu_trace_file_add(const char *path, const char *events, size_t size,
                                                struct vgpu_error *error);

#endif
