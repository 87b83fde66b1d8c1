#include "codec/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "codec/base/text.h"

enum {
    TEXT_MAX = 1024,
    NAME_MAX_BYTES = 64,
    FIELD_MAX = 256,
    LINE_BYTES = 8192,
    ENDING_BYTES = 4, /* kept free, so that a line that is cut still closes */
};

struct line {
    char bytes[LINE_BYTES];
    size_t size;
};

static const char *const LEVELS[] = {"error", "warn", "info", "trace"};
static char program[NAME_MAX_BYTES] = "vgpu";
static bool writes_json, writes_times;
static _Atomic bool never_waits;
static atomic_ulong dropped, untold; /* lines in all, and since one was last written */
static atomic_bool is_cut;           /* the last line lacks its end */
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

const char *vgpu_log_level_name(void)
{
    return LEVELS[atomic_load_explicit(&threshold, memory_order_relaxed)];
}

void vgpu_log_set_json(bool is_json)
{
    writes_json = is_json;
}

void vgpu_log_add_times(void)
{
    writes_times = true;
}

bool vgpu_log_enabled(enum vgpu_log_level level)
{
    return (int)level <= atomic_load_explicit(&threshold, memory_order_relaxed);
}

/* O_NONBLOCK on the open file that it was given would reach others who write there. */
void vgpu_log_never_wait(void)
{
    never_waits = true;
    struct stat found;
    if (fstat(STDERR_FILENO, &found) != 0 || !(S_ISFIFO(found.st_mode) || isatty(STDERR_FILENO)))
        return;
    int own = open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (own >= 0) {
        dup2(own, STDERR_FILENO);
        close(own);
    }
}

unsigned long vgpu_log_dropped(void)
{
    return dropped;
}

/* The poll is for another user's pipe, which can't be opened again. */
static ssize_t write_at_once(const char *bytes, size_t size)
{
    ssize_t sent = send(STDERR_FILENO, bytes, size, MSG_DONTWAIT);
    if (sent >= 0 || errno != ENOTSOCK)
        return sent;
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, 0) == 1
               ? write(STDERR_FILENO, bytes, size)
               : 0;
}

/* Standard error may be a pipe that nobody reads, and a guest library must not kill its host. */
static bool write_quietly(const char *line, size_t size)
{
    sigset_t broken_pipe, before, pending;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
    sigpending(&pending);
    ssize_t put = never_waits ? write_at_once(line, size) : write(STDERR_FILENO, line, size);
    if (put < 0 && errno == EPIPE && !sigismember(&pending, SIGPIPE))
        sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (put > 0)
        is_cut = (size_t)put < size;
    return put == (ssize_t)size;
}

static void put(struct line *line, const char *text)
{
    while (*text && line->size < LINE_BYTES - 1)
        line->bytes[line->size++] = *text++;
}

/* At most `most` bytes of it, once cleaned. */
static void put_text(struct line *line, const char *text, size_t most, bool is_quoted)
{
    char clean[2 * TEXT_MAX];
    vgpu_text_clean(clean, most < sizeof clean ? most : sizeof clean, text);
    put(line, is_quoted ? "\"" : "");
    for (const char *at = clean; *at && line->size < LINE_BYTES - 2 - ENDING_BYTES; at++) {
        if (is_quoted && (*at == '"' || *at == '\\'))
            line->bytes[line->size++] = '\\';
        line->bytes[line->size++] = *at;
    }
    put(line, is_quoted ? "\"" : "");
}

static void put_field(struct line *line, const char *key, const char *text, size_t most)
{
    if (!text || line->size > LINE_BYTES - NAME_MAX_BYTES)
        return;
    put(line, writes_json ? ",\"" : " ");
    put(line, key);
    put(line, writes_json ? "\":" : "=");
    put_text(line, text, most, true);
}

static void put_time(struct line *line)
{
    struct timespec now;
    struct tm parts;
    char date[32], text[64];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    snprintf(text, sizeof text, "%s.%03ldZ", date, now.tv_nsec / 1000000);
    put(line, text);
}

static void open_text(struct line *line, enum vgpu_log_level level)
{
    if (writes_times) {
        put_time(line);
        put(line, " ");
    }
    put(line, program);
    put(line, ": ");
    put(line, LEVELS[level]);
    put(line, ": ");
}

static void open_object(struct line *line, enum vgpu_log_level level, const char *message)
{
    put(line, "{\"time\":\"");
    put_time(line);
    put(line, "\"");
    put_field(line, "level", LEVELS[level], FIELD_MAX);
    put_field(line, "source", program, FIELD_MAX);
    put_field(line, "message", message, SIZE_MAX);
}

static bool write_line(enum vgpu_log_level level, const struct vgpu_log_field *fields,
                       const char *text)
{
    struct line line;
    line.size = 0;
    if (writes_json) {
        open_object(&line, level, text);
    } else {
        open_text(&line, level);
        if (fields)
            line.size--; /* each brings its own space */
        else
            put_text(&line, text, SIZE_MAX, false);
    }
    for (const struct vgpu_log_field *field = fields; field && field->key; field++)
        put_field(&line, field->key, field->text, FIELD_MAX);
    if (fields && !writes_json)
        put_field(&line, "message", text, SIZE_MAX);
    put(&line, writes_json ? "}\n" : "\n");
    return (!is_cut || write_quietly("\n", 1)) && write_quietly(line.bytes, line.size);
}

VGPU_PRINTF(3, 0)
static void emit(enum vgpu_log_level level, const struct vgpu_log_field *fields, const char *format,
                 va_list arguments)
{
    int saved_errno = errno;
    char text[TEXT_MAX], note[128];
    vsnprintf(text, sizeof text, format, arguments);
    vgpu_text_hide_keys(text);
    unsigned long lost = atomic_exchange(&untold, 0);
    if (lost) {
        snprintf(note, sizeof note, "%lu lines were dropped while nobody read this log", lost);
        untold += write_line(VGPU_LOG_WARN, NULL, note) ? 0 : lost;
    }
    if (!write_line(level, fields, text) && never_waits) {
        dropped++;
        untold++;
    }
    errno = saved_errno;
}

void vgpu_log(enum vgpu_log_level level, const char *format, ...)
{
    if (!vgpu_log_enabled(level))
        return;
    va_list arguments;
    va_start(arguments, format);
    emit(level, NULL, format, arguments);
    va_end(arguments);
}

void vgpu_log_fields(enum vgpu_log_level level, const struct vgpu_log_field *fields,
                     const char *format, ...)
{
    if (!vgpu_log_enabled(level))
        return;
    va_list arguments;
    va_start(arguments, format);
    emit(level, fields, format, arguments);
    va_end(arguments);
}
