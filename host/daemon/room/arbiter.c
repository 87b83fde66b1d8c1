#include "host/daemon/room/arbiter.h"

enum {
    STRIDE = 1 << 20 /* between the turns of a tenant of weight 1 */
};

/* What one step has found so far. The first three have a bit for each device. */
struct round {
    uint64_t measured; /* there was a reading that can have missed nothing */
    uint64_t restoring;
    uint64_t closed; /* nobody may pass a waiter there */
    unsigned blocked[VGPU_HOST_DEVICE_MAX];
};

void vgpu_arbiter_init(struct vgpu_arbiter *arbiter)
{
    TAILQ_INIT(&arbiter->ledger.occupants);
    TAILQ_INIT(&arbiter->queue);
}

static void publish(const struct vgpu_arbiter *arbiter, const struct vgpu_occupant *occupant)
{
    struct vgpu_room *room = &occupant->seat->room;
    bool is_out = occupant->phase >= VGPU_PHASE_PARKED;
    room->is_enforced = arbiter->is_enforced;
    room->epoch = arbiter->epoch;
    room->parked_bytes = is_out ? vgpu_occupant_size(occupant, arbiter->ledger.sizes.count) : 0;
}

void vgpu_arbiter_add(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant, int64_t now)
{
    occupant->looked_at = occupant->idle_since = occupant->phase_since = now;
    occupant->seat->room.may_park = arbiter->ledger.swap.limit != 0;
    publish(arbiter, occupant);
    TAILQ_INSERT_TAIL(&arbiter->ledger.occupants, occupant, by_idleness);
}

static void dequeue(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant)
{
    if (occupant->request.is_queued)
        TAILQ_REMOVE(&arbiter->queue, occupant, in_queue);
    occupant->request.is_queued = occupant->request.is_committed = false;
}

void vgpu_arbiter_remove(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant)
{
    dequeue(arbiter, occupant);
    TAILQ_REMOVE(&arbiter->ledger.occupants, occupant, by_idleness);
    arbiter->epoch++;
}

void vgpu_arbiter_note_end(struct vgpu_occupant *occupant, int64_t now)
{
    occupant->is_ending = true;
    occupant->phase_since = now;
}

static uint64_t next_turn(const struct vgpu_arbiter *arbiter, const struct vgpu_share *share)
{
    uint64_t turn = arbiter->turn;
    const struct vgpu_occupant *other;
    TAILQ_FOREACH (other, &arbiter->queue, in_queue) {
        if (other->share == share)
            turn = VGPU_MAX(turn, other->request.turn);
    }
    return turn + STRIDE / share->weight;
}

static void enqueue(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant)
{
    struct vgpu_room_request *request = &occupant->request;
    if (!request->turn)
        request->turn = next_turn(arbiter, occupant->share);
    struct vgpu_occupant *other = TAILQ_FIRST(&arbiter->queue);
    while (other &&
           (other->request.turn < request->turn ||
            (other->request.turn == request->turn && other->request.since <= request->since)))
        other = TAILQ_NEXT(other, in_queue);
    if (other)
        TAILQ_INSERT_BEFORE(other, occupant, in_queue);
    else
        TAILQ_INSERT_TAIL(&arbiter->queue, occupant, in_queue);
    request->is_queued = true;
}

void vgpu_arbiter_readmit(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant)
{
    struct vgpu_occupant *other = TAILQ_FIRST(&arbiter->ledger.occupants);
    while (other && other->idle_since <= occupant->idle_since)
        other = TAILQ_NEXT(other, by_idleness);
    if (other)
        TAILQ_INSERT_BEFORE(other, occupant, by_idleness);
    else
        TAILQ_INSERT_TAIL(&arbiter->ledger.occupants, occupant, by_idleness);
    if (occupant->request.is_queued)
        enqueue(arbiter, occupant);
}

static void follow_request(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant,
                           bool is_new)
{
    bool waits = vgpu_occupant_asks(occupant) && !occupant->is_away &&
                 occupant->request.kind != VGPU_REQUEST_GROWTH;
    if (!waits || is_new)
        dequeue(arbiter, occupant);
    if (waits && !occupant->request.is_queued)
        enqueue(arbiter, occupant);
}

static void look_at_all(struct vgpu_arbiter *arbiter)
{
    struct vgpu_device_ledger *ledger = &arbiter->ledger;
    TAILQ_HEAD(, vgpu_occupant) active = TAILQ_HEAD_INITIALIZER(active);
    for (struct vgpu_occupant *each = TAILQ_FIRST(&ledger->occupants), *next; each; each = next) {
        next = TAILQ_NEXT(each, by_idleness);
        int64_t idle_since = each->idle_since;
        uint32_t serial = each->request.serial;
        each->seat->room.is_enforced = arbiter->is_enforced; /* before what it holds is read */
        enum vgpu_room_event event = vgpu_occupant_look(each, &ledger->sizes, ledger->now);
        follow_request(arbiter, each, each->request.serial != serial);
        arbiter->epoch += event == VGPU_EVENT_PARKED || event == VGPU_EVENT_WOKE;
        if (event && arbiter->on_event)
            arbiter->on_event(each, event);
        if (each->idle_since != idle_since) {
            TAILQ_REMOVE(&ledger->occupants, each, by_idleness);
            TAILQ_INSERT_TAIL(&active, each, by_idleness);
        }
    }
    TAILQ_CONCAT(&ledger->occupants, &active, by_idleness);
}

/* How much of a session that is on its way is there, nobody can tell. */
static bool has_movers(const struct vgpu_device_ledger *ledger, size_t device)
{
    const struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &ledger->occupants, by_idleness) {
        bool moves = each->is_ending || each->phase == VGPU_PHASE_PARKING ||
                     each->phase == VGPU_PHASE_RESTORING;
        if (moves && vgpu_occupant_claim(each, device) && !vgpu_ledger_is_stuck(ledger, each))
            return true;
    }
    return false;
}

/* False if sessions have grown since the last look, and so perhaps since the reading. */
static bool take_reading(struct vgpu_device_ledger *ledger, size_t device, uint64_t unused)
{
    uint64_t size = ledger->sizes.each[device], known = VGPU_MIN(unused, size), growth = 0;
    const struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &ledger->occupants, by_idleness) {
        known += each->held[device];
        growth += each->held[device] - VGPU_MIN(each->held[device], each->held_before[device]);
    }
    ledger->unaccounted[device] = size - VGPU_MIN(known, size);
    return growth <= vgpu_ledger_margin(ledger, device) / 4;
}

static void take_readings(struct vgpu_arbiter *arbiter, struct round *round,
                          struct vgpu_occupant *occupant)
{
    const struct vgpu_room *room = &occupant->seat->room;
    uint32_t readings = room->readings;
    if (readings == occupant->readings)
        return;
    occupant->readings = readings;
    for (size_t i = 0; room->reading_epoch == arbiter->epoch && i < arbiter->ledger.sizes.count;
         i++) {
        uint64_t unused = room->unused[i];
        if (unused != VGPU_NO_READING && !has_movers(&arbiter->ledger, i)) {
            round->measured &= ~(UINT64_C(1) << i);
            round->measured |= (uint64_t)take_reading(&arbiter->ledger, i, unused) << i;
        }
    }
}

static void grant(struct vgpu_arbiter *arbiter, struct vgpu_occupant *asker, uint64_t spare)
{
    vgpu_ledger_count(&arbiter->ledger, asker, -1);
    if (asker->request.is_queued)
        arbiter->turn = VGPU_MAX(arbiter->turn, asker->request.turn);
    dequeue(arbiter, asker);
    vgpu_occupant_grant(asker, spare, arbiter->ledger.now);
    vgpu_ledger_count(&arbiter->ledger, asker, 1);
}

static void order_park(struct vgpu_arbiter *arbiter, struct vgpu_occupant *victim, bool is_forced)
{
    vgpu_ledger_count(&arbiter->ledger, victim, -1);
    vgpu_occupant_order_park(victim, is_forced, arbiter->ledger.now);
    vgpu_ledger_count(&arbiter->ledger, victim, 1);
}

/* Partner: the worker, which counts itself among the takers and then looks for the bar. True if
 * none is left. */
static bool bar(struct vgpu_arbiter *arbiter, uint64_t devices)
{
    bool is_clear = true;
    struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        for (size_t i = 0; i < arbiter->ledger.sizes.count; i++) {
            if (!(devices >> i & 1) || !each->held[i])
                continue;
            each->seat->room.is_barred = each->is_barred = true;
            is_clear &= !each->seat->room.takers;
        }
    }
    return is_clear;
}

/* Grants that were made, or will be, on an old reading could take a restore's room. */
static bool is_measured(const struct vgpu_arbiter *arbiter, const struct round *round,
                        const struct vgpu_occupant *asker)
{
    if (!(asker->request.devices & ~round->measured))
        return true;
    for (size_t i = 0; i < arbiter->ledger.sizes.count; i++) {
        if (asker->request.need[i] && has_movers(&arbiter->ledger, i))
            return false;
    }
    asker->seat->room.readings_wanted++;
    vgpu_bell_ring(&asker->seat->room.bell);
    return false;
}

/* A taker's call may wait for anything, so it holds a restore up only for a while. */
static bool may_begin(struct vgpu_arbiter *arbiter, struct round *round,
                      const struct vgpu_occupant *asker)
{
    const struct vgpu_room_request *request = &asker->request;
    if (request->kind != VGPU_REQUEST_WAKE)
        return true;
    if (request->devices & round->restoring)
        return false;
    round->restoring |= request->devices;
    bool is_clear = bar(arbiter, request->devices);
    return (is_clear || arbiter->ledger.now - request->committed_at > arbiter->ledger.patience) &&
           is_measured(arbiter, round, asker);
}

/* Grants it, or has room made for it. */
static enum vgpu_verdict serve(struct vgpu_arbiter *arbiter, struct round *round,
                               struct vgpu_occupant *asker, bool must_yield)
{
    struct vgpu_device_ledger *ledger = &arbiter->ledger;
    struct vgpu_victims victims;
    enum vgpu_verdict verdict = vgpu_ledger_plan(ledger, asker, &asker->request, &victims);
    if (verdict != VGPU_VERDICT_GRANTED)
        return verdict;
    if (must_yield && asker->request.devices & round->closed &&
        !vgpu_ledger_is_within_reservation(ledger, asker, &asker->request))
        return VGPU_VERDICT_OTHERS_FIRST;
    if (!asker->request.is_committed)
        asker->request.committed_at = ledger->now;
    struct vgpu_occupant *victim;
    SLIST_FOREACH(victim, &victims, among_victims)
    order_park(arbiter, victim, false);
    if (vgpu_ledger_fits_now(ledger, asker, &asker->request) && may_begin(arbiter, round, asker)) {
        grant(arbiter, asker, 0);
    } else {
        asker->request.is_committed = true;
        vgpu_ledger_earmark(ledger, asker);
        vgpu_occupant_tell_place(asker, 0, VGPU_VERDICT_GRANTED);
    }
    return VGPU_VERDICT_GRANTED;
}

static bool is_hopeless(const struct vgpu_device_ledger *ledger, const struct vgpu_occupant *waiter)
{
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        if (waiter->request.need[i] > ledger->sizes.each[i] + waiter->held[i])
            return true;
    }
    return false;
}

static void serve_waiter(struct vgpu_arbiter *arbiter, struct round *round,
                         struct vgpu_occupant *waiter)
{
    struct vgpu_device_ledger *ledger = &arbiter->ledger;
    enum vgpu_verdict verdict = serve(arbiter, round, waiter, true);
    if (verdict == VGPU_VERDICT_GRANTED)
        return;
    if (waiter->request.kind == VGPU_REQUEST_FIRST && is_hopeless(ledger, waiter)) {
        dequeue(arbiter, waiter);
        vgpu_occupant_refuse(waiter, verdict);
        return;
    }
    unsigned place = 0;
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        round->blocked[i] += waiter->request.need[i] != 0;
        place = VGPU_MAX(place, waiter->request.need[i] ? round->blocked[i] : 0);
    }
    if (waiter->request.devices & ~round->closed && vgpu_ledger_was_overtaken(ledger, waiter))
        round->closed |= waiter->request.devices;
    vgpu_occupant_tell_place(waiter, place, verdict);
}

/* Those for which room is being made come first, queued or not. */
static void serve_all(struct vgpu_arbiter *arbiter, struct round *round)
{
    struct vgpu_occupant *each, *next;
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        if (vgpu_occupant_asks(each) && each->request.is_committed &&
            serve(arbiter, round, each, false) != VGPU_VERDICT_GRANTED)
            each->request.is_committed = false;
    }
    for (each = TAILQ_FIRST(&arbiter->queue); each; each = next) {
        next = TAILQ_NEXT(each, in_queue);
        if (!each->request.is_committed)
            serve_waiter(arbiter, round, each);
    }
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        if (!vgpu_occupant_asks(each) || each->request.kind != VGPU_REQUEST_GROWTH ||
            each->request.is_committed)
            continue;
        enum vgpu_verdict verdict = serve(arbiter, round, each, !each->arrived_at);
        if (verdict != VGPU_VERDICT_GRANTED)
            vgpu_occupant_refuse(each, verdict);
    }
}

/* Whether it fits beside all that others were granted, so that none of it need be taken back. */
static bool is_easy(struct vgpu_arbiter *arbiter, const struct vgpu_occupant *asker)
{
    struct vgpu_device_ledger *ledger = &arbiter->ledger;
    struct vgpu_victims victims;
    return vgpu_ledger_fits_now(ledger, asker, &asker->request) &&
           vgpu_ledger_plan(ledger, asker, &asker->request, &victims) == VGPU_VERDICT_GRANTED;
}

/* True if some request or query is left. */
static bool serve_easy_ones(struct vgpu_arbiter *arbiter)
{
    bool is_contended = !TAILQ_EMPTY(&arbiter->queue), is_any_left = is_contended;
    struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness)
        is_contended |= vgpu_occupant_asks(each) && each->request.is_committed;
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        is_any_left |= each->seat->room.queries != each->queries;
        if (!vgpu_occupant_asks(each) || each->request.kind != VGPU_REQUEST_GROWTH)
            continue;
        if (!arbiter->is_enforced || (!is_contended && is_easy(arbiter, each)))
            grant(arbiter, each, vgpu_ledger_spare(&arbiter->ledger, each));
        else
            is_any_left = true;
    }
    return is_any_left;
}

static void answer_query(struct vgpu_arbiter *arbiter, struct vgpu_occupant *asker)
{
    struct vgpu_room *room = &asker->seat->room;
    uint32_t queries = room->queries, device = room->query_device;
    if (queries == asker->queries)
        return;
    room->available = device < arbiter->ledger.sizes.count
                          ? vgpu_ledger_available(&arbiter->ledger, asker, device)
                          : 0;
    room->queries_answered = asker->queries = queries;
    vgpu_bell_ring(&room->bell);
}

static void trim_all(struct vgpu_arbiter *arbiter)
{
    struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness)
        vgpu_occupant_trim(each, &arbiter->ledger.sizes);
    vgpu_ledger_tally(&arbiter->ledger);
}

void vgpu_arbiter_step(struct vgpu_arbiter *arbiter, int64_t now)
{
    struct round round = {0};
    struct vgpu_occupant *each;
    arbiter->ledger.now = now;
    look_at_all(arbiter);
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        take_readings(arbiter, &round, each);
        each->was_barred = each->is_barred;
        each->is_barred = false;
        if (each->phase == VGPU_PHASE_RESTORING && !vgpu_ledger_is_stuck(&arbiter->ledger, each))
            round.restoring |= each->request.devices;
    }
    if (round.restoring)
        bar(arbiter, round.restoring);
    vgpu_ledger_tally(&arbiter->ledger);
    if (serve_easy_ones(arbiter)) {
        trim_all(arbiter);
        serve_all(arbiter, &round);
        TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness)
            answer_query(arbiter, each);
    }
    TAILQ_FOREACH (each, &arbiter->ledger.occupants, by_idleness) {
        publish(arbiter, each);
        if (each->was_barred && !each->is_barred) {
            each->seat->room.is_barred = false;
            vgpu_bell_ring(&each->seat->room.bell);
        }
    }
}

void vgpu_arbiter_force_park(struct vgpu_arbiter *arbiter, struct vgpu_occupant *occupant)
{
    if (occupant->phase != VGPU_PHASE_RUNNING)
        return;
    if (vgpu_ledger_has_swap_for(&arbiter->ledger, occupant))
        order_park(arbiter, occupant, true);
    else
        occupant->obstacle = VGPU_OBSTACLE_NO_SWAP;
}

uint64_t vgpu_arbiter_available(struct vgpu_arbiter *arbiter, struct vgpu_share *share,
                                size_t device)
{
    trim_all(arbiter);
    return vgpu_ledger_available(&arbiter->ledger, &(struct vgpu_occupant){.share = share}, device);
}
