#include "host/worker/quota/hold.h"

#include <stdlib.h>

#include "codec/wire/coder.h"

struct hold {
    struct vgpu_range range;
    uint64_t context, serial, count;
    struct vgpu_charge *charge;
};

static void destroy(struct vgpu_session *session, struct hold *hold)
{
    vgpu_ranges_remove(&session->ledger->holds, &hold->range);
    vgpu_charge_drop(session, hold->charge);
    free(hold);
}

void vgpu_hold_add(struct vgpu_session *session, struct vgpu_window span, uint64_t context,
                   struct vgpu_charge *charge)
{
    struct vgpu_ledger *ledger = session->ledger;
    if (!span.size || !vgpu_charge_share(charge))
        return;
    struct hold *hold;
    while ((hold = vgpu_ranges_find(&ledger->holds, span))) {
        if (context && hold->charge == charge && hold->range.span.base == span.base) {
            hold->count++;
            vgpu_charge_drop(session, charge);
            return;
        }
        destroy(session, hold);
    }
    hold = malloc(sizeof *hold);
    if (hold)
        *hold = (struct hold){{.span = span}, context, ++ledger->hold_serial, 1, charge};
    /* Without a record, the charge stays for good. */
    if (hold && vgpu_ranges_insert(&ledger->holds, &hold->range) != VGPU_OK)
        free(hold);
}

struct vgpu_charge *vgpu_hold_find(struct vgpu_session *session, CUdeviceptr address)
{
    struct hold *hold = vgpu_ranges_find(&session->ledger->holds, (struct vgpu_window){address, 1});
    return hold ? hold->charge : NULL;
}

/* The lowest that shares an address with `span`. */
static struct hold *find_first(struct vgpu_ledger *ledger, struct vgpu_window span)
{
    struct hold *first = NULL;
    for (struct hold *hold; span.size && (hold = vgpu_ranges_find(&ledger->holds, span));) {
        first = hold;
        span.size = hold->range.span.base > span.base ? hold->range.span.base - span.base : 0;
    }
    return first;
}

void vgpu_holds_end(struct vgpu_session *session, struct vgpu_window span, uint64_t serial)
{
    for (struct hold *hold; (hold = find_first(session->ledger, span));) {
        struct vgpu_window found = hold->range.span;
        if (found.base >= span.base && hold->serial <= serial && --hold->count == 0)
            destroy(session, hold);
        uint64_t passed = VGPU_MIN(span.size, found.base + found.size - span.base);
        span = (struct vgpu_window){span.base + passed, span.size - passed};
    }
}

void vgpu_holds_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_range *range = LIST_FIRST(&session->ledger->holds.all), *next; range;
         range = next) {
        next = LIST_NEXT(range, link);
        if (((struct hold *)range)->context == context)
            destroy(session, (struct hold *)range);
    }
}
