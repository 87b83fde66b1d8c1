#include "stub/cuda/memory/graph_twin.h"

#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "stub/cuda/core/message.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/pinned_memory.h"

enum {
    UNHELD_MAX = 64,
    UNHELD_BYTES_MAX = 16 << 20,
};

/* vgpu_memory_lock guards these. A holder is a graph's id, or the address of a thread in a call.
 */
struct vgpu_graph_twin {
    LIST_ENTRY(vgpu_graph_twin) link;
    struct vgpu_place backing;
    uint64_t *holders;
    size_t holder_count;
};

static LIST_HEAD(, vgpu_graph_twin) all;
static atomic_uint count; /* which may be read without the lock */

bool vgpu_graph_twins_exist(void)
{
    return count;
}

static bool is_held_by(const struct vgpu_graph_twin *graph_twin, uint64_t holder)
{
    for (size_t i = 0; i < graph_twin->holder_count; i++) {
        if (graph_twin->holders[i] == holder)
            return true;
    }
    return false;
}

static bool hold(struct vgpu_graph_twin *graph_twin, uint64_t holder)
{
    if (is_held_by(graph_twin, holder))
        return true;
    uint64_t *longer =
        realloc(graph_twin->holders, (graph_twin->holder_count + 1) * sizeof *longer);
    if (longer) {
        graph_twin->holders = longer;
        longer[graph_twin->holder_count++] = holder;
    }
    return longer;
}

/* Forgets `leaving`, and graphs that have gone. An id has a kind where an address has zeros. */
static bool is_still_held(struct vgpu_graph_twin *graph_twin, uint64_t leaving)
{
    for (size_t i = graph_twin->holder_count; i--;) {
        uint64_t holder = graph_twin->holders[i];
        if (holder == leaving ||
            (vgpu_id_kind(holder) && !vgpu_objects_find(&vgpu_items.table, holder)))
            graph_twin->holders[i] = graph_twin->holders[--graph_twin->holder_count];
    }
    return graph_twin->holder_count;
}

static bool overlaps(const struct vgpu_graph_twin *graph_twin, struct vgpu_window span)
{
    uint64_t start = graph_twin->backing.alias;
    return start < span.base + span.size && span.base < start + graph_twin->backing.span.size;
}

bool vgpu_graph_twins_overlap(struct vgpu_window span)
{
    if (!count)
        return false;
    pthread_mutex_lock(&vgpu_memory_lock);
    const struct vgpu_graph_twin *graph_twin = LIST_FIRST(&all);
    while (graph_twin && !overlaps(graph_twin, span))
        graph_twin = LIST_NEXT(graph_twin, link);
    pthread_mutex_unlock(&vgpu_memory_lock);
    return graph_twin;
}

/* One that covers the span, which the call now holds. `clashes` if one that is in use overlaps it.
 */
static bool find_covering(struct vgpu_call *call, struct vgpu_window span,
                          struct vgpu_place *backing, bool *clashes)
{
    struct vgpu_graph_twin *graph_twin;
    LIST_FOREACH (graph_twin, &all, link) {
        struct vgpu_window own = {graph_twin->backing.alias, graph_twin->backing.span.size};
        if (graph_twin->backing.host != vgpu_call_host(call) || !overlaps(graph_twin, span) ||
            !is_still_held(graph_twin, 0) || !vgpu_memory_exists(&graph_twin->backing))
            continue;
        *clashes = !vgpu_window_holds(own, span.base, span.size);
        *backing = graph_twin->backing;
        return !*clashes && hold(graph_twin, (uintptr_t)call->thread);
    }
    return false;
}

/* Graph twins are read with process_vm_readv, which a sandbox may forbid. */
static bool can_read_with_care(void)
{
    char probe = 0, seen;
    return process_vm_readv(getpid(), &(struct iovec){&seen, 1}, 1, &(struct iovec){&probe, 1}, 1,
                            0) == 1;
}

static CUresult create(struct vgpu_call *call, struct vgpu_window span, struct vgpu_place *backing)
{
    *backing = (struct vgpu_place){VGPU_BACKING, {0, span.size}, span.base, .is_graph_twin = true};
    VGPU_CUDA_TRY(vgpu_capture_relax(call));
    VGPU_CUDA_TRY(vgpu_capture_restore(call, vgpu_pinned_allocate(call, backing, 0)));

    struct vgpu_graph_twin *graph_twin = calloc(1, sizeof *graph_twin);
    if (!graph_twin)
        return CUDA_ERROR_OUT_OF_MEMORY;
    graph_twin->backing = *backing;
    pthread_mutex_lock(&vgpu_memory_lock);
    LIST_INSERT_HEAD(&all, graph_twin, link);
    count++;
    bool is_held = hold(graph_twin, (uintptr_t)call->thread);
    pthread_mutex_unlock(&vgpu_memory_lock);
    return is_held ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_graph_twin_find(struct vgpu_call *call, struct vgpu_window span,
                              struct vgpu_place *backing)
{
    bool clashes = false;
    call->thread->touches_graphs = true;
    pthread_mutex_lock(&vgpu_memory_lock);
    bool found = find_covering(call, span, backing, &clashes);
    pthread_mutex_unlock(&vgpu_memory_lock);
    if (found)
        return CUDA_SUCCESS;
    if (!clashes && can_read_with_care())
        return create(call, span, backing);
    vgpu_log(VGPU_LOG_WARN,
             "%s: a graph can't copy this pageable memory, since %s; use pinned memory",
             call->coder.name,
             clashes ? "it overlaps a smaller range that another node copies"
                     : "process_vm_readv is forbidden here");
    return CUDA_ERROR_NOT_SUPPORTED;
}

static void share_among_graphs(struct vgpu_graph_twin *graph_twin, const struct vgpu_thread *thread)
{
    bool is_named = is_held_by(graph_twin, (uintptr_t)thread);
    for (size_t i = 0; i < VGPU_COUNT(thread->graphs); i++)
        is_named |= thread->graphs[i] && is_held_by(graph_twin, thread->graphs[i]);
    for (size_t i = 0; is_named && i < VGPU_COUNT(thread->graphs) && thread->graphs[i]; i++) {
        if (!hold(graph_twin, thread->graphs[i]))
            vgpu_session_fail(&vgpu_host_of(thread->graphs[i])->session, VGPU_NO_MEMORY);
    }
}

/* Freeing waits for all work, which may be waiting for the program, and a callback may not wait. So
 * graph twins stay for an idle moment, unless there have come to be too many. */
static bool can_free_now(struct vgpu_call *call)
{
    if (call->thread->in_callback)
        return false;
    size_t unheld = 0, bytes = 0;
    struct vgpu_graph_twin *graph_twin;
    pthread_mutex_lock(&vgpu_memory_lock);
    LIST_FOREACH (graph_twin, &all, link) {
        bool is_held = is_still_held(graph_twin, 0);
        unheld += !is_held;
        bytes += is_held ? 0 : graph_twin->backing.span.size;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    return unheld > UNHELD_MAX || bytes > UNHELD_BYTES_MAX ||
           vgpu_stream_is_idle(call, CU_STREAM_LEGACY);
}

void vgpu_graph_twins_end_call(struct vgpu_call *call)
{
    struct vgpu_thread *thread = call->thread;
    LIST_HEAD(, vgpu_graph_twin) unheld = {0};
    bool may_free = count && call->host && can_free_now(call);
    if (count) {
        pthread_mutex_lock(&vgpu_memory_lock);
        for (struct vgpu_graph_twin *graph_twin = LIST_FIRST(&all), *next; graph_twin;
             graph_twin = next) {
            next = LIST_NEXT(graph_twin, link);
            share_among_graphs(graph_twin, thread);
            if (!is_still_held(graph_twin, (uintptr_t)thread) && may_free &&
                graph_twin->backing.host == call->host) {
                LIST_REMOVE(graph_twin, link);
                LIST_INSERT_HEAD(&unheld, graph_twin, link);
                count--;
            }
        }
        pthread_mutex_unlock(&vgpu_memory_lock);
    }
    thread->touches_graphs = false;
    memset(thread->graphs, 0, sizeof thread->graphs);
    for (struct vgpu_graph_twin *graph_twin = LIST_FIRST(&unheld), *next; graph_twin;
         graph_twin = next) {
        next = LIST_NEXT(graph_twin, link);
        if (vgpu_memory_locate(graph_twin->backing.span.base, true).serial ==
                graph_twin->backing.serial &&
            vgpu_capture_relax(call) == CUDA_SUCCESS)
            vgpu_capture_restore(call, vgpu_pinned_release(call, &graph_twin->backing));
        free(graph_twin->holders);
        free(graph_twin);
    }
}

CUresult vgpu_graph_twins_push(struct vgpu_call *call, uint64_t graph)
{
    if (!count)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&vgpu_memory_lock);
    size_t held_count = 0;
    uint64_t *held = vgpu_coder_alloc(&call->coder, count, sizeof *held);
    const struct vgpu_graph_twin *graph_twin;
    LIST_FOREACH (graph_twin, &all, link) {
        if (held && is_held_by(graph_twin, graph) && vgpu_memory_exists(&graph_twin->backing))
            held[held_count++] = graph_twin->backing.span.base;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    for (size_t i = 0; i < held_count; i++)
        VGPU_CUDA_TRY(vgpu_twin_push(call, held[i]));
    return held ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
