#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/order.h"
#include "codec/cuda/diff.h"
#include "codec/cuda/exchange.h"
#include "stub/cuda/core/call.h"
#include "stub/cuda/memory/mapping.h"
#include "stub/cuda/memory/sole_twin.h"
#include "stub/cuda/memory/twin_state.h"

enum {
    /* Every reply that proves work complete compares this much. */
    SMALL_BYTES_MAX = 1 << 20
};

bool vgpu_twins_init(struct vgpu_host *host)
{
    struct vgpu_twins *twins = host->twins = calloc(1, sizeof *twins);
    if (!twins)
        return false;
    vgpu_fair_lock_init(&twins->sending);
    pthread_mutex_init(&twins->lock, NULL);
    twins->lowest = UINT64_MAX;
    TAILQ_INIT(&twins->tickets);
    return true;
}

static uint64_t whole_blocks(uint64_t size)
{
    return (size + VGPU_DIFF_BLOCK - 1) / VGPU_DIFF_BLOCK * VGPU_DIFF_BLOCK;
}

static void count_tracked(const struct vgpu_twin *twin, int change)
{
    uint64_t bytes = (uint64_t)change * whole_blocks(twin->span.size);
    twin->host->twins->tracked_bytes += bytes;
    if (twin->span.size <= VGPU_SMALL_TWIN_MAX)
        twin->host->twins->small_bytes += bytes;
}

bool vgpu_twin_starts_mapped(const struct vgpu_twins *twins, size_t size)
{
    return vgpu_process.settings.sync || twins->maps_all ||
           (size <= VGPU_SMALL_TWIN_MAX && twins->small_bytes + size <= SMALL_BYTES_MAX);
}

struct vgpu_twin *vgpu_twin_create(struct vgpu_host *host, struct vgpu_window span, void *memory,
                                   enum vgpu_twin_kind kind, bool is_copy_only)
{
    struct vgpu_twin *twin = malloc(sizeof *twin);
    if (twin) {
        *twin = (struct vgpu_twin){.host = host,
                                   .span = span,
                                   .memory = memory,
                                   .kind = kind,
                                   .began_copy_only = is_copy_only};
        struct vgpu_twins *twins = host->twins;
        twins->lowest = VGPU_MIN(twins->lowest, span.base);
        if (span.base + span.size > twins->highest)
            twins->highest = span.base + span.size;
        twins->copy_only_count++;
        twins->unmapped_count++;
    }
    return twin;
}

void vgpu_twin_retire(struct vgpu_twin *twin)
{
    struct vgpu_twins *twins = twin->host->twins;
    vgpu_fair_lock(&twins->sending);
    twin->is_retired = true;
    vgpu_fair_unlock(&twins->sending);
}

void vgpu_twin_reinstate(struct vgpu_twin *twin)
{
    twin->is_retired = false;
}

bool vgpu_twin_is_at_rest(struct vgpu_twin *twin)
{
    pthread_mutex_lock(&twin->host->twins->lock);
    bool is_at_rest =
        !twin->shadow && !twin->ticket_count && !twin->read_count && !twin->host->pending_callbacks;
    pthread_mutex_unlock(&twin->host->twins->lock);
    return is_at_rest;
}

static size_t index_from(const struct vgpu_twins *twins, uint64_t ticket)
{
    size_t low = 0, high = twins->tracked_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (twins->tracked[middle]->ticket < ticket)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void vgpu_twin_destroy(struct vgpu_twin *twin)
{
    struct vgpu_twins *twins = twin->host->twins;
    pthread_mutex_lock(&twins->lock);
    for (struct vgpu_ticket *ticket = TAILQ_FIRST(&twins->tickets);
         (twin->ticket_count || twin->read_count) && ticket; ticket = TAILQ_NEXT(ticket, link)) {
        if (ticket->twin == twin)
            ticket->twin = NULL;
    }
    twins->unmapped_count -= !twin->is_mapped;
    if (twin->shadow) {
        count_tracked(twin, -1);
        struct vgpu_twin **at = &twins->tracked[index_from(twins, twin->ticket)];
        memmove(at, at + 1, (size_t)(&twins->tracked[--twins->tracked_count] - at) * sizeof *at);
    } else {
        twins->copy_only_count--;
    }
    pthread_mutex_unlock(&twins->lock);
    vgpu_page_claim_release(twin->claim);
    free(twin->shadow);
    vgpu_dirty_pages_unwatch(&twins->dirty_pages, twin->watch);
    free(twin);
}

struct vgpu_twin *vgpu_twins_from(struct vgpu_twins *twins, uint64_t ticket)
{
    size_t index = index_from(twins, ticket);
    return index < twins->tracked_count ? twins->tracked[index] : NULL;
}

bool vgpu_twin_list(struct vgpu_twin *twin, bool from_zero)
{
    struct vgpu_twins *twins = twin->host->twins;
    if (twins->tracked_count == twins->tracked_capacity) {
        size_t capacity = 2 * twins->tracked_capacity + 16;
        struct vgpu_twin **larger = realloc(twins->tracked, capacity * sizeof *larger);
        if (!larger)
            return false;
        twins->tracked = larger;
        twins->tracked_capacity = capacity;
    }
    twin->shadow = calloc(1, twin->span.size);
    twin->is_scanned = from_zero;
    if (!twin->shadow)
        return false;
    if (!from_zero)
        vgpu_mapping_copy(twin->shadow, twin->memory, twin->span.size);
    count_tracked(twin, 1);
    twin->ticket = ++twins->last_ticket;
    twins->tracked[twins->tracked_count++] = twin;
    twins->copy_only_count--;
    return true;
}

/* The first of the rows that ends after `address`; false if none does. */
static bool row_after(struct vgpu_rows rows, uint64_t address, struct vgpu_window *row)
{
    uint64_t index = 0;
    if (address >= rows.address + rows.width)
        index = rows.height > 1 ? (address - rows.address - rows.width) / rows.pitch + 1 : 1;
    *row = (struct vgpu_window){rows.address + index * rows.pitch, rows.width};
    return index < rows.height;
}

void vgpu_twin_clip(const struct vgpu_twin *twin, uint64_t late_read, uint64_t *start,
                    uint64_t *end)
{
    uint64_t limit = *end;
    for (bool moved = twin->ticket_count > 0; moved && *start < limit;) {
        moved = false;
        *end = limit;
        const struct vgpu_ticket *ticket;
        TAILQ_FOREACH (ticket, &twin->host->twins->tickets, link) {
            struct vgpu_window row;
            if (ticket->twin != twin || ticket->is_read ||
                (late_read && ticket->number > late_read) ||
                !row_after(ticket->slices.rows, *start, &row))
                continue;
            if (row.base <= *start) {
                *start = VGPU_MIN(row.base + row.size, limit);
                moved = true;
            } else {
                *end = VGPU_MIN(*end, row.base);
            }
        }
    }
    *end = *end < *start ? *start : *end;
}

void vgpu_ticket_list(struct vgpu_twins *twins, struct vgpu_ticket *ticket)
{
    TAILQ_INSERT_TAIL(&twins->tickets, ticket, link);
    ++*(ticket->is_read ? &ticket->twin->read_count : &ticket->twin->ticket_count);
    ticket->twin->host->late_reads += ticket->is_read;
}

void vgpu_ticket_destroy(struct vgpu_host *host, struct vgpu_ticket *ticket)
{
    if (ticket->twin)
        --*(ticket->is_read ? &ticket->twin->read_count : &ticket->twin->ticket_count);
    TAILQ_REMOVE(&host->twins->tickets, ticket, link);
    host->twins->ticket_count -= ticket->number != 0;
    host->late_reads -= ticket->is_read;
    free(ticket);
}

static struct vgpu_ticket *find_ticket(struct vgpu_twins *twins, uint64_t number)
{
    struct vgpu_ticket *ticket = TAILQ_FIRST(&twins->tickets);
    while (ticket && (ticket->claimant || ticket->is_stopped || ticket->number != number))
        ticket = TAILQ_NEXT(ticket, link);
    return ticket;
}

bool vgpu_twin_is_gone(const struct vgpu_twin *twin, uint64_t address, size_t size)
{
    unsigned char *bytes = vgpu_twin_bytes(twin, address);
    size_t skew = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    return vgpu_twin_may_be_unmapped(twin) && msync(bytes - skew, skew + size, MS_ASYNC) != 0;
}

static vgpu_status take_rows(struct vgpu_channel *channel, const struct vgpu_ticket *ticket,
                             const struct vgpu_write_back *write_back)
{
    const struct vgpu_twin *twin = ticket->twin;
    if (!twin || !write_back->bulk_size)
        return VGPU_OK;
    uint64_t address = ticket->slices.rows.address + write_back->offset;
    struct vgpu_window row;
    if (ticket->is_read || !row_after(ticket->slices.rows, address, &row) ||
        !vgpu_window_holds(row, address, write_back->bulk_size))
        return VGPU_PROTOCOL;
    unsigned char *bytes = vgpu_twin_bytes(twin, address);
    if (vgpu_twin_is_gone(twin, address, write_back->bulk_size))
        return VGPU_OK;
    vgpu_order_writes();
    VGPU_TRY(vgpu_channel_read_bulk(channel, bytes, write_back->bulk_size));
    if (twin->shadow)
        memcpy(twin->shadow + (address - twin->span.base), bytes, write_back->bulk_size);
    return VGPU_OK;
}

static vgpu_status take_ticket(struct vgpu_host *host, const struct vgpu_write_back *write_back)
{
    struct vgpu_ticket *ticket = find_ticket(host->twins, write_back->ticket);
    if (!ticket || (write_back->is_held && !ticket->is_read))
        return VGPU_PROTOCOL;
    VGPU_TRY(take_rows(&host->session.channel, ticket, write_back));
    if (write_back->is_held) {
        ticket->is_stopped = true;
        host->twins->late_reads.stopped++;
    } else if (write_back->last) {
        vgpu_ticket_destroy(host, ticket);
    }
    return VGPU_OK;
}

static vgpu_status take_diff(struct vgpu_twins *twins, struct vgpu_channel *channel,
                             const struct vgpu_write_back *write_back)
{
    const struct vgpu_twin *twin = vgpu_twins_from(twins, write_back->ticket);
    if (!twin || twin->ticket != write_back->ticket)
        return VGPU_OK; /* it was freed while these were on their way */
    struct vgpu_diff *diff = &twins->scratch;
    diff->size = vgpu_diff_span(write_back->bulk_size);
    uint64_t address = twin->span.base + write_back->offset;
    if (!diff->size || !vgpu_window_holds(twin->span, address, diff->size))
        return VGPU_PROTOCOL;
    VGPU_TRY(vgpu_channel_read_bulk(channel, diff->bytes, write_back->bulk_size));
    diff->replaced = write_back->replaced;
    twins->has_news = true;
    unsigned char *bytes = vgpu_twin_bytes(twin, address);
    bool agrees = vgpu_twin_is_gone(twin, address, diff->size) ||
                  vgpu_diff_apply(diff, bytes, twin->shadow + write_back->offset);
    /* The two shadows differ where a write-back is awaited. */
    if (!agrees && !twin->ticket_count)
        vgpu_twins_report_conflict(twin->host, address);
    return VGPU_OK;
}

void vgpu_twins_report_conflict(struct vgpu_host *host, uint64_t address)
{
    host->must_ask = true;
    if (!atomic_exchange(&host->has_conflict, true))
        vgpu_log(
            VGPU_LOG_ERROR,
            "the CPU and the device changed the same bytes of host memory at once, near device "
            "address %#" PRIx64 ", and one's write is lost; calls that wait for work fail from "
            "now on. Synchronize between the two, or use pinned memory on the GPU's own "
            "machine, where both share its pages",
            address);
}

void vgpu_twins_explain_illegal_address(struct vgpu_host *host)
{
    bool has_unmapped = host->twins->unmapped_count || vgpu_has_several_hosts();
    if (has_unmapped && !atomic_exchange(&host->twins->has_explained, true))
        vgpu_log(VGPU_LOG_WARN,
                 "a kernel used an illegal address. If that was pinned or registered memory, vgpu "
                 "saw no pointer to it: call cuMemHostGetDevicePointer on the buffer once, or set "
                 "VGPU_SYNC=1");
}

vgpu_status vgpu_twins_receive(struct vgpu_host *host, const struct vgpu_write_back *write_back)
{
    struct vgpu_twins *twins = host->twins;
    struct vgpu_channel *channel = &host->session.channel;
    pthread_mutex_lock(&twins->lock);
    vgpu_status status =
        write_back->masked ? take_diff(twins, channel, write_back) : take_ticket(host, write_back);
    pthread_mutex_unlock(&twins->lock);
    return status;
}
