#include "host/worker/multihost/transfer_slot.h"

#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/multihost/transfer_engine.h"
#include "host/worker/quota/quota.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    GATE_OPEN = VGPU_PIECE_MAX + 1,
};

void vgpu_transfer_slot_admit(struct vgpu_transfer_slot *slot, uint64_t count)
{
    if (!slot->endpoint.is_ended)
        slot->pages->gate = (uint32_t)VGPU_MIN(count, VGPU_PIECE_MAX);
}

void vgpu_transfer_slot_end(struct vgpu_session *session, struct vgpu_transfer_slot *slot,
                            CUresult outcome)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    if (!endpoint->plan.ticket || endpoint->is_ended)
        return;
    struct vgpu_failure failure = {outcome, "copy or wait between hosts", endpoint->lane,
                                   .context = endpoint->waiter};
    if (endpoint->waiter)
        vgpu_session_defer_error(session, failure);
    endpoint->is_ended = true;
    endpoint->outcome = outcome;
    if (slot->pages)
        slot->pages->gate = GATE_OPEN;
    vgpu_transfer_engine_wake(session->engine);
}

/* Null, and not locked, if there is none. */
static struct vgpu_transfer_engine *lock_engine(const struct vgpu_session *session)
{
    struct vgpu_transfer_engine *engine = session->engine;
    if (engine)
        pthread_mutex_lock(&engine->lock);
    return engine;
}

static void unlock_engine(struct vgpu_transfer_engine *engine)
{
    if (engine)
        pthread_mutex_unlock(&engine->lock);
}

static size_t size_of_pages(const struct vgpu_transfer_slot *slot)
{
    return vgpu_bytes_sum(slot->capacity, sizeof *slot->pages);
}

void vgpu_transfer_slots_end_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_transfer_engine *engine = lock_engine(session);
    for (size_t i = 0; engine && i < VGPU_TRANSFER_SLOT_MAX; i++) {
        struct vgpu_transfer_slot *slot = &engine->slots[i];
        /* A sink whose gate is as high as it needs has only its last copies to finish. */
        bool has_all = slot->endpoint.is_sink && slot->endpoint.chunking.size &&
                       slot->endpoint.moved == slot->endpoint.chunking.size;
        if (slot->context == context && !has_all)
            vgpu_transfer_slot_end(session, slot, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    }
    unlock_engine(engine);
}

void vgpu_transfer_slots_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_transfer_engine *engine = lock_engine(session);
    for (size_t i = 0; engine && i < VGPU_TRANSFER_SLOT_MAX; i++) {
        struct vgpu_transfer_slot *slot = &engine->slots[i];
        if (slot->context != context)
            continue;
        vgpu_host_pages_destroy(slot->pages, size_of_pages(slot));
        vgpu_charge_drop(session, slot->charge);
        struct vgpu_transfer_endpoint endpoint = slot->endpoint;
        endpoint.mark_count = endpoint.passed = 0;
        endpoint.is_ended = endpoint.plan.ticket;
        *slot = (struct vgpu_transfer_slot){
            .endpoint = endpoint, .credit = slot->credit, .far_end = slot->far_end};
        vgpu_transfer_engine_wake(engine);
    }
    unlock_engine(engine);
}

static CUresult make_room(struct vgpu_transfer_slot *made)
{
    VGPU_CUDA_TRY(vgpu_host_pages_create(size_of_pages(made), (void **)&made->pages));
    return vgpu_driver.cuStreamCreate(&made->stream, CU_STREAM_NON_BLOCKING);
}

/* Memory in a context that may be on its way out can't be freed, and so stays paid for. */
static void refund(struct vgpu_job *job, const struct vgpu_transfer_slot *gone)
{
    struct vgpu_context *context;

    if (gone->pages && vgpu_context_enter(job, gone->context, &context) == CUDA_SUCCESS) {
        if (gone->stream)
            vgpu_driver.cuStreamDestroy(gone->stream);
        if (VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(gone->pages)) != CUDA_SUCCESS)
            return;
    } else if (gone->pages && vgpu_context_find(job, gone->context)) {
        return;
    }
    vgpu_host_pages_destroy(gone->pages, size_of_pages(gone));
    vgpu_charge_drop(job->session, gone->charge);
}

static CUresult allocate_slot(struct vgpu_job *job, struct vgpu_transfer_slot *made)
{
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, size_of_pages(made), &made->charge));
    VGPU_CUDA_TRY(vgpu_context_enter(job, made->context, &context));
    VGPU_CUDA_TRY(VGPU_AWAY(job, make_room(made)));
    return vgpu_context_enter(job, made->context, &context);
}

CUresult vgpu_serve_vgpuTransferSlotOpen(struct vgpu_job *job, unsigned int number, size_t capacity)
{
    VGPU_CUDA_TRY(vgpu_transfer_engine_start(job->session));
    if (number >= VGPU_TRANSFER_SLOT_MAX || capacity > INT64_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_transfer_engine *engine = lock_engine(job->session);
    struct vgpu_transfer_slot *slot = &engine->slots[number], old = *slot;
    bool is_free = !old.endpoint.plan.ticket && !old.is_opening;
    if (is_free)
        *slot = (struct vgpu_transfer_slot){.is_opening = true};
    unlock_engine(engine);
    if (!is_free)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_transfer_slot made = {.context = capacity ? vgpu_job_home(job) : 0,
                                      .capacity = capacity};
    refund(job, &old);
    CUresult result = capacity ? allocate_slot(job, &made) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        refund(job, &made);
    lock_engine(job->session);
    *slot = result == CUDA_SUCCESS ? made : (struct vgpu_transfer_slot){0};
    unlock_engine(engine);
    return result;
}

static CUresult copy_piece(const struct vgpu_transfer_slot *slot, unsigned index, CUstream stream)
{
    const struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    const vgpuTransfer *plan = &endpoint->plan;
    uint64_t offset = index * endpoint->chunking.piece;
    size_t size = VGPU_MIN(endpoint->chunking.piece, endpoint->chunking.size - offset);
    unsigned char *buffer = vgpu_transfer_slot_bytes(slot, offset);
    if (plan->height == 1)
        return endpoint->is_sink
                   ? vgpu_driver.cuMemcpyHtoDAsync(plan->address + offset, buffer, size, stream)
                   : vgpu_driver.cuMemcpyDtoHAsync(buffer, plan->address + offset, size, stream);
    CUdeviceptr rows = plan->address + offset / plan->width * plan->pitch;
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .srcDevice = endpoint->is_sink ? (uintptr_t)buffer : rows,
                          .srcPitch = endpoint->is_sink ? plan->width : plan->pitch,
                          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                          .dstDevice = endpoint->is_sink ? rows : (uintptr_t)buffer,
                          .dstPitch = endpoint->is_sink ? plan->pitch : plan->width,
                          .WidthInBytes = plan->width,
                          .Height = size / plan->width};
    return vgpu_driver.cuMemcpy2DAsync(&copy, stream);
}

static CUresult await_gate(const struct vgpu_transfer_slot *slot, unsigned value, CUstream stream)
{
    return vgpu_driver.cuStreamWaitValue32(stream, (uintptr_t)&slot->pages->gate, value,
                                           CU_STREAM_WAIT_VALUE_GEQ);
}

static CUresult mark(const struct vgpu_transfer_slot *slot, unsigned count, CUstream stream)
{
    return vgpu_word_record(&slot->pages->progress, count, stream);
}

/* On a copy of the slot, since it runs without the locks. A source's last wait is for word that
 * the sink has it all, and a sink with no bytes has only that one. */
static CUresult queue_work(const struct vgpu_transfer_slot *slot, CUevent after, CUstream stream)
{
    const struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    unsigned marks = 0;
    if (after)
        VGPU_CUDA_TRY(vgpu_driver.cuStreamWaitEvent(stream, after, 0));
    if (endpoint->is_sink && endpoint->chunking.count)
        VGPU_CUDA_TRY(mark(slot, ++marks, stream));
    for (unsigned i = 0; i < endpoint->chunking.count; i++) {
        VGPU_CUDA_TRY(await_gate(slot, i + 1, stream));
        VGPU_CUDA_TRY(copy_piece(slot, i, stream));
        VGPU_CUDA_TRY(mark(slot, ++marks, stream));
    }
    if (endpoint->is_sink == !endpoint->chunking.count)
        VGPU_CUDA_TRY(await_gate(slot, GATE_OPEN, stream));
    return marks == endpoint->mark_count ? CUDA_SUCCESS : mark(slot, endpoint->mark_count, stream);
}

static bool is_valid(struct vgpu_job *job, const vgpuTransfer *plan, struct vgpu_chunking *chunking)
{
    struct vgpu_context *context;
    return vgpu_chunking_init(chunking, plan->width, plan->height) &&
           plan->farHost < VGPU_HOST_MAX && (plan->height <= 1 || plan->pitch >= plan->width) &&
           vgpu_context_enter(job, job->context, &context) == CUDA_SUCCESS &&
           vgpu_owns_rows(job, plan->address, plan->pitch, 1, plan->width, plan->height);
}

/* From now on the transfer engine reports the endpoint's fate, and the client must wait for that
 * before it uses the slot again. Null for a slot that is busy, or a ticket that is not new. */
static struct vgpu_transfer_slot *claim(struct vgpu_job *job, struct vgpu_transfer_engine *engine,
                                        const vgpuTransfer *plan)
{
    struct vgpu_transfer_slot *slot =
        engine && plan->slot < VGPU_TRANSFER_SLOT_MAX ? &engine->slots[plan->slot] : NULL;
    if (!slot || slot->endpoint.plan.ticket || slot->is_opening ||
        plan->ticket <= engine->last_ticket)
        return NULL;
    engine->last_ticket = plan->ticket;
    vgpu_transfer_engine_count_endpoint(engine, 1);
    slot->endpoint = (struct vgpu_transfer_endpoint){.plan = *plan, .lane = job->lane->number};
    return slot;
}

/* Null unless the method starts an endpoint in or after one of the program's streams. */
static const Vgpu__Cuda__VgpuTransfer *plan_of(uint16_t method, const ProtobufCMessage *request)
{
    if (method == VGPU__CUDA__METHOD__METHOD_vgpuTransferInStream)
        return ((const Vgpu__Cuda__VgpuTransferInStreamRequest *)request)->plan;
    if (method == VGPU__CUDA__METHOD__METHOD_vgpuTransferAfter)
        return ((const Vgpu__Cuda__VgpuTransferAfterRequest *)request)->plan;
    return NULL;
}

void vgpu_transfer_slots_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request,
                                      CUresult why)
{
    const Vgpu__Cuda__VgpuTransfer *sent = plan_of(job->frame->method, request);
    if (!sent)
        return;
    struct vgpu_transfer_engine *engine = lock_engine(job->session);
    struct vgpu_transfer_slot *slot =
        claim(job, engine, &(vgpuTransfer){.slot = sent->slot, .ticket = sent->ticket});
    if (slot) {
        vgpu_transfer_slot_end(job->session, slot, why);
        slot->endpoint.is_queued = true;
    }
    unlock_engine(engine);
}

/* With the transfer engine's lock, which it releases meanwhile. `stream` is null for the slot's
 * own. */
static CUresult queue_endpoint(struct vgpu_job *job, struct vgpu_transfer_slot *slot, CUevent after,
                               const CUstream *stream)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    endpoint->mark_count = endpoint->chunking.count + 1;
    /* What is queued can't be taken back, so a sink that is ended early spoils its rows. */
    endpoint->waiter = stream ? job->stream_context : endpoint->is_sink ? slot->context : 0;
    /* In the program's stream, a source need not wait to be asked. */
    slot->pages->gate = stream && !endpoint->is_sink ? endpoint->chunking.buffers : 0;
    slot->pages->progress = 0;
    if (slot->far_end.ticket == endpoint->plan.ticket)
        vgpu_transfer_slot_end(job->session, slot, slot->far_end.outcome);
    struct vgpu_transfer_slot copy = *slot;
    CUstream into = stream ? *stream : copy.stream;
    unlock_engine(job->session->engine);
    CUresult result = VGPU_AWAY(job, queue_work(&copy, after, into));
    /* Whatever did get queued must have passed before the gate is used again. */
    bool will_pass = !result || !VGPU_AWAY(job, mark(&copy, copy.endpoint.mark_count, into));
    lock_engine(job->session);
    if (!will_pass)
        endpoint->mark_count = 0;
    return result;
}

static CUresult begin(struct vgpu_job *job, const vgpuTransfer *plan, bool is_sink, CUevent after,
                      const CUstream *stream)
{
    struct vgpu_chunking chunking;
    if (!plan || !is_valid(job, plan, &chunking))
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_transfer_engine *engine = lock_engine(job->session);
    struct vgpu_transfer_slot *slot = claim(job, engine, plan);
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (slot) {
        struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
        endpoint->is_sink = is_sink;
        endpoint->chunking = chunking;
        if (slot->pages && slot->context == vgpu_job_home(job) &&
            chunking.capacity <= slot->capacity)
            result = queue_endpoint(job, slot, after, stream);
        if (result != CUDA_SUCCESS) {
            endpoint->waiter = 0;
            vgpu_transfer_slot_end(job->session, slot, result);
            endpoint->outcome = result;
        }
        endpoint->is_queued = true;
        vgpu_transfer_engine_wake(engine);
    }
    unlock_engine(engine);
    return result;
}

CUresult vgpu_serve_vgpuTransferInStream(struct vgpu_job *job, const vgpuTransfer *plan, int isSink,
                                         CUstream stream)
{
    return begin(job, plan, isSink, NULL, &stream);
}

CUresult vgpu_serve_vgpuTransferAside(struct vgpu_job *job, const vgpuTransfer *plan, int isSink)
{
    return begin(job, plan, isSink, NULL, NULL);
}

CUresult vgpu_serve_vgpuTransferAfter(struct vgpu_job *job, const vgpuTransfer *plan, CUevent event)
{
    return begin(job, plan, false, event, NULL);
}

CUresult vgpu_serve_vgpuTransferEnd(struct vgpu_job *job, unsigned int number, uint64_t ticket,
                                    CUresult outcome)
{
    struct vgpu_transfer_engine *engine =
        number < VGPU_TRANSFER_SLOT_MAX ? lock_engine(job->session) : NULL;
    if (!engine)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_transfer_slot *slot = &engine->slots[number];
    slot->far_end = (struct vgpu_far_end){ticket, outcome};
    if (slot->endpoint.plan.ticket == ticket)
        vgpu_transfer_slot_end(job->session, slot, outcome);
    unlock_engine(engine);
    return CUDA_SUCCESS;
}
