#include "host/worker/memory/managed_thread.h"

#include <sched.h>
#include <stdlib.h>

#include "codec/base/thread.h"
#include "host/worker/core/host_pages.h"

#define SPIN (200 * VGPU_MICROSECOND)
#define SHORTEST_PATIENCE (2 * VGPU_MILLISECOND)
#define PAUSE (50 * VGPU_MICROSECOND)
/* A merge that has started ends at once, unless a fault ends it first. */
#define MERGE_LIMIT (5 * VGPU_SECOND)

struct request {
    struct vgpu_managed_port *port; /* null while the thread is idle */
    enum vgpu_managed_task task;
    size_t count; /* zero only asks whether the port can run it again */
    int64_t start_by, end_by;
};

struct vgpu_managed_thread {
    pthread_mutex_t lock;
    pthread_cond_t asked, answered;
    struct request request;
    bool has_succeeded;
};

static struct vgpu_kernel_control *control_of(const struct vgpu_managed_port *port,
                                              enum vgpu_managed_task task)
{
    return task == VGPU_TASK_MERGE    ? &port->pages->merge.control
           : task == VGPU_TASK_DIGEST ? &port->pages->digests.control
                                      : NULL;
}

static void pause_since(int64_t began)
{
    if (vgpu_now() - began < SPIN)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = PAUSE}, NULL);
}

static bool has_recovered(const struct request *request)
{
    CUstream last = request->port->last_streams[request->task];
    if (last)
        return vgpu_driver.cuStreamQuery(last) == CUDA_SUCCESS;
    for (size_t i = 0; i < VGPU_OWN_STREAM_COUNT; i++) {
        if (vgpu_driver.cuStreamQuery(request->port->streams.all[i]) == CUDA_SUCCESS)
            return true;
    }
    return false;
}

static CUresult enqueue(const struct request *request, CUstream stream)
{
    struct vgpu_managed_pages *pages = request->port->pages;
    struct vgpu_kernel_control *control = control_of(request->port, request->task);
    if (request->task != VGPU_TASK_COPY)
        return vgpu_driver.cuLaunchKernel(request->port->kernels[request->task],
                                          (unsigned)request->count, 1, 1, VGPU_MANAGED_THREADS, 1,
                                          1, 0, stream, (void *[]){&control}, NULL);
    for (size_t i = 0, offset = 0; i < request->count; offset += pages->pieces[i++].size)
        VGPU_CUDA_TRY(vgpu_driver.cuMemcpyDtoHAsync(pages->view + offset, pages->pieces[i].base,
                                                    pages->pieces[i].size, stream));
    return CUDA_SUCCESS;
}

static bool run(const struct request *request)
{
    struct vgpu_managed_port *port = request->port;
    const struct vgpu_kernel_control *control = control_of(port, request->task);
    port->last_streams[request->task] = NULL;
    if (vgpu_own_streams_choose(&port->streams, request->start_by) != CUDA_SUCCESS)
        return false;
    CUstream stream = port->last_streams[request->task] = port->streams.all[port->streams.latest];
    if (enqueue(request, stream) != CUDA_SUCCESS)
        return false;
    CUresult state;
    for (int64_t began = vgpu_now();
         (state = vgpu_driver.cuStreamQuery(stream)) == CUDA_ERROR_NOT_READY; pause_since(began)) {
        if (vgpu_now() > (control && !control->state ? request->start_by : request->end_by))
            break;
    }
    return state == CUDA_SUCCESS;
}

static void *serve_requests(void *argument)
{
    struct vgpu_managed_thread *thread = argument;
    vgpu_driver.cuThreadExchangeStreamCaptureMode(
        &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    pthread_mutex_lock(&thread->lock);
    for (;;) {
        while (!thread->request.port)
            pthread_cond_wait(&thread->asked, &thread->lock);
        struct request request = thread->request;
        pthread_mutex_unlock(&thread->lock);
        bool has_succeeded = vgpu_driver.cuCtxSetCurrent(request.port->real) == CUDA_SUCCESS &&
                             (request.count ? run(&request) : has_recovered(&request));
        vgpu_driver.cuCtxSetCurrent(NULL);
        pthread_mutex_lock(&thread->lock);
        thread->has_succeeded = has_succeeded;
        thread->request.port = NULL;
        pthread_cond_broadcast(&thread->answered);
    }
    return NULL;
}

struct vgpu_managed_thread *vgpu_managed_thread_create(void)
{
    struct vgpu_managed_thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return NULL;
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->asked, NULL);
    pthread_cond_init(&thread->answered, NULL);
    if (vgpu_thread_start("vgpu-managed", serve_requests, thread) == VGPU_OK)
        return thread;
    free(thread);
    return NULL;
}

/* Loading a kernel may wait for the device, so that is not left to its first launch. */
static CUresult load_kernel(CUmodule module, const char *name, CUfunction *kernel)
{
    VGPU_CUDA_TRY(vgpu_driver.cuModuleGetFunction(kernel, module, name));
    return vgpu_driver.cuFuncLoad(*kernel);
}

CUresult vgpu_managed_port_init(struct vgpu_managed_port *port)
{
    CUmodule module;
    port->patience = VGPU_MANAGED_PATIENCE;
    VGPU_CUDA_TRY(vgpu_driver.cuModuleLoadData(&module, vgpu_managed_ptx));
    VGPU_CUDA_TRY(load_kernel(module, "merge", &port->kernels[VGPU_TASK_MERGE]));
    VGPU_CUDA_TRY(load_kernel(module, "digest", &port->kernels[VGPU_TASK_DIGEST]));
    return vgpu_host_pages_create(sizeof *port->pages, (void **)&port->pages);
}

/* The thread gives up by itself unless it is stuck in the driver, so it has a little longer. One
 * that is still there for an earlier request is not waited for. */
static bool ask(struct vgpu_managed_thread *thread, struct request request)
{
    int64_t end = request.end_by + request.port->patience / 4;
    struct timespec due = {end / VGPU_SECOND, end % VGPU_SECOND};
    pthread_mutex_lock(&thread->lock);
    bool is_idle = !thread->request.port;
    if (is_idle) {
        thread->request = request;
        pthread_cond_signal(&thread->asked);
    }
    while (is_idle && thread->request.port &&
           pthread_cond_clockwait(&thread->answered, &thread->lock, CLOCK_MONOTONIC, &due) == 0) {
    }
    bool has_succeeded = is_idle && !thread->request.port && thread->has_succeeded;
    pthread_mutex_unlock(&thread->lock);
    return has_succeeded;
}

bool vgpu_managed_task_prepare(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                               enum vgpu_managed_task task)
{
    if (port->is_late[task])
        port->is_late[task] =
            !ask(thread, (struct request){port, task, .end_by = vgpu_now() + port->patience});
    return !port->is_late[task];
}

static bool run_or_cancel(struct vgpu_managed_thread *thread, struct request request)
{
    struct vgpu_kernel_control *control = control_of(request.port, request.task);
    if (control) {
        control->state = VGPU_KERNEL_QUEUED;
        control->is_cancelled = false;
    }
    bool is_done = ask(thread, request);
    request.port->is_late[request.task] = !is_done;
    if (control && !is_done)
        control->is_cancelled = true;
    return is_done;
}

/* If all hardware queues are behind each callback, a fixed patience would be spent at every one. */
static bool run_patiently(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                          enum vgpu_managed_task task, size_t count)
{
    int64_t due = vgpu_now() + port->patience;
    bool is_done =
        run_or_cancel(thread, (struct request){port, task, count, due, due + SHORTEST_PATIENCE});
    port->patience = is_done ? VGPU_MIN(port->patience + port->patience / 8, VGPU_MANAGED_PATIENCE)
                             : port->patience / 16 + SHORTEST_PATIENCE;
    return is_done;
}

bool vgpu_managed_copy(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                       size_t count)
{
    return run_patiently(thread, port, VGPU_TASK_COPY, count);
}

bool vgpu_managed_merge(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port)
{
    const struct vgpu_kernel_control *control = &port->pages->merge.control;
    if (run_patiently(thread, port, VGPU_TASK_MERGE, 1))
        return true;
    for (int64_t began = vgpu_now();
         control->state == VGPU_KERNEL_STARTED && vgpu_now() - began < MERGE_LIMIT;)
        pause_since(began);
    return control->state == VGPU_KERNEL_DONE;
}

bool vgpu_managed_digest(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                         size_t count, int64_t patience)
{
    int64_t now = vgpu_now();
    return run_or_cancel(thread, (struct request){port, VGPU_TASK_DIGEST, count,
                                                  now + VGPU_MIN(patience, port->patience),
                                                  now + port->patience + SHORTEST_PATIENCE});
}

void vgpu_managed_thread_await(struct vgpu_managed_thread *thread,
                               const struct vgpu_managed_port *port)
{
    pthread_mutex_lock(&thread->lock);
    while (thread->request.port == port)
        pthread_cond_wait(&thread->answered, &thread->lock);
    pthread_mutex_unlock(&thread->lock);
}
