#include "stub/client/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/rlimit.h"

/* With a first event, so that all others can start with a comma. */
static const char HEAD[] =
    "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n"
    "{\"ph\":\"M\",\"name\":\"made by vgpu\",\"pid\":0,\"tid\":0,\"args\":{}}";
static const char TAIL[] = "\n]}\n";
enum {
    HEAD_BYTES = sizeof HEAD - 1,
    TAIL_BYTES = sizeof TAIL - 1,
};

static vgpu_status refuse(const char *path, const char *cause, struct vgpu_error *error)
{
    return vgpu_fail(error, VGPU_SYSTEM, "cannot write the trace to %s: %s", path, cause);
}

static vgpu_status refuse_for_errno(const char *path, struct vgpu_error *error)
{
    return refuse(path, vgpu_cause_of(errno, "name a file that can be written").text, error);
}

static bool write_at(int fd, const char *bytes, size_t size, off_t offset)
{
    /* The signal for that would end the program. */
    if ((uint64_t)offset + size > vgpu_file_size_limit()) {
        errno = EFBIG;
        return false;
    }
    while (size) {
        ssize_t written = pwrite(fd, bytes, size, offset);
        if (written < 0 && errno != EINTR)
            return false;
        written = VGPU_MAX(written, 0);
        bytes += written;
        size -= (size_t)written;
        offset += written;
    }
    return true;
}

static bool has_at(int fd, const char *text, off_t offset)
{
    char found[HEAD_BYTES];
    size_t size = strlen(text);
    return pread(fd, found, size, offset) == (ssize_t)size && memcmp(found, text, size) == 0;
}

/* Where the last whole event ends. A process may have been killed in the middle of a write. */
static off_t find_end(int fd, off_t size)
{
    if (has_at(fd, TAIL, size - TAIL_BYTES))
        return size - TAIL_BYTES;
    while (size > HEAD_BYTES && !has_at(fd, ",\n", size))
        size--;
    return size;
}

static vgpu_status add(int fd, const char *path, bool replaces, const char *events, size_t size,
                       struct vgpu_error *error)
{
    /* A child does not inherit this kind of lock. A file system that has none only risks events. */
    while (fcntl(fd, F_SETLKW, &(struct flock){.l_type = F_WRLCK}) != 0 && errno == EINTR) {
    }
    struct stat facts;
    if (fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode))
        return refuse(path, "it is not a regular file; name one that is", error);
    bool is_new = replaces || !facts.st_size;
    if (!is_new && !has_at(fd, HEAD, 0))
        return refuse(path, "it holds something else; remove it, or name another", error);
    if (is_new && !write_at(fd, HEAD, HEAD_BYTES, 0))
        return refuse_for_errno(path, error);
    off_t end = is_new ? HEAD_BYTES : find_end(fd, facts.st_size), new_end = end + (off_t)size;
    if (write_at(fd, events, size, end) && write_at(fd, TAIL, TAIL_BYTES, new_end) &&
        (facts.st_size <= new_end + TAIL_BYTES || ftruncate(fd, new_end + TAIL_BYTES) == 0))
        return VGPU_OK;
    vgpu_status status = refuse_for_errno(path, error);
    if (ftruncate(fd, end) == 0)
        write_at(fd, TAIL, TAIL_BYTES, end);
    return status;
}

/* It is opened each time, since a program may close descriptors that it does not know. */
static vgpu_status open_and_add(const char *path, bool replaces, const char *events, size_t size,
                                struct vgpu_error *error)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0666);
    if (fd < 0)
        return refuse_for_errno(path, error);
    vgpu_status status = add(fd, path, replaces, events, size, error);
    if (close(fd) != 0 && status == VGPU_OK)
        return refuse_for_errno(path, error);
    return status;
}

vgpu_status vgpu_trace_file_create(const char *path, struct vgpu_error *error)
{
    return open_and_add(path, true, "", 0, error);
}

vgpu_status vgpu_trace_file_add(const char *path, const char *events, size_t size,
                                struct vgpu_error *error)
{
    return open_and_add(path, false, events, size, error);
}
