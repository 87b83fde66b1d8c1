#include "stub/cuda/core/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "codec/base/thread.h"
#include "stub/client/trace_file.h"
#include "stub/cuda/core/process.h"

enum {
    LINE_MAX_BYTES = 2 * VGPU_TRACE_NAME_MAX + 512,
    FIRST_TRACK = 1 << 30, /* above any thread's id */
};

/* Not as a float, whose point would follow the program's locale. */
#define TIME "%" PRId64 ".%03d"
#define TIME_OF(time) (time) / VGPU_MICROSECOND, (int)((time) % VGPU_MICROSECOND)

atomic_bool vgpu_is_tracing;

static struct {
    char path[PATH_MAX];
    int pid;
    atomic_int track_count;
    pthread_mutex_t lock; /* guards the rest, and the file */
    size_t size;
    char text[256 << 10];
} trace = {.lock = PTHREAD_MUTEX_INITIALIZER};

static _Thread_local int own_track;
static _Thread_local bool is_inside; /* a signal handler may call exit meanwhile */

struct visit {
    int cancel_state, saved_errno;
};

static bool enter(struct visit *visit)
{
    if (!vgpu_trace_is_on() || is_inside || vgpu_process.phase == VGPU_FORKED)
        return false;
    is_inside = true;
    visit->saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &visit->cancel_state);
    pthread_mutex_lock(&trace.lock);
    return true;
}

static void leave(const struct visit *visit)
{
    pthread_mutex_unlock(&trace.lock);
    is_inside = false;
    pthread_setcancelstate(visit->cancel_state, NULL);
    errno = visit->saved_errno;
}

static void write_out(void)
{
    struct vgpu_error error;
    if (trace.size && vgpu_trace_is_on() &&
        vgpu_trace_file_add(trace.path, trace.text, trace.size, &error) != VGPU_OK) {
        vgpu_is_tracing = false;
        vgpu_log(VGPU_LOG_WARN, "%s. The program goes on without it", error.text);
    }
    trace.size = 0;
}

static VGPU_PRINTF(1, 2) void append(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t room = sizeof trace.text - trace.size;
    int size = vsnprintf(trace.text + trace.size, room, format, arguments);
    va_end(arguments);
    trace.size += size > 0 && (size_t)size < room ? (size_t)size : 0;
}

/* The caller adds further members, and the closing brace. */
static void begin_line(char phase, const char *name, int track)
{
    if (sizeof trace.text - trace.size < LINE_MAX_BYTES)
        write_out();
    append(",\n{\"ph\":\"%c\",\"name\":\"%s\",\"pid\":%d,\"tid\":%d", phase, name, trace.pid,
           track);
}

char *vgpu_trace_escape(const char *text)
{
    size_t capacity = VGPU_TRACE_NAME_MAX + 1;
    char *clean = malloc(capacity), *escaped = clean ? malloc(2 * capacity) : NULL, *at = escaped;
    if (escaped)
        vgpu_text_clean(clean, capacity, text);
    for (const char *next = clean; escaped && *next; next++) {
        if (*next == '"' || *next == '\\')
            *at++ = '\\';
        *at++ = *next;
    }
    free(clean);
    if (!escaped)
        return NULL;
    *at = '\0';
    char *fitted = realloc(escaped, (size_t)(at - escaped) + 1);
    return fitted ? fitted : escaped;
}

static void add_name(const char *kind, int track, const char *name)
{
    char *escaped = vgpu_trace_escape(name);
    begin_line('M', kind, track);
    append(",\"args\":{\"name\":\"%s\"}}", escaped ? escaped : "");
    free(escaped);
}

static int thread_track(void)
{
    if (!own_track) {
        char name[17] = "";
        prctl(PR_GET_NAME, name);
        own_track = (int)syscall(SYS_gettid);
        add_name("thread_name", own_track, name);
    }
    return own_track;
}

int vgpu_trace_add_track(const char *name)
{
    struct visit visit;
    int track = FIRST_TRACK + trace.track_count++ % FIRST_TRACK;
    if (enter(&visit)) {
        add_name("thread_name", track, name);
        leave(&visit);
    }
    return track;
}

void vgpu_trace_add(struct vgpu_trace_event event)
{
    struct visit visit;
    if (!enter(&visit))
        return;
    begin_line(event.is_instant ? 'i' : 'X', event.name,
               event.track ? event.track : thread_track());
    append(",\"cat\":\"%s\",\"ts\":" TIME, event.category, TIME_OF(event.began));
    if (!event.is_instant)
        append(",\"dur\":" TIME, TIME_OF(event.ended - event.began));
    if (event.result)
        append(",\"args\":{\"result\":\"%s\"}", event.result);
    append("}");
    leave(&visit);
}

void vgpu_trace_add_since(int64_t began, const char *name, const char *category)
{
    vgpu_trace_add((struct vgpu_trace_event){name, category, .began = began, .ended = vgpu_now()});
}

void vgpu_trace_pace(struct vgpu_host *host)
{
    uint64_t number = ++host->traced_posts;
    int64_t began = 0;
    for (uint64_t most; (most = host->traced_posts_max) && number > most;) {
        began = began ? began : vgpu_now();
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
    }
    if (began)
        vgpu_trace_add_since(began, "wait for the trace", "wait");
}

void vgpu_trace_flush(void)
{
    struct visit visit;
    if (enter(&visit)) {
        write_out();
        leave(&visit);
    }
}

static void *flush_now_and_then(void *unused)
{
    while (vgpu_trace_is_on()) {
        nanosleep(&(struct timespec){.tv_nsec = VGPU_TRACE_INTERVAL}, NULL);
        vgpu_trace_flush();
    }
    return unused;
}

void vgpu_trace_start(void)
{
    /* The program may go to another folder. */
    char here[PATH_MAX];
    struct vgpu_error error;
    const char *wanted = vgpu_process.settings.trace;
    if (!*wanted)
        return;
    if (vgpu_path_join(trace.path, getcwd(here, sizeof here) ? here : ".", wanted, &error) !=
        VGPU_OK) {
        vgpu_log(VGPU_LOG_WARN, "there will be no trace: %s", error.text);
        return;
    }
    trace.pid = (int)getpid();
    vgpu_is_tracing = true;
    struct visit visit;
    if (enter(&visit)) {
        add_name("process_name", trace.pid, program_invocation_short_name);
        write_out();
        leave(&visit);
    }
    if (vgpu_thread_start("vgpu-trace-file", flush_now_and_then, NULL) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "cannot start a thread, so a crash may lose the trace's end");
}
