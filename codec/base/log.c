#include "codec/base/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

enum {
    TEXT_MAX = 1024,
    NAME_MAX_BYTES = 64,
    ESCAPE_BYTES = 4
};

static const char *const LEVELS[] = {"error", "warn", "info", "trace"};
static char program[NAME_MAX_BYTES] = "vgpu";
static atomic_int threshold = VGPU_LOG_WARN;

void vgpu_log_set_name(const char *name)
{
    snprintf(program, sizeof program, "%s", name);
}

bool vgpu_log_set_level(const char *level)
{
    for (size_t i = 0; i < VGPU_COUNT(LEVELS); i++) {
        if (strcasecmp(level, LEVELS[i]) == 0) {
            atomic_store_explicit(&threshold, (int)i, memory_order_relaxed);
            return true;
        }
    }
    return false;
}

bool vgpu_log_enabled(enum vgpu_log_level level)
{
    return (int)level <= atomic_load_explicit(&threshold, memory_order_relaxed);
}

/* Standard error may be a pipe that nobody reads, and a guest library must not kill its host. */
static void write_quietly(const char *line, size_t size)
{
    sigset_t broken_pipe, before, pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    sigpending(&pending);
    if (write(STDERR_FILENO, line, size) < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void vgpu_log(enum vgpu_log_level level, const char *format, ...)
{
    if (!vgpu_log_enabled(level))
        return;
    int saved_errno = errno;
    char text[TEXT_MAX], line[NAME_MAX_BYTES + 16 + ESCAPE_BYTES * TEXT_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    size_t size = (size_t)snprintf(line, sizeof line, "%s: %s: ", program, LEVELS[level]);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            size += (size_t)snprintf(line + size, ESCAPE_BYTES + 1, "\\x%02x", *c);
        else
            line[size++] = (char)*c;
    }
    line[size++] = '\n';
    write_quietly(line, size);
    errno = saved_errno;
}
