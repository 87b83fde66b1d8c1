#include "host/daemon/room/ledger.h"

#include <string.h>

#include "codec/base/clock.h"

#define MARGIN_MAX (UINT64_C(256) << 20)
#define SLOWEST_BYTES_PER_SECOND (UINT64_C(256) << 20)
#define SWAP_MAX (UINT64_C(1) << 60)

enum {
    MARGIN_DIVISOR = 64,
    SPARE_DIVISOR = 16,
    AVAILABLE_UNIT = 64 << 10,
};

static uint64_t less(uint64_t bytes, uint64_t others)
{
    return bytes - VGPU_MIN(bytes, others);
}

/* `change` may have wrapped around, to take bytes away. */
static void adjust(struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                   struct vgpu_share *share, size_t device, uint64_t change)
{
    uint64_t *claimed = &share->claimed[outlook][device], reserved = share->reserved[device];
    ledger->taken[outlook][device] -= VGPU_MAX(*claimed, reserved);
    *claimed += change;
    ledger->taken[outlook][device] += VGPU_MAX(*claimed, reserved);
}

static void count_claims(struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                         const struct vgpu_occupant *occupant, int sign)
{
    for (size_t i = 0; i < ledger->sizes.count; i++)
        adjust(ledger, outlook, occupant->share, i,
               vgpu_occupant_claim(occupant, i) * (uint64_t)sign);
}

static void count_swap(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *occupant,
                       int sign, bool with_ram)
{
    int64_t size = sign * (int64_t)vgpu_occupant_size(occupant, ledger->sizes.count);
    ledger->swap.room -= size;
    occupant->share->swap.room -= size;
    ledger->swap.ram_room -= with_ram ? size : 0;
    occupant->share->swap.ram_room -= with_ram ? size : 0;
}

bool vgpu_ledger_is_stuck(const struct vgpu_device_ledger *ledger,
                          const struct vgpu_occupant *occupant)
{
    uint64_t seconds = vgpu_occupant_size(occupant, ledger->sizes.count) / SLOWEST_BYTES_PER_SECOND;
    return ledger->now - occupant->phase_since > ledger->patience + (int64_t)seconds * VGPU_SECOND;
}

/* One that asks for room is in a call, and so will not park. */
static bool is_leaving(const struct vgpu_device_ledger *ledger,
                       const struct vgpu_occupant *occupant)
{
    bool parks = occupant->phase == VGPU_PHASE_PARKING && !occupant->request.kind;
    return (parks || occupant->is_ending) && !vgpu_ledger_is_stuck(ledger, occupant);
}

void vgpu_ledger_count(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *occupant,
                       int sign)
{
    count_claims(ledger, VGPU_NOW, occupant, sign);
    if (!is_leaving(ledger, occupant))
        count_claims(ledger, VGPU_SOON, occupant, sign);
    if (occupant->phase == VGPU_PHASE_PARKING || occupant->phase == VGPU_PHASE_PARKED)
        count_swap(ledger, occupant, sign, occupant->phase == VGPU_PHASE_PARKING);
}

static void clear_swap(struct vgpu_swap *swap)
{
    swap->room = (int64_t)VGPU_MIN(swap->limit, SWAP_MAX);
    swap->ram_room = (int64_t)VGPU_MIN(swap->ram_left, SWAP_MAX);
}

void vgpu_ledger_tally(struct vgpu_device_ledger *ledger)
{
    memset(ledger->taken, 0, sizeof ledger->taken);
    clear_swap(&ledger->swap);
    struct vgpu_share *share;
    LIST_FOREACH (share, &ledger->shares, link) {
        memset(share->claimed, 0, sizeof share->claimed);
        clear_swap(&share->swap);
        for (size_t i = 0; i < ledger->sizes.count; i++) {
            ledger->taken[VGPU_NOW][i] += share->reserved[i];
            ledger->taken[VGPU_SOON][i] += share->reserved[i];
        }
    }
    const struct vgpu_occupant *occupant;
    TAILQ_FOREACH (occupant, &ledger->occupants, by_idleness)
        vgpu_ledger_count(ledger, occupant, 1);
}

static uint64_t growth_of(const struct vgpu_occupant *asker,
                          const struct vgpu_room_request *request, size_t device)
{
    return less(request->need[device], vgpu_occupant_claim(asker, device));
}

void vgpu_ledger_earmark(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker)
{
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        adjust(ledger, VGPU_NOW, asker->share, i, growth_of(asker, &asker->request, i));
        adjust(ledger, VGPU_SOON, asker->share, i, growth_of(asker, &asker->request, i));
    }
    if (asker->phase == VGPU_PHASE_PARKED)
        count_swap(ledger, asker, -1, false);
}

static uint64_t usable(const struct vgpu_device_ledger *ledger, size_t device)
{
    return less(ledger->sizes.each[device], ledger->unaccounted[device]);
}

uint64_t vgpu_ledger_margin(const struct vgpu_device_ledger *ledger, size_t device)
{
    return ledger->swap.limit ? VGPU_MIN(ledger->sizes.each[device] / MARGIN_DIVISOR, MARGIN_MAX)
                              : 0;
}

/* A tenant's own reservation is not in its way. */
static uint64_t taken_from(const struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                           const struct vgpu_share *share, size_t device)
{
    return ledger->taken[outlook][device] -
           less(share->reserved[device], share->claimed[outlook][device]);
}

static uint64_t room_for(const struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                         const struct vgpu_share *share, size_t device)
{
    return less(usable(ledger, device), taken_from(ledger, outlook, share, device));
}

/* A session that has the device to itself needs no margin. Unless others are to be parked for it,
 * its own charges don't count either, since they are estimates and the driver can judge. */
static bool fits_device(const struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                        const struct vgpu_occupant *asker, const struct vgpu_room_request *request,
                        size_t device, bool has_victims)
{
    uint64_t growth = growth_of(asker, request, device);
    uint64_t margin =
        vgpu_ledger_margin(ledger, device) / (request->kind == VGPU_REQUEST_WAKE ? 2 : 1);
    if (!growth || growth + margin <= room_for(ledger, outlook, asker->share, device))
        return true;
    return taken_from(ledger, outlook, asker->share, device) ==
               vgpu_occupant_claim(asker, device) &&
           (has_victims ? request->need[device] : growth) <= usable(ledger, device);
}

/* A bit for each device on which it does not fit. */
static uint64_t lacking(const struct vgpu_device_ledger *ledger, enum vgpu_outlook outlook,
                        const struct vgpu_occupant *asker, const struct vgpu_room_request *request,
                        bool has_victims)
{
    uint64_t devices = 0;
    for (size_t i = 0; i < ledger->sizes.count; i++)
        devices |= (uint64_t)!fits_device(ledger, outlook, asker, request, i, has_victims) << i;
    return devices;
}

bool vgpu_ledger_fits_now(const struct vgpu_device_ledger *ledger,
                          const struct vgpu_occupant *asker,
                          const struct vgpu_room_request *request)
{
    return !lacking(ledger, VGPU_NOW, asker, request, false);
}

bool vgpu_ledger_has_swap_for(const struct vgpu_device_ledger *ledger,
                              const struct vgpu_occupant *occupant)
{
    int64_t size = (int64_t)vgpu_occupant_size(occupant, ledger->sizes.count);
    const struct vgpu_swap *own = &occupant->share->swap;
    return size <= VGPU_MIN(ledger->swap.room, own->room) &&
           size <= VGPU_MIN(ledger->swap.ram_room, own->ram_room);
}

static bool is_idle(const struct vgpu_device_ledger *ledger, const struct vgpu_occupant *occupant)
{
    return occupant->phase == VGPU_PHASE_RUNNING && !occupant->is_ending && !occupant->is_in_call &&
           !occupant->request.kind && ledger->now - occupant->idle_since >= ledger->park_after &&
           ledger->now >= occupant->stays_until;
}

/* Whether it holds any of those devices, and no memory that is reserved against the asker. */
static bool would_help(const struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker,
                       const struct vgpu_occupant *victim, uint64_t devices)
{
    const struct vgpu_share *share = victim->share;
    bool helps = false;
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        uint64_t claim = vgpu_occupant_claim(victim, i);
        if (claim && share != asker->share &&
            share->claimed[VGPU_SOON][i] - claim < share->reserved[i])
            return false;
        helps |= claim && devices >> i & 1;
    }
    return helps;
}

static void count_as_parked(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *victim,
                            int sign)
{
    count_claims(ledger, VGPU_SOON, victim, -sign);
    count_swap(ledger, victim, sign, true);
}

static bool came_after(const struct vgpu_occupant *occupant, int64_t time)
{
    return occupant->arrived_at >= time && !occupant->request.is_queued;
}

/* Leaves them counted as parked. Those that came after `cutoff` are passed over. */
static enum vgpu_verdict choose_victims(struct vgpu_device_ledger *ledger,
                                        const struct vgpu_occupant *asker,
                                        const struct vgpu_room_request *request, int64_t cutoff,
                                        struct vgpu_victims *victims)
{
    enum vgpu_verdict cause = VGPU_VERDICT_FULL;
    uint64_t devices = lacking(ledger, VGPU_SOON, asker, request, false);
    for (struct vgpu_occupant *each = TAILQ_FIRST(&ledger->occupants);
         each && devices && ledger->swap.limit; each = TAILQ_NEXT(each, by_idleness)) {
        if (each == asker || !is_idle(ledger, each) || came_after(each, cutoff) ||
            !would_help(ledger, asker, each, devices))
            continue;
        enum vgpu_obstacle obstacle = vgpu_occupant_obstacle(each);
        if (obstacle > VGPU_OBSTACLE_BUSY && obstacle != VGPU_OBSTACLE_NO_SWAP)
            continue;
        if (!vgpu_ledger_has_swap_for(ledger, each)) {
            each->obstacle = VGPU_OBSTACLE_NO_SWAP;
            cause = VGPU_VERDICT_NO_SWAP;
            continue;
        }
        count_as_parked(ledger, each, 1);
        SLIST_INSERT_HEAD(victims, each, among_victims);
        devices = lacking(ledger, VGPU_SOON, asker, request, true);
    }
    return devices ? cause : VGPU_VERDICT_GRANTED;
}

/* A large victim can make the small ones before it needless. */
static void spare_victims(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker,
                          const struct vgpu_room_request *request, struct vgpu_victims *victims)
{
    for (struct vgpu_occupant **link = &SLIST_FIRST(victims), *victim; (victim = *link);) {
        count_as_parked(ledger, victim, -1);
        if (!lacking(ledger, VGPU_SOON, asker, request, true)) {
            *link = SLIST_NEXT(victim, among_victims);
            continue;
        }
        count_as_parked(ledger, victim, 1);
        link = &SLIST_NEXT(victim, among_victims);
    }
}

/* Of the tenant `share`, or of any if that is null. */
static uint64_t largest_parked(const struct vgpu_device_ledger *ledger,
                               const struct vgpu_occupant *asker, const struct vgpu_share *share,
                               const struct vgpu_victims *victims, size_t device)
{
    uint64_t largest = 0;
    const struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &ledger->occupants, by_idleness) {
        bool is_out = each->phase == VGPU_PHASE_PARKING || each->phase == VGPU_PHASE_PARKED;
        if (is_out && !each->is_ending && each != asker && (!share || each->share == share))
            largest = VGPU_MAX(largest, VGPU_MAX(each->held[device], each->footprint[device]));
    }
    for (each = victims ? SLIST_FIRST(victims) : NULL; each;
         each = SLIST_NEXT(each, among_victims)) {
        if (!share || each->share == share)
            largest = VGPU_MAX(largest, each->held[device]);
    }
    return largest;
}

/* A session that grows into a parked one's room must fit in swap in its place, or that one could
 * never come back. Its RAM is taken before the other's is freed. */
static bool could_give_back(const struct vgpu_device_ledger *ledger,
                            const struct vgpu_occupant *asker,
                            const struct vgpu_room_request *request,
                            const struct vgpu_victims *victims)
{
    uint64_t size = 0, displaced = 0, own_displaced = 0;
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        uint64_t growth = growth_of(asker, request, i);
        uint64_t largest = growth ? largest_parked(ledger, asker, NULL, victims, i) : 0;
        size += VGPU_MAX(asker->held[i], request->need[i]);
        if (largest <= less(room_for(ledger, VGPU_SOON, asker->share, i), growth))
            continue;
        displaced = VGPU_MAX(displaced, largest);
        if (largest_parked(ledger, asker, asker->share, victims, i) == largest)
            own_displaced = VGPU_MAX(own_displaced, largest);
    }
    const struct vgpu_swap *own = &asker->share->swap;
    int64_t room =
        VGPU_MIN(ledger->swap.room + (int64_t)displaced, own->room + (int64_t)own_displaced);
    return !displaced ||
           (int64_t)size <= VGPU_MIN(room, VGPU_MIN(ledger->swap.ram_room, own->ram_room));
}

bool vgpu_ledger_is_within_reservation(const struct vgpu_device_ledger *ledger,
                                       const struct vgpu_occupant *asker,
                                       const struct vgpu_room_request *request)
{
    const struct vgpu_share *share = asker->share;
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        if (growth_of(asker, request, i) > less(share->reserved[i], share->claimed[VGPU_SOON][i]))
            return false;
    }
    return true;
}

static bool lacks_only_reserved(const struct vgpu_device_ledger *ledger,
                                const struct vgpu_occupant *asker,
                                const struct vgpu_room_request *request)
{
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        uint64_t growth = growth_of(asker, request, i), claimed = vgpu_ledger_margin(ledger, i);
        const struct vgpu_share *share;
        LIST_FOREACH (share, &ledger->shares, link)
            claimed += share->claimed[VGPU_SOON][i];
        if (growth && growth > less(usable(ledger, i), claimed))
            return false;
    }
    return true;
}

/* A parked asker's swap is as good as free, but its RAM is not until the victims' is taken. */
static enum vgpu_verdict plan(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker,
                              const struct vgpu_room_request *request, int64_t cutoff,
                              struct vgpu_victims *victims)
{
    bool is_parked = asker->phase == VGPU_PHASE_PARKED;
    SLIST_INIT(victims);
    if (is_parked)
        count_swap(ledger, asker, -1, false);
    enum vgpu_verdict verdict = choose_victims(ledger, asker, request, cutoff, victims);
    if (verdict == VGPU_VERDICT_GRANTED)
        spare_victims(ledger, asker, request, victims);
    if (verdict == VGPU_VERDICT_GRANTED && request->kind != VGPU_REQUEST_WAKE &&
        !vgpu_ledger_is_within_reservation(ledger, asker, request) &&
        !could_give_back(ledger, asker, request, victims))
        verdict = VGPU_VERDICT_NO_SWAP;
    if (verdict == VGPU_VERDICT_FULL && lacks_only_reserved(ledger, asker, request))
        verdict = VGPU_VERDICT_RESERVED;
    const struct vgpu_occupant *victim;
    SLIST_FOREACH(victim, victims, among_victims)
    count_as_parked(ledger, victim, -1);
    if (is_parked)
        count_swap(ledger, asker, 1, false);
    if (verdict != VGPU_VERDICT_GRANTED)
        SLIST_INIT(victims);
    return verdict;
}

enum vgpu_verdict vgpu_ledger_plan(struct vgpu_device_ledger *ledger,
                                   const struct vgpu_occupant *asker,
                                   const struct vgpu_room_request *request,
                                   struct vgpu_victims *victims)
{
    return plan(ledger, asker, request, VGPU_NEVER, victims);
}

static void count_latecomers(struct vgpu_device_ledger *ledger, int64_t time, int sign)
{
    const struct vgpu_occupant *each;
    TAILQ_FOREACH (each, &ledger->occupants, by_idleness) {
        if (came_after(each, time) && !is_leaving(ledger, each))
            count_claims(ledger, VGPU_SOON, each, sign);
    }
}

bool vgpu_ledger_was_overtaken(struct vgpu_device_ledger *ledger,
                               const struct vgpu_occupant *waiter)
{
    const struct vgpu_room_request *request = &waiter->request;
    struct vgpu_victims victims;
    count_latecomers(ledger, request->since, -1);
    enum vgpu_verdict verdict = plan(ledger, waiter, request, request->since, &victims);
    count_latecomers(ledger, request->since, 1);
    return verdict == VGPU_VERDICT_GRANTED;
}

/* By bisection, so that it can't disagree with what a request would get. */
uint64_t vgpu_ledger_available(struct vgpu_device_ledger *ledger, const struct vgpu_occupant *asker,
                               size_t device)
{
    struct vgpu_room_request request = {.kind = VGPU_REQUEST_GROWTH};
    struct vgpu_victims victims;
    uint64_t own = VGPU_MAX(asker->held[device], asker->footprint[device]);
    uint64_t low = 0, high = less(usable(ledger, device), own) / AVAILABLE_UNIT;
    for (uint64_t units = high; low < high; units = low + (high - low + 1) / 2) {
        request.need[device] = own + units * AVAILABLE_UNIT;
        if (vgpu_ledger_plan(ledger, asker, &request, &victims) == VGPU_VERDICT_GRANTED)
            low = units;
        else
            high = units - 1;
    }
    return low * AVAILABLE_UNIT;
}

uint64_t vgpu_ledger_spare(const struct vgpu_device_ledger *ledger,
                           const struct vgpu_occupant *asker)
{
    uint64_t spare = UINT64_MAX;
    for (size_t i = 0; i < ledger->sizes.count; i++) {
        if (!asker->request.need[i])
            continue;
        uint64_t kept = growth_of(asker, &asker->request, i) + vgpu_ledger_margin(ledger, i) +
                        largest_parked(ledger, asker, NULL, NULL, i);
        uint64_t left = less(room_for(ledger, VGPU_NOW, asker->share, i), kept);
        spare = VGPU_MIN(spare, VGPU_MIN(left / 2, ledger->sizes.each[i] / SPARE_DIVISOR));
    }
    return asker->request.devices ? spare : 0;
}
