#include "stub/cuda/core/stats_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "codec/base/clock.h"

#define VARIABLE "VGPU_STATS"
#define RECORD_START "    {\"ended_us\": "

enum {
    RECORD_MAX = 1024,
    PARENT_FIELD = 4, /* of /proc/PID/stat */
    START_FIELD = 22,
};

static char run[80]; /* a member that names the command, by its first process */
static int64_t started;

static int64_t microseconds_now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (time.tv_sec * VGPU_SECOND + time.tv_nsec) / VGPU_MICROSECOND;
}

static FILE *open_of(uint64_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%" PRIu64 "/%s", pid, name);
    return fopen(path, "re");
}

/* Zero if it is not known. The second field is a name in brackets, which may hold anything. */
static uint64_t status_field(uint64_t pid, unsigned number)
{
    char text[1024] = "";
    FILE *file = open_of(pid, "stat");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    const char *at = strrchr(text, ')');
    for (unsigned field = 2; at && field < number; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

/* This is its environment as it started, so a shell that has since exported it does not count. */
static bool began_with(uint64_t pid, const char *value)
{
    FILE *file = open_of(pid, "environ");
    char *entry = NULL;
    size_t size = 0;
    bool is_found = false;
    while (file && !is_found && getdelim(&entry, &size, '\0', file) > 0)
        is_found = strncmp(entry, VARIABLE "=", sizeof VARIABLE) == 0 &&
                   strcmp(entry + sizeof VARIABLE, value) == 0;
    free(entry);
    if (file)
        fclose(file);
    return is_found;
}

void vgpu_stats_file_start(void)
{
    const char *value = getenv(VARIABLE);
    uint64_t first = (uint64_t)getpid(), parent;
    while (value && (parent = status_field(first, PARENT_FIELD)) && began_with(parent, value))
        first = parent;
    snprintf(run, sizeof run, "\"run\": \"%" PRIu64 ".%" PRIu64 "\"", first,
             status_field(first, START_FIELD));
    started = microseconds_now();
}

/* One that ran at the same time counts too: ranks may have been started apart. */
static bool belongs(const char *line)
{
    return strncmp(line, RECORD_START, strlen(RECORD_START)) == 0 && strstr(line, "} }}") &&
           (strstr(line, run) || strtoll(line + strlen(RECORD_START), NULL, 10) > started);
}

/* The latest that belong, each with a comma and a line's end. */
static void copy_records(FILE *from, FILE *to)
{
    char *line = NULL;
    size_t size = 0, count = 0;
    while (getline(&line, &size, from) > 0)
        count += belongs(line);
    if (fseek(from, 0, SEEK_SET) != 0)
        count = 0;
    while (count && getline(&line, &size, from) > 0) {
        if (belongs(line) && count-- < RECORD_MAX)
            fprintf(to, "%.*s,\n", (int)(strrchr(line, '}') + 1 - line), line);
    }
    free(line);
}

/* Null for want of memory. `old` may be null. */
static char *compose(FILE *old, vgpu_stats_printer *print)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return NULL;
    fputs("{\n  ", out);
    print(out, "\n  ");
    fputs(",\n  \"processes\": [\n", out);
    if (old)
        copy_records(old, out);
    fprintf(out, RECORD_START "%" PRId64 ", %s, \"pid\": %d, ", microseconds_now(), run,
            (int)getpid());
    print(out, " ");
    fputs("}\n  ]\n}\n", out);
    fclose(out);
    return text;
}

/* It may be a pipe or a terminal. A lock that the file system refuses only risks a record. */
static bool update(FILE *file, const char *path, vgpu_stats_printer *print)
{
    struct stat facts;
    bool is_regular = fstat(fileno(file), &facts) == 0 && S_ISREG(facts.st_mode);
    while (is_regular && flock(fileno(file), LOCK_EX) != 0 && errno == EINTR) {
    }
    FILE *old = is_regular ? fopen(path, "re") : NULL;
    char *text = compose(old, print);
    if (old)
        fclose(old);
    bool is_written =
        text && (!is_regular || ftruncate(fileno(file), 0) == 0) && fputs(text, file) >= 0;
    free(text);
    return is_written;
}

bool vgpu_stats_file_write(const char *path, vgpu_stats_printer *print)
{
    FILE *file = fopen(path, "ae");
    bool is_written = file && update(file, path, print);
    return file && fclose(file) == 0 && is_written;
}
