#include "host/worker/core/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "proto/cuda.pb-c.h"

/* These are the process's, like the streams that they stand for. */
static struct capture {
    int fd;
    off_t sent;
    const char *window; /* the file's two pages from `sent` on, or null */
} captures[2];
/* Held while sending, so whoever finds nothing new knows that all of it is in the queue. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

enum {
    PEEK_BYTES = 64
};

static size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

/* The file is sparse and huge, so a look at its memory tells of new output with no system call. */
static void move_window(struct capture *capture)
{
    size_t page = page_bytes();
    if (capture->window)
        munmap((void *)capture->window, 2 * page);
    void *window = ftruncate(capture->fd, capture->sent + (INT64_C(1) << 40)) != 0
                       ? MAP_FAILED
                       : mmap(NULL, 2 * page, PROT_READ, MAP_SHARED, capture->fd,
                              capture->sent / (off_t)page * (off_t)page);
    capture->window = window == MAP_FAILED ? NULL : window;
}

static bool is_silent(const struct capture *capture, FILE *stream)
{
    static const char ZEROS[PEEK_BYTES];
    return capture->window && !__fpending(stream) &&
           memcmp(capture->window + (size_t)capture->sent % page_bytes(), ZEROS, PEEK_BYTES) == 0;
}

vgpu_status vgpu_output_capture(void)
{
    for (size_t i = 0; i < VGPU_COUNT(captures); i++) {
        captures[i].fd = memfd_create("vgpu-output", MFD_CLOEXEC);
        if (captures[i].fd < 0)
            return VGPU_SYSTEM;
        move_window(&captures[i]);
    }
    FILE *errors = fdopen(captures[1].fd, "w");
    if (!errors || dup2(captures[0].fd, STDOUT_FILENO) < 0)
        return VGPU_SYSTEM;
    stderr = errors;
    return VGPU_OK;
}

static off_t flush(const struct capture *capture, FILE *stream)
{
    fflush(stream);
    return lseek(capture->fd, 0, SEEK_CUR);
}

static bool has_new_output(const struct capture *capture, FILE *stream, bool thoroughly)
{
    return (thoroughly || !is_silent(capture, stream)) && capture->sent < flush(capture, stream);
}

/* The file only grows, so this happens once. */
static void report_truncation(struct vgpu_job *job)
{
    Vgpu__Cuda__VgpuOutputRequest notification = VGPU__CUDA__VGPU_OUTPUT_REQUEST__INIT;
    notification.is_error = true;
    char *text = (char *)job->runner->chunk;
    int size = snprintf(text, VGPU_CHUNK_BYTES,
                        "vgpu: the host drops what kernels print from here on: %s\n",
                        vgpu_cause_of(EFBIG, NULL).text);
    vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuOutput, &notification.base, text,
                  (size_t)size);
}

static void forward(struct vgpu_job *job, struct capture *capture, FILE *stream)
{
    Vgpu__Cuda__VgpuOutputRequest notification = VGPU__CUDA__VGPU_OUTPUT_REQUEST__INIT;
    notification.is_error = stream == stderr;
    unsigned char *chunk = job->runner->chunk;
    for (off_t end = flush(capture, stream); capture->sent < end;) {
        ssize_t size =
            pread(capture->fd, chunk, VGPU_MIN((size_t)(end - capture->sent), VGPU_CHUNK_BYTES),
                  capture->sent);
        if (size <= 0)
            return;
        capture->sent += size;
        fallocate(capture->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, capture->sent);
        move_window(capture);
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuOutput, &notification.base, chunk,
                      (size_t)size);
        if (!capture->window && (uint64_t)capture->sent >= vgpu_file_size_limit())
            report_truncation(job);
    }
}

void vgpu_output_forward_unlocked(struct vgpu_job *job)
{
    pthread_mutex_lock(&lock);
    forward(job, &captures[0], stdout);
    forward(job, &captures[1], stderr);
    pthread_mutex_unlock(&lock);
}

void vgpu_output_forward(struct vgpu_job *job, bool thoroughly)
{
    if (pthread_mutex_trylock(&lock) == 0) {
        bool is_new = has_new_output(&captures[0], stdout, thoroughly) ||
                      has_new_output(&captures[1], stderr, thoroughly);
        pthread_mutex_unlock(&lock);
        if (!is_new)
            return;
    }
    vgpu_job_leave(job);
    vgpu_output_forward_unlocked(job);
    vgpu_job_return(job);
}
