/* Finds what the device has changed in tracked twins, and sends it. */
#include "codec/cuda/diff.h"
#include "codec/cuda/exchange.h"
#include "host/worker/memory/managed.h"
#include "host/worker/memory/write_back_state.h"

/* The list runs from the newest twin to the oldest. */
static const struct vgpu_allocation *tracked_from(const struct vgpu_session *session,
                                                  uint64_t serial)
{
    const struct vgpu_allocation *twin = LIST_FIRST(&session->memory->tracked);
    while (twin && twin->serial > serial)
        twin = LIST_NEXT(twin, tracked);
    return twin;
}

static void send_diff(struct vgpu_job *job, const struct vgpu_allocation *twin, size_t offset,
                      const struct vgpu_diff *diff)
{
    Vgpu__Cuda__VgpuWriteBackRequest piece = VGPU__CUDA__VGPU_WRITE_BACK_REQUEST__INIT;
    piece.masked = true;
    piece.ticket = twin->ticket;
    piece.offset = offset;
    piece.replaced = diff->replaced;
    vgpu_managed_note_change(twin, offset, diff->size);
    vgpu_write_back_piece(job, diff->size ? &piece : NULL, diff->bytes, vgpu_diff_bulk(diff->size),
                          false);
}

enum twin_set {
    SMALL,
    LARGE,
};

/* As vgpu_diff_find. */
static size_t find(struct vgpu_session *session, const struct vgpu_allocation *twin, uint64_t stamp,
                   struct vgpu_diff *diff, size_t *next, struct vgpu_lone_changes *lone)
{
    size_t size = twin->shadowed.size - *next, done = 0;
    const unsigned char *bytes = twin->kind == VGPU_MANAGED
                                     ? vgpu_managed_read(session, twin, stamp, next, &size)
                                     : vgpu_twin_bytes(twin, twin->shadowed.base + *next);
    size_t start = *next;
    lone->ticket = twin->ticket;
    lone->twin_size = twin->shadowed.size;
    lone->base = twin->shadowed.base + start;
    size_t offset = vgpu_diff_find(diff, bytes, twin->shadow + start, &done, size, lone);
    *next += done;
    return start + offset;
}

/* Comparing needs `twin_lock`, or the client's own writes could pass for the device's. */
static void search(struct vgpu_job *job, struct vgpu_walk *walk, enum twin_set set,
                   struct vgpu_lone_changes *lone)
{
    struct vgpu_session *session = job->session;
    struct vgpu_diff diff;
    size_t next = 0;
    uint64_t stamp = vgpu_managed_stamp(session);
    /* In the background the device is busy, and a kernel would hold up one of its queues. */
    if (!walk->is_unasked)
        vgpu_managed_compare(session, set == SMALL);
    for (const struct vgpu_allocation *twin = LIST_FIRST(&session->memory->tracked); twin;) {
        if (next == twin->shadowed.size || twin->is_dying ||
            (twin->shadowed.size <= VGPU_SMALL_TWIN_MAX) != (set == SMALL)) {
            twin = LIST_NEXT(twin, tracked);
            next = 0;
            continue;
        }
        size_t offset = find(session, twin, stamp, &diff, &next, lone);
        walk->round.has_found |= diff.size || lone->count;
        /* A long search is split into steps too, so that other threads get the locks. */
        if (!diff.size && next == twin->shadowed.size)
            continue;
        uint64_t place = twin->serial, removals = session->memory->tracked_removals;
        send_diff(job, twin, offset, &diff);
        if (removals != session->memory->tracked_removals) {
            twin = tracked_from(session, place);
            next = twin && twin->serial == place ? next : 0;
        }
    }
}

static void send_lone(struct vgpu_job *job, const struct vgpu_walk *walk,
                      const struct vgpu_lone_change *change)
{
    const struct vgpu_allocation *twin =
        vgpu_memory_find_twin(job->session, change->address, change->size);
    if (!twin || twin->is_dying || twin->ticket != change->ticket ||
        !vgpu_window_holds(twin->shadowed, change->address, change->size))
        return;
    struct vgpu_diff diff;
    size_t offset = change->address - twin->shadowed.base;
    unsigned char *shadow = twin->shadow + offset;
    const unsigned char *bytes = twin->kind == VGPU_MANAGED
                                     ? vgpu_managed_peek(job->session, twin, offset, change->size)
                                     : vgpu_twin_bytes(twin, change->address);
    /* Another thread may have sent an older value meanwhile, and a reply can't leave it at that. */
    if (walk->is_unasked || memcmp(shadow, change->shadow, change->size) == 0)
        vgpu_diff_take_lone(&diff, change, bytes, shadow);
    else
        offset += vgpu_diff_find(&diff, bytes, shadow, &(size_t){0}, change->size, NULL);
    send_diff(job, twin, offset, &diff);
}

/* A flag must follow its data. So lone changes are sent last, after a further look at all that had
 * been searched before they were seen. */
void vgpu_write_back_diffs(struct vgpu_job *job, struct vgpu_walk *walk)
{
    struct vgpu_lone_changes lone;
    lone.count = 0;
    lone.is_closed = false;
    int64_t began = walk->is_unasked ? vgpu_now() : 0;
    search(job, walk, SMALL, &lone);
    int64_t between = walk->is_unasked ? vgpu_now() : 0;
    if (walk->round.has_found || !walk->round.skips_large)
        search(job, walk, LARGE, &lone);
    walk->round.small_cost = between - began;
    walk->round.large_cost = walk->is_unasked ? vgpu_now() - between : 0;
    if (!lone.count)
        return;
    lone.is_closed = true;
    search(job, walk, SMALL, &lone);
    if (lone.is_in_large)
        search(job, walk, LARGE, &lone);
    vgpu_write_back_finished_downloads(job, walk);
    while (lone.count)
        send_lone(job, walk, vgpu_lone_changes_pop(&lone));
}
