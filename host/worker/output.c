#include "host/worker/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/cuda.pb-c.h"

/* These are the process's, like the streams that they stand for. */
static struct capture {
    int fd;
    off_t sent;
} captures[2];

vgpu_status vgpu_output_capture(void)
{
    for (size_t i = 0; i < VGPU_COUNT(captures); i++) {
        captures[i].fd = memfd_create("vgpu-output", MFD_CLOEXEC);
        if (captures[i].fd < 0)
            return VGPU_SYSTEM;
    }
    FILE *errors = fdopen(captures[1].fd, "w");
    if (!errors || dup2(captures[0].fd, STDOUT_FILENO) < 0)
        return VGPU_SYSTEM;
    stderr = errors;
    return VGPU_OK;
}

static void forward(struct vgpu_job *job, struct capture *capture, bool is_error)
{
    Vgpu__Cuda__VgpuOutputRequest notice = VGPU__CUDA__VGPU_OUTPUT_REQUEST__INIT;
    notice.is_error = is_error;
    unsigned char *chunk = job->runner->chunk;
    for (ssize_t size; (size = pread(capture->fd, chunk, VGPU_CHUNK_BYTES, capture->sent)) > 0;) {
        capture->sent += size;
        fallocate(capture->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, capture->sent);
        vgpu_job_leave(job);
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuOutput, &notice.base, chunk,
                      (size_t)size);
        vgpu_job_return(job);
    }
}

void vgpu_output_forward(struct vgpu_job *job)
{
    fflush(stdout);
    fflush(stderr);
    forward(job, &captures[0], false);
    forward(job, &captures[1], true);
}
