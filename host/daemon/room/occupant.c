#include "host/daemon/room/occupant.h"

#include <string.h>

#include "codec/base/clock.h"

#define LEAST_STAY (50 * VGPU_MILLISECOND)
#define BUSY_STAY (250 * VGPU_MILLISECOND)
#define BYTES_MAX (UINT64_C(1) << 46) /* so that no sum overflows */

enum {
    STAY_PER_MOVE = 4 /* so a device spends at most a fifth of its time on moving one session */
};

static uint64_t bounded(uint64_t bytes)
{
    return VGPU_MIN(bytes, BYTES_MAX);
}

static void enter(struct vgpu_occupant *occupant, enum vgpu_phase phase, int64_t now)
{
    occupant->phase = phase;
    occupant->phase_since = now;
}

static void set_grant(struct vgpu_occupant *occupant, size_t device, uint64_t bytes)
{
    if (occupant->granted[device] != bytes)
        occupant->seat->room.granted[device] = occupant->granted[device] = bytes;
}

static void revoke_grants(struct vgpu_occupant *occupant, size_t device_count)
{
    for (size_t i = 0; i < device_count; i++)
        set_grant(occupant, i, 0);
}

/* The calls came at some time since the last look. */
static void look_at_calls(struct vgpu_occupant *occupant)
{
    uint64_t calls = vgpu_seat_device_calls(occupant->seat);
    occupant->is_in_call = occupant->seat->calls_begun != occupant->seat->calls_ended;
    if (calls == occupant->calls)
        return;
    occupant->calls = calls;
    occupant->idle_since = occupant->looked_at;
    occupant->obstacle = VGPU_OBSTACLE_NONE;
}

static enum vgpu_room_event end_parking(struct vgpu_occupant *occupant,
                                        const struct vgpu_device_sizes *sizes, int64_t now)
{
    const struct vgpu_room *room = &occupant->seat->room;
    if (!room->is_parked) {
        occupant->obstacle = (enum vgpu_obstacle)(room->obstacle % VGPU_OBSTACLE_COUNT);
        if (occupant->obstacle <= VGPU_OBSTACLE_BUSY) {
            occupant->obstacle = VGPU_OBSTACLE_BUSY;
            occupant->idle_since = now;
            occupant->stays_until = VGPU_MAX(occupant->stays_until, now + BUSY_STAY);
        }
        enter(occupant, VGPU_PHASE_RUNNING, now);
        return VGPU_EVENT_STAYED;
    }
    for (size_t i = 0; i < sizes->count; i++) {
        uint64_t footprint = room->footprint[i];
        occupant->footprint[i] = VGPU_MIN(footprint, sizes->each[i]);
    }
    revoke_grants(occupant, sizes->count);
    occupant->request.kind = VGPU_REQUEST_NONE;
    occupant->park_time = now - occupant->phase_since;
    occupant->parks++;
    enter(occupant, VGPU_PHASE_PARKED, now);
    return VGPU_EVENT_PARKED;
}

/* A worker that finds less room than it was promised stays parked, and asks again. */
static enum vgpu_room_event end_restore(struct vgpu_occupant *occupant, size_t device_count,
                                        int64_t now)
{
    if (occupant->seat->room.is_parked) {
        revoke_grants(occupant, device_count);
        enter(occupant, VGPU_PHASE_PARKED, now);
        return VGPU_EVENT_NOTHING;
    }
    int64_t moving = occupant->park_time + now - occupant->phase_since;
    occupant->stays_until = now + VGPU_MAX(LEAST_STAY, STAY_PER_MOVE * moving);
    occupant->wake_time = now - occupant->request.since;
    occupant->idle_since = now;
    memset(occupant->footprint, 0, sizeof occupant->footprint);
    enter(occupant, VGPU_PHASE_RUNNING, now);
    return VGPU_EVENT_WOKE;
}

/* A session that asks to wake once more keeps its turn. */
static void take_request(struct vgpu_occupant *occupant, uint32_t serial, size_t device_count,
                         bool goes_on, int64_t now)
{
    const struct vgpu_room *room = &occupant->seat->room;
    struct vgpu_room_request *request = &occupant->request;
    bool is_parked = occupant->phase == VGPU_PHASE_PARKED;
    *request = (struct vgpu_room_request){.serial = serial,
                                          .since = goes_on ? request->since : now,
                                          .turn = goes_on ? request->turn : 0,
                                          .is_queued = request->is_queued};
    if (room->closed == serial)
        return;
    request->kind = is_parked                          ? VGPU_REQUEST_WAKE
                    : room->kind == VGPU_REQUEST_FIRST ? VGPU_REQUEST_FIRST
                                                       : VGPU_REQUEST_GROWTH;
    for (size_t i = 0; i < device_count; i++) {
        request->need[i] = is_parked ? occupant->footprint[i] : bounded(room->need[i]);
        request->devices |= (uint64_t)(request->need[i] != 0) << i;
    }
}

static void look_at_holdings(struct vgpu_occupant *occupant, size_t device_count)
{
    bool is_resident = occupant->phase <= VGPU_PHASE_PARKING;
    for (size_t i = 0; i < device_count; i++)
        occupant->held[i] = is_resident ? bounded(occupant->seat->held[i]) : 0;
}

/* In the reverse of the order in which a worker writes. */
enum vgpu_room_event vgpu_occupant_look(struct vgpu_occupant *occupant,
                                        const struct vgpu_device_sizes *sizes, int64_t now)
{
    struct vgpu_room *room = &occupant->seat->room;
    enum vgpu_room_event event = VGPU_EVENT_NOTHING;
    uint32_t asked = room->asked;
    bool is_new = asked != occupant->request.serial;
    bool is_over = is_new || room->closed == asked, goes_on = false;
    look_at_calls(occupant);
    if (occupant->phase == VGPU_PHASE_PARKING && room->orders_answered == occupant->orders) {
        event = end_parking(occupant, sizes, now);
    } else if (occupant->phase == VGPU_PHASE_RESTORING && is_over) {
        event = end_restore(occupant, sizes->count, now);
        goes_on = event != VGPU_EVENT_WOKE;
    }
    if (is_new)
        take_request(occupant, asked, sizes->count, goes_on, now);
    else if (is_over)
        occupant->request.kind = VGPU_REQUEST_NONE;
    memcpy(occupant->held_before, occupant->held, sizes->count * sizeof *occupant->held);
    look_at_holdings(occupant, sizes->count);
    if (is_new) /* it may ask because the driver had no room for what it was granted */
        vgpu_occupant_trim(occupant, sizes);
    occupant->looked_at = now;
    return event;
}

void vgpu_occupant_trim(struct vgpu_occupant *occupant, const struct vgpu_device_sizes *sizes)
{
    const struct vgpu_room_request *request = &occupant->request;
    for (size_t i = 0; i < sizes->count; i++) {
        uint64_t promised = request->kind && request->is_granted ? request->need[i] : 0;
        set_grant(occupant, i,
                  VGPU_MIN(occupant->granted[i], VGPU_MAX(occupant->held[i], promised)));
    }
    look_at_holdings(occupant, sizes->count);
}

uint64_t vgpu_occupant_size(const struct vgpu_occupant *occupant, size_t device_count)
{
    uint64_t size = 0;
    for (size_t i = 0; i < device_count; i++)
        size += VGPU_MAX(occupant->held[i], occupant->footprint[i]);
    return size;
}

enum vgpu_obstacle vgpu_occupant_obstacle(const struct vgpu_occupant *occupant)
{
    if (occupant->seat->managed)
        return VGPU_OBSTACLE_MANAGED;
    return occupant->seat->room.shares_memory ? VGPU_OBSTACLE_SHARED : occupant->obstacle;
}

enum vgpu_room_state vgpu_occupant_state(const struct vgpu_occupant *occupant)
{
    if (occupant->phase == VGPU_PHASE_PARKING)
        return VGPU_ROOM_PARKING;
    if (occupant->request.is_queued && occupant->request.place)
        return VGPU_ROOM_WAITING;
    if (occupant->phase == VGPU_PHASE_RUNNING)
        return VGPU_ROOM_RUNNING;
    return occupant->phase == VGPU_PHASE_RESTORING || occupant->request.is_queued
               ? VGPU_ROOM_WAKING
               : VGPU_ROOM_PARKED;
}

void vgpu_occupant_order_park(struct vgpu_occupant *occupant, bool is_forced, int64_t now)
{
    struct vgpu_room *room = &occupant->seat->room;
    enter(occupant, VGPU_PHASE_PARKING, now);
    occupant->obstacle = VGPU_OBSTACLE_NONE;
    room->order_calls = occupant->calls;
    room->order_is_forced = is_forced;
    room->orders = ++occupant->orders;
    vgpu_bell_ring(&room->bell);
}

static void answer(struct vgpu_occupant *occupant, enum vgpu_verdict verdict)
{
    struct vgpu_room *room = &occupant->seat->room;
    room->place = occupant->request.place = 0;
    room->verdict = verdict;
    room->answered = occupant->request.serial;
    vgpu_bell_ring(&room->bell);
}

void vgpu_occupant_grant(struct vgpu_occupant *occupant, uint64_t spare, int64_t now)
{
    struct vgpu_room_request *request = &occupant->request;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        if (request->need[i])
            set_grant(occupant, i, VGPU_MAX(occupant->granted[i], request->need[i] + spare));
    }
    if (request->kind != VGPU_REQUEST_GROWTH || !occupant->arrived_at) {
        occupant->arrived_at = now;
        occupant->stays_until = now + LEAST_STAY;
    }
    if (request->kind == VGPU_REQUEST_WAKE)
        enter(occupant, VGPU_PHASE_RESTORING, now);
    request->is_granted = true;
    answer(occupant, VGPU_VERDICT_GRANTED);
}

void vgpu_occupant_refuse(struct vgpu_occupant *occupant, enum vgpu_verdict verdict)
{
    occupant->request.kind = VGPU_REQUEST_NONE;
    answer(occupant, verdict);
}

void vgpu_occupant_tell_place(struct vgpu_occupant *occupant, unsigned place,
                              enum vgpu_verdict cause)
{
    struct vgpu_room *room = &occupant->seat->room;
    struct vgpu_room_request *request = &occupant->request;
    if (request->place == place && request->cause == cause)
        return;
    room->verdict = request->cause = cause;
    room->place = request->place = place;
    room->queued = place ? request->serial : request->serial - 1;
    vgpu_bell_ring(&room->bell);
}
