#include "host/worker/quota/overhead.h"

#include <stdlib.h>

#include "host/worker/core/context.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

enum {
    ALLOWANCE_PER_THREAD = 1 << 10,
    GREEN_BYTES = 4 << 20,
};

/* The limits that are sizes of memory, with the values that NVIDIA's driver starts from. */
static const size_t USUAL_LIMITS[] = {
    [CU_LIMIT_STACK_SIZE] = 1 << 10,
    [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
    [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
};

struct vgpu_overhead {
    struct vgpu_charge *charge;
    uint64_t threads, own_bytes; /* zero in a green context */
    size_t stack_bytes;          /* the most that a launch has needed for a thread */
};

struct vgpu_overhead *vgpu_overhead_create(void)
{
    return calloc(1, sizeof(struct vgpu_overhead));
}

void vgpu_overhead_destroy(struct vgpu_session *session, struct vgpu_overhead *overhead)
{
    if (overhead)
        vgpu_charge_drop(session, overhead->charge);
    free(overhead);
}

/* How many threads can be resident at once. Each has a stack. */
static uint64_t count_threads(CUdevice device)
{
    int processors = 0, each = 0;
    vgpu_driver.cuDeviceGetAttribute(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
    vgpu_driver.cuDeviceGetAttribute(&each, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
                                     device);
    return (uint64_t)processors * (uint64_t)each;
}

static uint64_t cost_of(CUlimit limit, size_t value, uint64_t threads)
{
    return vgpu_bytes_product(value, limit == CU_LIMIT_STACK_SIZE ? threads : 1);
}

/* With the limits of `current`, or else the usual ones. */
static uint64_t estimate(uint64_t threads, const struct vgpu_context *current)
{
    uint64_t bytes = threads * ALLOWANCE_PER_THREAD;
    for (CUlimit limit = 0; limit < VGPU_COUNT(USUAL_LIMITS); limit++) {
        size_t value = USUAL_LIMITS[limit];
        if (current)
            vgpu_driver.cuCtxGetLimit(&value, limit);
        if (current && limit == CU_LIMIT_STACK_SIZE && value < current->overhead->stack_bytes)
            value = current->overhead->stack_bytes;
        bytes = vgpu_bytes_sum(bytes, cost_of(limit, value, threads));
    }
    return bytes;
}

CUresult vgpu_overhead_open(struct vgpu_job *job, CUdevice device, bool is_green,
                            struct vgpu_charge **out)
{
    uint64_t bytes = GREEN_BYTES;
    if (!is_green)
        bytes = vgpu_bytes_sum(estimate(count_threads(device), NULL),
                               job->session->ledger->library_bytes);
    return vgpu_charge_open(job, device, bytes, out);
}

static uint64_t total_of(const struct vgpu_session *session, const struct vgpu_context *context)
{
    return vgpu_bytes_sum(context->overhead->own_bytes, session->ledger->library_bytes);
}

void vgpu_overhead_attach(struct vgpu_job *job, uint64_t id, struct vgpu_charge *charge)
{
    struct vgpu_context *context = vgpu_context_find(job, id);
    if (!charge || !context || context->overhead->charge) {
        vgpu_charge_drop(job->session, charge);
        return;
    }
    context->overhead->charge = charge;
    if (vgpu_objects_home(&job->session->objects, id) != id)
        return;
    context->overhead->threads = count_threads(context->device);
    context->overhead->own_bytes = estimate(context->overhead->threads, NULL);
    vgpu_overhead_measure(job, id);
}

/* Null if it has no stacks of its own. It binds that context. */
static struct vgpu_context *enter_home(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_context *context;
    id = vgpu_objects_home(&job->session->objects, id);
    if (vgpu_context_enter(job, id, &context) != CUDA_SUCCESS || !context->overhead->own_bytes)
        return NULL;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return context;
}

/* False if the charge would have to grow by more than `prepaid`, and past the quota. */
static bool recharge(struct vgpu_session *session, struct vgpu_context *context, uint64_t prepaid)
{
    uint64_t own = estimate(context->overhead->threads, context);
    uint64_t total = vgpu_bytes_sum(own, session->ledger->library_bytes);
    if (!vgpu_charge_try(session, context->overhead->charge, total - VGPU_MIN(total, prepaid)))
        return false;
    context->overhead->own_bytes = own;
    vgpu_charge_set(session, context->overhead->charge, total);
    return true;
}

void vgpu_overhead_measure(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_context *context = enter_home(job, id);
    if (context)
        recharge(job->session, context, 0);
}

CUresult vgpu_overhead_expect_stack(struct vgpu_job *job, uint64_t id, size_t bytes)
{
    if (bytes <= USUAL_LIMITS[CU_LIMIT_STACK_SIZE])
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    for (unsigned tries = 0; result == CUDA_SUCCESS;) {
        struct vgpu_context *context = enter_home(job, id);
        size_t now = 0;
        if (!context || bytes <= context->overhead->stack_bytes ||
            (vgpu_driver.cuCtxGetLimit(&now, CU_LIMIT_STACK_SIZE) == CUDA_SUCCESS && bytes <= now))
            break;
        size_t before = context->overhead->stack_bytes;
        context->overhead->stack_bytes = bytes;
        if (recharge(job->session, context, 0))
            break;
        context->overhead->stack_bytes = before;
        result =
            vgpu_quota_make_room(job, context->device, bytes * context->overhead->threads, &tries);
    }
    vgpu_context_restore(job);
    return result;
}

CUresult vgpu_serve_cuCtxSetLimit(struct vgpu_job *job, CUlimit limit, size_t value)
{
    struct vgpu_charge *growth = NULL;
    CUdevice device;
    size_t old;
    if ((unsigned)limit < VGPU_COUNT(USUAL_LIMITS) &&
        vgpu_context_device(job, job->context, &device) == CUDA_SUCCESS &&
        vgpu_driver.cuCtxGetLimit(&old, limit) == CUDA_SUCCESS && value > old)
        VGPU_CUDA_TRY(vgpu_charge_open(
            job, device, cost_of(limit, value - old, count_threads(device)), &growth));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuCtxSetLimit(limit, value));
    struct vgpu_context *context = enter_home(job, job->context);
    if (context && result == CUDA_SUCCESS && limit == CU_LIMIT_STACK_SIZE)
        context->overhead->stack_bytes = 0;
    if (context)
        recharge(job->session, context, growth ? growth->bytes : 0);
    vgpu_charge_drop(job->session, growth);
    return result;
}

void vgpu_overhead_remove_library(struct vgpu_session *session, uint64_t bytes)
{
    session->ledger->library_bytes -= bytes;
    struct vgpu_context *context;
    LIST_FOREACH (context, &session->contexts.active, link) {
        if (context->overhead->own_bytes)
            vgpu_charge_set(session, context->overhead->charge, total_of(session, context));
    }
}

CUresult vgpu_overhead_add_library(struct vgpu_job *job, uint64_t bytes)
{
    struct vgpu_session *session = job->session;
    for (unsigned tries = 0;;) {
        session->ledger->library_bytes += bytes;
        struct vgpu_context *context;
        LIST_FOREACH (context, &session->contexts.active, link) {
            if (context->overhead->own_bytes &&
                !vgpu_charge_try(session, context->overhead->charge, total_of(session, context)))
                break;
        }
        if (!context)
            return CUDA_SUCCESS;
        vgpu_overhead_remove_library(session, bytes);
        VGPU_CUDA_TRY(vgpu_quota_make_room(job, context->device, bytes, &tries));
    }
}
