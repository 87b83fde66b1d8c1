/* Finds the blocks of managed memory that the device may have changed, and copies them to the view.
 */
#include "codec/cuda/exchange.h"
#include "host/worker/memory/managed_state.h"

enum {
    /* For less than this, copies take no longer than a kernel and then copies. */
    WORTHWHILE_BYTES = 256 << 10,
    WORTHWHILE_COUNT = 16,
    BATCH_GROWTH = 8,
};

#define LAUNCH_ALLOWANCE VGPU_MILLISECOND

/* A place in the managed twins that one search covers, and that share a port. */
struct cursor {
    const struct vgpu_allocation *twin; /* null at the end */
    size_t offset;
};

static bool is_small(const struct vgpu_allocation *twin)
{
    return twin->shadowed.size <= VGPU_SMALL_TWIN_MAX;
}

static size_t rest_of_block(struct cursor at)
{
    return VGPU_MIN(VGPU_MANAGED_BLOCK - at.offset % VGPU_MANAGED_BLOCK,
                    at.twin->shadowed.size - at.offset);
}

static struct cursor first_from(const struct vgpu_allocation *twin, uint64_t context, bool small)
{
    while (twin && (twin->kind != VGPU_MANAGED || twin->is_dying || twin->context != context ||
                    is_small(twin) != small))
        twin = LIST_NEXT(twin, tracked);
    return (struct cursor){twin, 0};
}

static struct cursor next_block(struct cursor at)
{
    at.offset += rest_of_block(at);
    return at.offset < at.twin->shadowed.size
               ? at
               : first_from(LIST_NEXT(at.twin, tracked), at.twin->context, is_small(at.twin));
}

static bool is_unchanged(struct cursor at, uint64_t stamp)
{
    return at.twin->blocks && at.twin->blocks[at.offset / VGPU_MANAGED_BLOCK].same_at >= stamp;
}

uint64_t vgpu_managed_stamp(struct vgpu_session *session)
{
    return session->memory->managed ? ++session->memory->managed->stamp : 1;
}

void vgpu_managed_note_change(const struct vgpu_allocation *twin, size_t offset, size_t size)
{
    for (size_t block = offset / VGPU_MANAGED_BLOCK;
         twin->blocks && size && block * VGPU_MANAGED_BLOCK < offset + size; block++)
        twin->blocks[block].has_digest = false;
}

/* Returns how many blocks it has listed, of up to `*bytes` bytes, which it sets to their sum. */
static size_t fill_batch(struct vgpu_managed *managed, struct vgpu_digests *digests,
                         struct cursor *at, size_t *bytes)
{
    size_t count = 0, sum = 0;
    for (; at->twin && count < VGPU_DIGEST_BATCH_MAX && sum < *bytes; *at = next_block(*at)) {
        if (!at->twin->blocks)
            continue;
        size_t size = managed->sizes[count] = rest_of_block(*at);
        managed->digested[count] = &at->twin->blocks[at->offset / VGPU_MANAGED_BLOCK];
        managed->shadows[count] = at->twin->shadow + at->offset;
        digests->ranges[count++] =
            (struct vgpu_digest_range){at->twin->shadowed.base + at->offset, (size + 7) / 8 * 8, 0};
        sum += size;
    }
    *bytes = sum;
    return count;
}

static void take_batch(struct vgpu_managed *managed, const struct vgpu_digests *digests,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct vgpu_managed_block *block = managed->digested[i];
        if (!block->has_digest)
            block->digest = vgpu_diff_digest(managed->shadows[i], managed->sizes[i]);
        block->has_digest = true;
        if (block->digest == digests->ranges[i].digest)
            block->same_at = managed->stamp;
    }
}

/* Batches start small, since the device may be busy with other work, or have to fetch the pages. */
static void compare_in(struct vgpu_session *session, struct vgpu_managed_port *port, bool small)
{
    struct vgpu_managed *managed = session->memory->managed;
    struct cursor at = first_from(LIST_FIRST(&session->memory->tracked), port->context, small);
    if (!at.twin || !vgpu_managed_task_prepare(managed->thread, port, VGPU_TASK_DIGEST))
        return;
    int64_t copying = (int64_t)(session->memory->tracked_bytes / VGPU_SEARCH_BYTES_PER_NANOSECOND);
    int64_t patience = LAUNCH_ALLOWANCE + copying / 4;
    for (size_t bytes = 2UL * WORTHWHILE_BYTES; at.twin; bytes *= BATCH_GROWTH) {
        size_t count = fill_batch(managed, &port->pages->digests, &at, &bytes);
        int64_t began = vgpu_now();
        if ((bytes <= WORTHWHILE_BYTES && count <= WORTHWHILE_COUNT) ||
            !vgpu_managed_digest(managed->thread, port, count, patience))
            return;
        int64_t took = vgpu_now() - began;
        take_batch(managed, &port->pages->digests, count);
        if (took > LAUNCH_ALLOWANCE + (int64_t)(bytes / VGPU_SEARCH_BYTES_PER_NANOSECOND))
            return;
    }
}

void vgpu_managed_compare(struct vgpu_session *session, bool small)
{
    struct vgpu_managed *managed = session->memory->managed;
    for (struct vgpu_managed_port *port = managed ? LIST_FIRST(&managed->ports) : NULL; port;
         port = LIST_NEXT(port, link)) {
        if (!port->is_closed)
            compare_in(session, port, small);
    }
}

/* False if there is no room. A piece that follows on from the last becomes part of it. */
static bool add_piece(struct vgpu_view *view, struct vgpu_managed_pages *pages, struct cursor at,
                      size_t size, size_t *used)
{
    struct vgpu_view_piece *last = view->count ? &view->pieces[view->count - 1] : NULL;
    bool follows =
        last && last->serial == at.twin->serial && last->offset + last->size == at.offset;
    if (*used + size > VGPU_VIEW_BYTES || (!follows && view->count == VGPU_VIEW_PIECE_MAX))
        return false;
    if (!follows) {
        last = &view->pieces[view->count];
        *last = (struct vgpu_view_piece){at.twin->serial, at.offset, 0, pages->view + *used};
        pages->pieces[view->count++].base = at.twin->shadowed.base + at.offset;
    }
    pages->pieces[view->count - 1].size = last->size += size;
    *used += size;
    return true;
}

/* Copies `*size` bytes, or if that is zero, as many of the search's next blocks as fit. Returns the
 * first piece, which is the memory itself if it could not be copied. */
static const unsigned char *refill(struct vgpu_session *session, struct cursor first,
                                   uint64_t stamp, size_t *size)
{
    struct vgpu_managed *managed = session->memory->managed;
    struct vgpu_managed_port *port = vgpu_managed_port_of(session, first.twin);
    if (managed)
        managed->view.count = 0;
    if (managed && port && vgpu_managed_task_prepare(managed->thread, port, VGPU_TASK_COPY)) {
        struct vgpu_view *view = &managed->view;
        size_t used = 0;
        view->stamp = managed->stamp;
        add_piece(view, port->pages, first, *size ? *size : rest_of_block(first), &used);
        for (struct cursor at = next_block(first); !*size && at.twin; at = next_block(at)) {
            if (!is_unchanged(at, stamp) &&
                !add_piece(view, port->pages, at, rest_of_block(at), &used))
                break;
        }
        if (vgpu_managed_copy(managed->thread, port, view->count)) {
            *size = view->pieces[0].size;
            return view->pieces[0].bytes;
        }
        view->count = 0;
    }
    *size = *size ? *size : rest_of_block(first);
    return vgpu_twin_bytes(first.twin, first.twin->shadowed.base + first.offset);
}

const unsigned char *vgpu_managed_read(struct vgpu_session *session,
                                       const struct vgpu_allocation *twin, uint64_t stamp,
                                       size_t *offset, size_t *size)
{
    const struct vgpu_managed *managed = session->memory->managed;
    struct cursor at = {twin, *offset};
    while (at.offset < twin->shadowed.size && is_unchanged(at, stamp))
        at.offset += rest_of_block(at);
    *offset = at.offset;
    *size = 0;
    if (at.offset == twin->shadowed.size)
        return twin->shadow;
    for (size_t i = 0; managed && managed->view.stamp >= stamp && i < managed->view.count; i++) {
        const struct vgpu_view_piece *piece = &managed->view.pieces[i];
        size_t skip = at.offset - piece->offset;
        if (piece->serial == twin->serial && skip < piece->size) {
            *size = piece->size - skip;
            return piece->bytes + skip;
        }
    }
    return refill(session, at, stamp, size);
}

const unsigned char *vgpu_managed_peek(struct vgpu_session *session,
                                       const struct vgpu_allocation *twin, size_t offset,
                                       size_t size)
{
    return refill(session, (struct cursor){twin, offset}, 0, &size);
}
