#include "host/worker/multihost/berth.h"

#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/memory.h"
#include "host/worker/multihost/ferry.h"
#include "host/worker/process/driver.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    GATE_OPEN = VGPU_PIECE_MAX + 1,
};

void vgpu_berth_admit(struct vgpu_berth *berth, uint64_t count)
{
    if (!berth->half.is_ended)
        berth->pages->gate = (uint32_t)VGPU_MIN(count, VGPU_PIECE_MAX);
}

void vgpu_berth_end(struct vgpu_session *session, struct vgpu_berth *berth, CUresult outcome)
{
    struct vgpu_half *half = &berth->half;
    if (!half->plan.ticket || half->is_ended)
        return;
    struct vgpu_failure failure = {outcome, "copy or wait between hosts", half->lane,
                                   .context = half->waiter};
    if (outcome != CUDA_SUCCESS && half->waiter && !vgpu_failures_add(&session->failures, failure))
        vgpu_session_end(VGPU_NO_MEMORY);
    half->is_ended = true;
    half->outcome = outcome;
    if (berth->pages)
        berth->pages->gate = GATE_OPEN;
    vgpu_ferry_wake(session->ferry);
}

/* Null, and not locked, if there is none. */
static struct vgpu_ferry *lock_ferry(const struct vgpu_session *session)
{
    struct vgpu_ferry *ferry = session->ferry;
    if (ferry)
        pthread_mutex_lock(&ferry->lock);
    return ferry;
}

static void unlock_ferry(struct vgpu_ferry *ferry)
{
    if (ferry)
        pthread_mutex_unlock(&ferry->lock);
}

static size_t size_of_pages(const struct vgpu_berth *berth)
{
    return vgpu_bytes_sum(berth->capacity, sizeof *berth->pages);
}

bool vgpu_berths_own(const struct vgpu_session *session, CUdeviceptr address)
{
    bool owns = false;
    struct vgpu_ferry *ferry = lock_ferry(session);
    for (size_t i = 0; ferry && address && i < VGPU_BERTH_MAX; i++)
        owns |= (uintptr_t)ferry->berths[i].pages == address;
    unlock_ferry(ferry);
    return owns;
}

void vgpu_berths_end_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_ferry *ferry = lock_ferry(session);
    for (size_t i = 0; ferry && i < VGPU_BERTH_MAX; i++) {
        struct vgpu_berth *berth = &ferry->berths[i];
        /* A sink whose gate is as high as it needs has only its last copies to finish. */
        bool has_all = berth->half.is_sink && berth->half.cut.size &&
                       berth->half.moved == berth->half.cut.size;
        if (berth->context == context && !has_all)
            vgpu_berth_end(session, berth, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    unlock_ferry(ferry);
}

void vgpu_berths_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_ferry *ferry = lock_ferry(session);
    for (size_t i = 0; ferry && i < VGPU_BERTH_MAX; i++) {
        struct vgpu_berth *berth = &ferry->berths[i];
        if (berth->context != context)
            continue;
        vgpu_host_pages_destroy(berth->pages, size_of_pages(berth));
        vgpu_charge_drop(session, berth->charge);
        struct vgpu_half half = berth->half;
        half.mark_count = half.passed = 0;
        half.is_ended = half.plan.ticket;
        *berth = (struct vgpu_berth){.half = half, .want = berth->want, .far_end = berth->far_end};
        vgpu_ferry_wake(ferry);
    }
    unlock_ferry(ferry);
}

static CUresult make_room(struct vgpu_berth *made)
{
    VGPU_CUDA_TRY(vgpu_host_pages_create(size_of_pages(made), (void **)&made->pages));
    return vgpu_driver.cuStreamCreate(&made->stream, CU_STREAM_NON_BLOCKING);
}

/* Memory in a context that may be on its way out can't be freed, and so stays paid for. */
static void refund(struct vgpu_job *job, const struct vgpu_berth *gone)
{
    struct vgpu_context *context;
    const struct vgpu_handle *handle = vgpu_handle_find(job, gone->context);
    if (gone->pages && vgpu_context_enter(job, gone->context, &context) == CUDA_SUCCESS) {
        if (gone->stream)
            vgpu_driver.cuStreamDestroy(gone->stream);
        if (VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(gone->pages)) != CUDA_SUCCESS)
            return;
    } else if (gone->pages && handle && handle->context) {
        return;
    }
    vgpu_host_pages_destroy(gone->pages, size_of_pages(gone));
    vgpu_charge_drop(job->session, gone->charge);
}

static CUresult furnish(struct vgpu_job *job, struct vgpu_berth *made)
{
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, size_of_pages(made), &made->charge));
    VGPU_CUDA_TRY(vgpu_context_enter(job, made->context, &context));
    VGPU_CUDA_TRY(VGPU_AWAY(job, make_room(made)));
    return vgpu_context_enter(job, made->context, &context);
}

CUresult vgpu_serve_vgpuBerthOpen(struct vgpu_job *job, unsigned int number, size_t capacity)
{
    VGPU_CUDA_TRY(vgpu_ferry_start(job->session));
    if (number >= VGPU_BERTH_MAX || capacity > INT64_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_ferry *ferry = lock_ferry(job->session);
    struct vgpu_berth *berth = &ferry->berths[number], old = *berth;
    bool is_free = !old.half.plan.ticket && !old.is_opening;
    if (is_free)
        *berth = (struct vgpu_berth){.is_opening = true};
    unlock_ferry(ferry);
    if (!is_free)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_berth made = {.context = capacity ? vgpu_job_home(job) : 0, .capacity = capacity};
    refund(job, &old);
    CUresult result = capacity ? furnish(job, &made) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        refund(job, &made);
    lock_ferry(job->session);
    *berth = result == CUDA_SUCCESS ? made : (struct vgpu_berth){0};
    unlock_ferry(ferry);
    return result;
}

static CUresult copy_piece(const struct vgpu_berth *berth, unsigned index, CUstream stream)
{
    const struct vgpu_half *half = &berth->half;
    const vgpuCrossing *plan = &half->plan;
    uint64_t offset = index * half->cut.piece;
    size_t size = VGPU_MIN(half->cut.piece, half->cut.size - offset);
    unsigned char *slot = vgpu_berth_bytes(berth, offset);
    if (plan->height == 1)
        return half->is_sink
                   ? vgpu_driver.cuMemcpyHtoDAsync(plan->address + offset, slot, size, stream)
                   : vgpu_driver.cuMemcpyDtoHAsync(slot, plan->address + offset, size, stream);
    CUdeviceptr rows = plan->address + offset / plan->width * plan->pitch;
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = half->is_sink ? (uintptr_t)slot : rows,
                          .srcPitch = half->is_sink ? plan->width : plan->pitch,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = half->is_sink ? rows : (uintptr_t)slot,
                          .dstPitch = half->is_sink ? plan->pitch : plan->width,
                          .WidthInBytes = plan->width,
                          .Height = size / plan->width};
    return vgpu_driver.cuMemcpy2DAsync(&copy, stream);
}

static CUresult await_gate(const struct vgpu_berth *berth, unsigned value, CUstream stream)
{
    return vgpu_driver.cuStreamWaitValue32(stream, (uintptr_t)&berth->pages->gate, value,
                                           CU_STREAM_WAIT_VALUE_GEQ);
}

static CUresult mark(const struct vgpu_berth *berth, unsigned count, CUstream stream)
{
    return vgpu_driver.cuStreamWriteValue32(stream, (uintptr_t)&berth->pages->progress, count, 0);
}

/* On a copy of the berth, since it runs away from the locks. A source's last wait is for word that
 * the sink has it all, and a sink with no bytes has only that one. */
static CUresult queue_work(const struct vgpu_berth *berth, CUevent after, CUstream stream)
{
    const struct vgpu_half *half = &berth->half;
    unsigned marks = 0;
    if (after)
        VGPU_CUDA_TRY(vgpu_driver.cuStreamWaitEvent(stream, after, 0));
    if (half->is_sink && half->cut.count)
        VGPU_CUDA_TRY(mark(berth, ++marks, stream));
    for (unsigned i = 0; i < half->cut.count; i++) {
        VGPU_CUDA_TRY(await_gate(berth, i + 1, stream));
        VGPU_CUDA_TRY(copy_piece(berth, i, stream));
        VGPU_CUDA_TRY(mark(berth, ++marks, stream));
    }
    if (half->is_sink == !half->cut.count)
        VGPU_CUDA_TRY(await_gate(berth, GATE_OPEN, stream));
    return marks == half->mark_count ? CUDA_SUCCESS : mark(berth, half->mark_count, stream);
}

static bool is_valid(struct vgpu_job *job, const vgpuCrossing *plan, struct vgpu_cut *cut)
{
    struct vgpu_context *context;
    return vgpu_cut_init(cut, plan->width, plan->height) && plan->farHost < VGPU_HOST_MAX &&
           (plan->height <= 1 || plan->pitch >= plan->width) &&
           vgpu_context_enter(job, job->context, &context) == CUDA_SUCCESS &&
           vgpu_owns_rows(job, plan->address, plan->pitch, 1, plan->width, plan->height);
}

/* From now on the ferry reports the half's fate, and the client must wait for that before it uses
 * the berth again. Null for a berth that is busy, or a ticket that is not new. */
static struct vgpu_berth *claim(struct vgpu_job *job, struct vgpu_ferry *ferry,
                                const vgpuCrossing *plan)
{
    struct vgpu_berth *berth =
        ferry && plan->berth < VGPU_BERTH_MAX ? &ferry->berths[plan->berth] : NULL;
    if (!berth || berth->half.plan.ticket || berth->is_opening ||
        plan->ticket <= ferry->last_ticket)
        return NULL;
    ferry->last_ticket = plan->ticket;
    vgpu_ferry_count_half(ferry, 1);
    berth->half = (struct vgpu_half){.plan = *plan, .lane = job->lane->number};
    return berth;
}

void vgpu_berths_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request, CUresult why)
{
    const Vgpu__Cuda__VgpuCrossing *sent = NULL;
    if (job->frame->method == VGPU__CUDA__METHOD__METHOD_vgpuCrossInStream)
        sent = ((const Vgpu__Cuda__VgpuCrossInStreamRequest *)request)->plan;
    if (job->frame->method == VGPU__CUDA__METHOD__METHOD_vgpuCrossAfter)
        sent = ((const Vgpu__Cuda__VgpuCrossAfterRequest *)request)->plan;
    if (!sent)
        return;
    struct vgpu_ferry *ferry = lock_ferry(job->session);
    struct vgpu_berth *berth =
        claim(job, ferry, &(vgpuCrossing){.berth = sent->berth, .ticket = sent->ticket});
    if (berth) {
        vgpu_berth_end(job->session, berth, why);
        berth->half.is_queued = true;
    }
    unlock_ferry(ferry);
}

/* With the ferry's lock, which it lets go of. `stream` is null for the berth's own. */
static CUresult queue_half(struct vgpu_job *job, struct vgpu_berth *berth, CUevent after,
                           const CUstream *stream)
{
    struct vgpu_half *half = &berth->half;
    half->mark_count = half->cut.count + 1;
    /* What is queued can't be taken back, so a sink that is ended early spoils its rows. */
    half->waiter = stream ? job->stream_context : half->is_sink ? berth->context : 0;
    /* In the program's stream, a source need not wait to be asked. */
    berth->pages->gate = stream && !half->is_sink ? half->cut.slots : 0;
    berth->pages->progress = 0;
    if (berth->far_end.ticket == half->plan.ticket)
        vgpu_berth_end(job->session, berth, berth->far_end.outcome);
    struct vgpu_berth copy = *berth;
    CUstream into = stream ? *stream : copy.stream;
    unlock_ferry(job->session->ferry);
    CUresult result = VGPU_AWAY(job, queue_work(&copy, after, into));
    /* Whatever did get queued must have passed before the gate is used again. */
    bool will_pass = !result || !VGPU_AWAY(job, mark(&copy, copy.half.mark_count, into));
    lock_ferry(job->session);
    if (!will_pass)
        half->mark_count = 0;
    return result;
}

static CUresult begin(struct vgpu_job *job, const vgpuCrossing *plan, bool is_sink, CUevent after,
                      const CUstream *stream)
{
    struct vgpu_cut cut;
    if (!plan || !is_valid(job, plan, &cut))
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_ferry *ferry = lock_ferry(job->session);
    struct vgpu_berth *berth = claim(job, ferry, plan);
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (berth) {
        struct vgpu_half *half = &berth->half;
        half->is_sink = is_sink;
        half->cut = cut;
        if (berth->pages && berth->context == vgpu_job_home(job) && cut.capacity <= berth->capacity)
            result = queue_half(job, berth, after, stream);
        if (result != CUDA_SUCCESS) {
            half->waiter = 0;
            vgpu_berth_end(job->session, berth, result);
            half->outcome = result;
        }
        half->is_queued = true;
        vgpu_ferry_wake(ferry);
    }
    unlock_ferry(ferry);
    return result;
}

CUresult vgpu_serve_vgpuCrossInStream(struct vgpu_job *job, const vgpuCrossing *plan, int isSink,
                                      CUstream stream)
{
    return begin(job, plan, isSink, NULL, &stream);
}

CUresult vgpu_serve_vgpuCrossAside(struct vgpu_job *job, const vgpuCrossing *plan, int isSink)
{
    return begin(job, plan, isSink, NULL, NULL);
}

CUresult vgpu_serve_vgpuCrossAfter(struct vgpu_job *job, const vgpuCrossing *plan, CUevent event)
{
    return begin(job, plan, false, event, NULL);
}

CUresult vgpu_serve_vgpuCrossEnd(struct vgpu_job *job, unsigned int number, uint64_t ticket,
                                 CUresult outcome)
{
    struct vgpu_ferry *ferry = number < VGPU_BERTH_MAX ? lock_ferry(job->session) : NULL;
    if (!ferry)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_berth *berth = &ferry->berths[number];
    berth->far_end = (struct vgpu_far_end){ticket, outcome};
    if (berth->half.plan.ticket == ticket)
        vgpu_berth_end(job->session, berth, outcome);
    unlock_ferry(ferry);
    return CUDA_SUCCESS;
}
