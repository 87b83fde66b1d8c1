#include "host/softgpu/driver/memop.h"

#include <sched.h>
#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/graph/capture.h"

enum {
    BATCH_MAX = 255,
    YIELDING_TURNS = 64,
    LONG_WAIT_TURNS = 1024,
};

struct step {
    struct soft_region *region; /* null for a barrier */
    uint64_t address, value;
    unsigned flags;
    bool waits, wide;
};

struct batch {
    unsigned count;
    struct step steps[];
};

void soft_poll_pause(unsigned *turns)
{
    /* What it waits for may be queued where nothing has asked. */
    if (soft_settings.mode == SOFT_LAZY) {
        soft_lock();
        soft_ask_for_everything();
        soft_unlock();
    }
    *turns += *turns < LONG_WAIT_TURNS;
    int64_t time = *turns < LONG_WAIT_TURNS ? 50 * VGPU_MICROSECOND : VGPU_MILLISECOND;
    if (*turns < YIELDING_TURNS)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = time}, NULL);
}

static bool is_met(const struct step *step)
{
    void *word = soft_pointer(step->address);
    uint64_t mask = step->wide ? UINT64_MAX : UINT32_MAX;
    uint64_t seen = step->wide ? __atomic_load_n((uint64_t *)word, __ATOMIC_ACQUIRE)
                               : __atomic_load_n((uint32_t *)word, __ATOMIC_ACQUIRE);
    switch (step->flags) {
    case CU_STREAM_WAIT_VALUE_GEQ: /* cyclic: the difference is not negative */
        return ((seen - step->value) & mask) <= mask / 2;
    case CU_STREAM_WAIT_VALUE_EQ:
        return seen == step->value;
    case CU_STREAM_WAIT_VALUE_AND:
        return seen & step->value;
    default:
        return ~(seen | step->value) & mask;
    }
}

static void run_batch(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes;
    const struct batch *batch = *(struct batch *const *)data;
    for (unsigned i = 0; i < batch->count && !runner->cancelled; i++) {
        const struct step *step = &batch->steps[i];
        void *word = soft_pointer(step->address);
        if (!step->region) /* the loads and stores here order everything already */
            continue;
        if (step->waits)
            for (unsigned turns = 0; !is_met(step) && !runner->cancelled;)
                soft_poll_pause(&turns);
        else if (step->wide)
            __atomic_store_n((uint64_t *)word, step->value, __ATOMIC_SEQ_CST);
        else
            __atomic_store_n((uint32_t *)word, (uint32_t)step->value, __ATOMIC_SEQ_CST);
    }
}

static void finish_batch(const void *data)
{
    struct batch *batch = *(struct batch *const *)data;
    for (unsigned i = 0; i < batch->count; i++)
        soft_region_drop(batch->steps[i].region);
    free(batch);
}

/* The caller drops the step's region in any case. A wait and a write have the same layout. */
static CUresult decode(const CUstreamBatchMemOpParams *operation, struct step *step)
{
    CUstreamBatchMemOpType type = operation->operation;
    *step = (struct step){
        .waits = type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64,
        .wide = type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64};
    if (type == CU_STREAM_MEM_OP_BARRIER) {
        SOFT_REQUIRE(operation->memoryBarrier.flags <= CU_STREAM_MEMORY_BARRIER_TYPE_GPU);
        return CUDA_SUCCESS;
    }
    if (type == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES ||
        (step->waits && operation->waitValue.flags & CU_STREAM_WAIT_VALUE_FLUSH))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "flushing remote writes needs a real GPU");
    SOFT_REQUIRE(step->waits || step->wide || type == CU_STREAM_MEM_OP_WRITE_VALUE_32);
    step->address = operation->waitValue.address;
    step->value = step->wide ? operation->waitValue.value64 : operation->waitValue.value;
    step->flags = operation->waitValue.flags;
    SOFT_REQUIRE(step->flags <= (step->waits ? (unsigned)CU_STREAM_WAIT_VALUE_NOR
                                             : (unsigned)CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
    unsigned size = step->wide ? sizeof(uint64_t) : sizeof(uint32_t);
    const struct soft_region *region = step->region = soft_region_find(step->address);
    SOFT_REQUIRE(region && region->kind != SOFT_MANAGED && step->address % size == 0 &&
                 soft_region_allows(region, step->address, size, !step->waits));
    return CUDA_SUCCESS;
}

CUresult soft_memops_check(const CUstreamBatchMemOpParams *operations, unsigned count,
                           unsigned flags)
{
    SOFT_REQUIRE(operations && count && count <= BATCH_MAX && flags == 0);
    for (unsigned i = 0; i < count; i++) {
        struct step step;
        CUresult result = decode(&operations[i], &step);
        soft_region_drop(step.region);
        SOFT_TRY(result);
    }
    return CUDA_SUCCESS;
}

CUresult soft_memops_submit(struct soft_stream *stream, const CUstreamBatchMemOpParams *operations,
                            unsigned count)
{
    struct batch *batch = malloc(sizeof *batch + count * sizeof *batch->steps);
    if (!batch)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct soft_work work = {
        .run = run_batch, .finish = finish_batch, .data = &batch, .data_size = sizeof batch};
    CUresult result = CUDA_SUCCESS;
    for (batch->count = 0; batch->count < count && result == CUDA_SUCCESS; batch->count++) {
        result = decode(&operations[batch->count], &batch->steps[batch->count]);
        work.eager |= !batch->steps[batch->count].waits;
    }
    if (result == CUDA_SUCCESS)
        return soft_submit(stream, &work, NULL);
    finish_batch(&batch);
    return result;
}

static CUresult add_batch(struct soft_stream *stream, CUstreamBatchMemOpParams *operations,
                          unsigned count, unsigned flags)
{
    SOFT_TRY(soft_memops_check(operations, count, flags));
    if (stream->capture)
        return soft_capture_add(stream,
                                &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                                                     .memOp = {stream->context->owner.handle, count,
                                                               operations, flags}},
                                NULL);
    return soft_memops_submit(stream, operations, count);
}

static CUresult add_one(struct soft_stream *stream, CUstreamBatchMemOpType type,
                        CUdeviceptr address, uint64_t value, unsigned flags)
{
    CUstreamBatchMemOpParams operation = {
        .waitValue = {.operation = type, .address = address, .value64 = value, .flags = flags}};
    return add_batch(stream, &operation, 1, 0);
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value,
                             unsigned int flags)
{
    SOFT_ENTER_STREAM(found, stream);
    return add_one(found, CU_STREAM_MEM_OP_WAIT_VALUE_32, addr, value, flags);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value,
                             unsigned int flags)
{
    SOFT_ENTER_STREAM(found, stream);
    return add_one(found, CU_STREAM_MEM_OP_WAIT_VALUE_64, addr, value, flags);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value,
                              unsigned int flags)
{
    SOFT_ENTER_STREAM(found, stream);
    return add_one(found, CU_STREAM_MEM_OP_WRITE_VALUE_32, addr, value, flags);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value,
                              unsigned int flags)
{
    SOFT_ENTER_STREAM(found, stream);
    return add_one(found, CU_STREAM_MEM_OP_WRITE_VALUE_64, addr, value, flags);
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned int count,
                            CUstreamBatchMemOpParams *paramArray, unsigned int flags)
{
    SOFT_ENTER_STREAM(found, stream);
    return add_batch(found, paramArray, count, flags);
}
