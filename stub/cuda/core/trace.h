/* The timeline of VGPU_TRACE. Events gather in a small buffer, which goes to the file when it is
 * full, ten times a second, and at exit. Times are readings of vgpu_now, which all processes of a
 * machine share. Any thread may call these, and in a forked child they do nothing. */
#ifndef VGPU_STUB_CORE_TRACE_H
#define VGPU_STUB_CORE_TRACE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/base/clock.h"

#define VGPU_TRACE_INTERVAL (100 * VGPU_MILLISECOND)

struct vgpu_host;

/* Every text is ready for JSON. */
struct vgpu_trace_event {
    const char *name, *category;
    const char *result; /* may be null */
    int track;          /* zero for the calling thread's */
    int64_t began, ended;
    bool is_instant; /* then it has no end */
};

extern atomic_bool vgpu_is_tracing;

/* Once, after the settings are loaded. If the file can't be written it says so, and tracing stays
 * off. */
void vgpu_trace_start(void);

static inline bool vgpu_trace_is_on(void)
{
    return atomic_load_explicit(&vgpu_is_tracing, memory_order_relaxed);
}

/* Any text, made ready for JSON; null for want of memory. The caller frees it. */
char *vgpu_trace_escape(const char *text);

/* Makes a track that is no thread's. */
int vgpu_trace_add_track(const char *name);

void vgpu_trace_add(struct vgpu_trace_event event);

/* The same for what this thread has done since `began`. */
void vgpu_trace_add_since(int64_t began, const char *name, const char *category);

/* After a posted call. It waits if so many are on their way that the host might have no room for
 * their times, since a fetch queues behind them. */
void vgpu_trace_pace(struct vgpu_host *host);

void vgpu_trace_flush(void);

#endif
