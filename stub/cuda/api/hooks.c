#include "stub/cuda/core/hooks.h"

#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/api/driver_log.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/api/kernel_table.h"
#include "stub/cuda/api/library.h"
#include "stub/cuda/core/alias.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/storage.h"
#include "stub/cuda/memory/deferred_free.h"
#include "stub/cuda/memory/flag_twin.h"
#include "stub/cuda/memory/graph_twin.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/multihost/library_replica.h"
#include "stub/cuda/multihost/remote_twin.h"
#include "stub/cuda/multihost/transfer_relay.h"

/* The worker can't pass a callback on while the driver takes a context apart. */
static CUresult await_callbacks(struct vgpu_call *call, uint64_t context)
{
    if (vgpu_call_host(call)->pending_callbacks)
        vgpu_wait_cuCtxSynchronize(call, vgpu_handle_for(context));
    return CUDA_SUCCESS;
}

static void forget_work(uint64_t id)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_CONTEXT, id);
    if (!item)
        return;
    item->context.has_managed_kernels = false;
    vgpu_completion_forget(&item->context.completion, &vgpu_host_of(id)->twin_work);
}

static void release_context(struct vgpu_item *item)
{
    vgpu_completion_forget(&item->context.completion, &vgpu_host_of(item->base.id)->twin_work);
    vgpu_storage_fini(&item->context);
}

static void release_function(struct vgpu_item *item)
{
    free(item->code.name);
    vgpu_kernel_infos_destroy(item->code.infos);
}

static void release_module(struct vgpu_item *item)
{
    vgpu_kernel_table_fini(&item->functions);
}

static void release_linker(struct vgpu_item *item)
{
    free(item->link.jit);
    free(item->link.image);
}

static void release_node(struct vgpu_item *item)
{
    free(item->node.kept);
}

const struct vgpu_teardown vgpu_teardowns[] = {
    {VGPU_CONTEXT, .before = await_callbacks},
    {VGPU_CONTEXT, .before = vgpu_remote_twins_drop_context},
    {VGPU_CONTEXT, .before = vgpu_memory_retire_owned, .after = vgpu_memory_forget_owned},
    {VGPU_MODULE, .before = vgpu_memory_retire_owned, .after = vgpu_memory_forget_owned},
    {VGPU_LIBRARY, .before = vgpu_memory_retire_owned, .after = vgpu_memory_forget_owned},
    {VGPU_CONTEXT, .after = vgpu_transfer_relay_forget_context},
    {VGPU_CONTEXT, .after = forget_work, .release = release_context},
    {VGPU_FUNCTION, .release = release_function}, /* and kernels */
    {VGPU_LIBRARY, .release = vgpu_library_fini},
    {VGPU_MODULE, .release = release_module},
    {VGPU_LINK, .release = release_linker},
    {VGPU_NODE, .release = release_node},
    {VGPU_CAPTURE, .release = vgpu_capture_fini},
    {VGPU_EXECUTABLE, .release = vgpu_alias_fini},
    {0},
};

const struct vgpu_hooks vgpu_hooks = {
    .send_deferred_frees = vgpu_deferred_frees_send,
    .end_thread = vgpu_deferred_frees_end_thread,
    .end_graph_call = vgpu_graph_twins_end_call,
    .run_loggers = vgpu_driver_log_run,
    .load_library = vgpu_library_load_delayed,
    .release_held = vgpu_exchange_release,
    .note_twin_work = vgpu_exchange_note_work,
    .explain_illegal_address = vgpu_twins_explain_illegal_address,
    .fetch_flags = vgpu_flag_twins_fetch,
    .hold_late_reads = vgpu_late_reads_before_work,
    .replicate = vgpu_replica_here,
    .create_remote_twin = vgpu_remote_twin_create,
    .map_remote_twins = vgpu_remote_twins_map_all,
    .localize = vgpu_remote_twin_localize,
    .drop_remote_twins = vgpu_remote_twins_drop,
    .begin_pinning = vgpu_transfer_relay_begin_pinning,
    .retry_pinning = vgpu_transfer_relay_retry_pinning,
};
