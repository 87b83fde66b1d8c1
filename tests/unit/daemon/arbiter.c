/* The real arbiter against simulated workers, on devices whose true contents only the test knows.
 * TEST_SEED and TEST_STEPS choose another or a longer run. */
#include "host/daemon/room/arbiter.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "tests/support/random.h"

#define MIB (UINT64_C(1) << 20)
#define SIZE (1024 * MIB)
#define STEP_TIME (10 * VGPU_MILLISECOND)

enum {
    DEVICES = 2,
    TENANTS = 3,
    WORKERS = 16,
    /* In steps. A session lives for a few thousand, and at worst each of the others is ahead. */
    LONGEST_WAIT = 20000,
};

enum doing {
    ABSENT,
    IDLE,
    WORKING,
    ASKING,
    PARKING,
    PARKED,
    WAKING,
    RESTORING,
    EXITING,
};

struct worker {
    struct vgpu_seat seat;
    struct vgpu_occupant occupant;
    uint64_t on_device[DEVICES]; /* the truth */
    uint64_t until, since;
    size_t device; /* of its request */
    enum doing doing;
    unsigned rounds_left;
};

struct world {
    struct worker workers[WORKERS];
    struct vgpu_arbiter arbiter;
    struct vgpu_share shares[TENANTS];
    uint64_t foreign[DEVICES]; /* other programs' */
    uint64_t seed, step, longest_wait;
    unsigned parks, wakes, refusals, queued_starts, deaths;
    bool has_mishaps, is_closing;
};

static uint64_t below(struct world *world, uint64_t bound)
{
    return random_below(&world->seed, bound);
}

static int64_t time_of(const struct world *world)
{
    return (int64_t)(world->step + 1) * STEP_TIME;
}

static uint64_t unused(const struct world *world, size_t device)
{
    uint64_t used = world->foreign[device];
    for (size_t i = 0; i < WORKERS; i++)
        used += world->workers[i].on_device[device];
    cr_assert_leq(used, SIZE, "step %lu: device %zu holds more than it has", world->step, device);
    return SIZE - used;
}

static void become(struct world *world, struct worker *worker, enum doing doing, uint64_t steps)
{
    worker->doing = doing;
    worker->since = world->step;
    worker->until = world->step + steps;
}

static void publish_readings(struct world *world, struct vgpu_room *room)
{
    for (size_t i = 0; i < DEVICES; i++)
        room->unused[i] = unused(world, i);
    room->reading_epoch = room->epoch;
    room->readings++;
}

static void ask(struct world *world, struct worker *worker, enum vgpu_request_kind kind)
{
    publish_readings(world, &worker->seat.room);
    worker->seat.room.kind = kind;
    worker->seat.room.asked++;
}

static void end_call(struct world *world, struct worker *worker)
{
    worker->seat.calls_ended = worker->seat.calls_begun;
    become(world, worker, IDLE, below(world, 4) ? below(world, 300) : below(world, 3));
}

/* The driver refuses what does not fit, as it may when other programs have come. */
static void allocate(struct world *world, struct worker *worker, uint64_t total)
{
    size_t device = worker->device;
    uint64_t more = total - worker->seat.held[device];
    cr_assert(more <= unused(world, device) || world->has_mishaps,
              "step %lu: a grant had no room behind it", world->step);
    if (more > unused(world, device))
        return;
    worker->seat.held[device] = total;
    worker->on_device[device] = total;
}

static void begin_allocation(struct world *world, struct worker *worker)
{
    struct vgpu_room *room = &worker->seat.room;
    bool is_first = !worker->seat.held[0] && !worker->seat.held[1];
    size_t device = worker->device =
        (size_t)(worker - world->workers + !below(world, 20)) % DEVICES;
    uint64_t held = worker->seat.held[device];
    uint64_t total = held + (1 + below(world, below(world, 3) ? 40 : 600)) * MIB;
    total = VGPU_MAX(held, VGPU_MIN(total, 700 * MIB));
    if (total <= room->granted[device]) {
        allocate(world, worker, total);
        become(world, worker, WORKING, 1);
        return;
    }
    for (size_t i = 0; i < DEVICES; i++)
        room->need[i] = i == device ? total : 0;
    ask(world, worker, is_first && room->may_queue ? VGPU_REQUEST_FIRST : VGPU_REQUEST_GROWTH);
    become(world, worker, ASKING, 0);
}

static void begin_exit(struct world *world, struct worker *worker)
{
    vgpu_arbiter_note_end(&worker->occupant, time_of(world));
    become(world, worker, EXITING, below(world, 10));
}

static void begin_call(struct world *world, struct worker *worker)
{
    uint64_t choice = below(world, 10);
    size_t device = below(world, DEVICES);
    if (!worker->rounds_left--) {
        begin_exit(world, worker);
    } else if (choice < 4 || !worker->occupant.arrived_at) {
        begin_allocation(world, worker);
    } else {
        if (choice == 4) {
            worker->on_device[device] = worker->seat.held[device] / 2;
            worker->seat.held[device] = worker->on_device[device];
        }
        become(world, worker, WORKING, below(world, 50));
    }
}

static void arrive(struct world *world, struct worker *worker)
{
    memset(worker, 0, sizeof *worker);
    worker->occupant.seat = &worker->seat;
    worker->occupant.share = &world->shares[below(world, TENANTS)];
    worker->seat.room.may_queue = below(world, 4);
    worker->seat.room.shares_memory = !below(world, 12);
    worker->rounds_left = 3 + (unsigned)below(world, 20);
    vgpu_arbiter_add(&world->arbiter, &worker->occupant, time_of(world));
    become(world, worker, IDLE, 0);
}

static void note_wait(struct world *world, const struct worker *worker)
{
    uint64_t wait = world->step - worker->since;
    bool is_growth = worker->doing == ASKING && worker->seat.room.kind == VGPU_REQUEST_GROWTH;
    cr_assert_leq(wait, is_growth ? 200 : LONGEST_WAIT, "step %lu: a worker is starved",
                  world->step);
    world->longest_wait = VGPU_MAX(world->longest_wait, wait);
}

static void take_answer(struct world *world, struct worker *worker)
{
    struct vgpu_room *room = &worker->seat.room;
    note_wait(world, worker);
    if (room->answered != room->asked)
        return;
    if (room->verdict == VGPU_VERDICT_GRANTED) {
        cr_assert_geq(room->granted[worker->device], room->need[worker->device]);
        allocate(world, worker, room->need[worker->device]);
    }
    world->refusals += room->verdict != VGPU_VERDICT_GRANTED;
    world->queued_starts += room->queued == room->asked;
    room->closed = room->asked;
    end_call(world, worker);
}

static void assert_restores_alone(const struct world *world, const struct worker *worker)
{
    for (const struct worker *other = world->workers; other < world->workers + WORKERS; other++) {
        for (size_t i = 0; other != worker && other->doing == RESTORING && i < DEVICES; i++)
            cr_assert(!worker->seat.held[i] || !other->seat.held[i] || other->occupant.is_ending,
                      "step %lu: two restores run on a device", world->step);
    }
}

static bool has_room(const struct world *world, const struct worker *worker)
{
    for (size_t i = 0; i < DEVICES; i++) {
        if (worker->seat.held[i] > unused(world, i))
            return false;
    }
    return true;
}

static void await_waking(struct world *world, struct worker *worker)
{
    struct vgpu_room *room = &worker->seat.room;
    note_wait(world, worker);
    if (room->answered != room->asked) {
        publish_readings(world, room);
    } else if (has_room(world, worker)) {
        cr_assert_eq(room->verdict, VGPU_VERDICT_GRANTED);
        assert_restores_alone(world, worker);
        if (world->has_mishaps && !below(world, 20)) /* as if NVML had shown too little */
            ask(world, worker, VGPU_REQUEST_WAKE);
        else
            become(world, worker, RESTORING, below(world, 20));
    } else {
        cr_assert_fail("step %lu: a waking was granted with no room", world->step);
    }
}

/* It takes its memory only at the end, so that others have every chance to take it first. */
static void finish_restore(struct world *world, struct worker *worker)
{
    cr_assert(has_room(world, worker), "step %lu: a restore had no room", world->step);
    for (size_t i = 0; i < DEVICES; i++)
        worker->on_device[i] = worker->seat.held[i];
    worker->seat.room.is_parked = false;
    worker->seat.room.closed = worker->seat.room.asked;
    world->wakes++;
    begin_call(world, worker);
}

static void answer_order(struct vgpu_room *room, enum vgpu_obstacle obstacle)
{
    room->obstacle = obstacle;
    room->is_parked = !obstacle;
    room->orders_answered = room->orders;
}

static void finish_parking(struct world *world, struct worker *worker)
{
    for (size_t i = 0; i < DEVICES; i++) {
        worker->seat.room.footprint[i] = worker->on_device[i];
        worker->on_device[i] = 0;
    }
    answer_order(&worker->seat.room, VGPU_OBSTACLE_NONE);
    world->parks++;
    become(world, worker, PARKED, below(world, 300));
}

static void take_order(struct world *world, struct worker *worker)
{
    struct vgpu_room *room = &worker->seat.room;
    cr_assert(!room->shares_memory || room->order_is_forced);
    if (worker->doing != IDLE || room->shares_memory || !below(world, 10))
        answer_order(room, VGPU_OBSTACLE_BUSY);
    else
        become(world, worker, PARKING, below(world, 20));
}

static void advance(struct world *world, struct worker *worker)
{
    struct vgpu_room *room = &worker->seat.room;
    if (worker->doing >= IDLE && worker->doing <= ASKING && room->orders != room->orders_answered)
        take_order(world, worker);
    if (world->step < worker->until)
        return;
    worker->seat.calls_begun += worker->doing == IDLE || worker->doing == PARKED;
    switch (worker->doing) {
    case ABSENT:
        if (!world->is_closing)
            arrive(world, worker);
        break;
    case IDLE:
        begin_call(world, worker);
        break;
    case WORKING:
        end_call(world, worker);
        break;
    case ASKING:
        take_answer(world, worker);
        break;
    case PARKING:
        finish_parking(world, worker);
        break;
    case PARKED:
        ask(world, worker, VGPU_REQUEST_WAKE);
        become(world, worker, WAKING, 0);
        break;
    case WAKING:
        await_waking(world, worker);
        break;
    case RESTORING:
        finish_restore(world, worker);
        break;
    case EXITING:
        vgpu_arbiter_remove(&world->arbiter, &worker->occupant);
        memset(worker->on_device, 0, sizeof worker->on_device);
        become(world, worker, ABSENT, below(world, 100));
    }
}

/* Nothing can keep another program from taking a restore's room, so that is left out. */
static void cause_mishap(struct world *world)
{
    struct worker *worker = &world->workers[below(world, WORKERS)];
    size_t device = below(world, DEVICES);
    uint64_t choice = below(world, 300), size = below(world, 200) * MIB;
    bool is_restoring = false;
    for (size_t i = 0; i < WORKERS; i++)
        is_restoring |=
            world->workers[i].doing && world->workers[i].occupant.phase == VGPU_PHASE_RESTORING;
    if (choice < 3 && !is_restoring && size <= unused(world, device) + world->foreign[device])
        world->foreign[device] = choice ? 0 : size;
    if (worker->doing == ABSENT || worker->doing == EXITING)
        return;
    if (choice == 3) {
        world->deaths++;
        begin_exit(world, worker);
    } else if (choice < 8) {
        vgpu_arbiter_force_park(&world->arbiter, &worker->occupant);
    }
}

/* Without mishaps, a tenant can always have the rest of its reservation. */
static void check_reservation(const struct world *world)
{
    uint64_t own = 0;
    for (const struct worker *each = world->workers; each < world->workers + WORKERS; each++)
        own += each->doing && each->occupant.share == world->shares ? each->on_device[0] : 0;
    cr_assert(world->has_mishaps || own + unused(world, 0) >= world->shares[0].reserved[0],
              "step %lu: a reservation was taken", world->step);
}

/* After a step that had some session park: what is to stay parked fits in swap. */
static void check_swap(const struct world *world)
{
    uint64_t parked = 0;
    bool has_ordered = false;
    for (const struct worker *each = world->workers; each < world->workers + WORKERS; each++) {
        const struct vgpu_occupant *occupant = &each->occupant;
        bool is_parking = occupant->phase == VGPU_PHASE_PARKING;
        bool stays = occupant->phase == VGPU_PHASE_PARKED && !occupant->request.is_committed;
        has_ordered |= each->doing && is_parking && !occupant->is_ending &&
                       occupant->phase_since == time_of(world);
        parked +=
            each->doing && (is_parking || stays) ? each->seat.held[0] + each->seat.held[1] : 0;
    }
    cr_assert(!has_ordered || parked <= world->arbiter.ledger.swap.limit,
              "step %lu: swap was passed", world->step);
}

static void take_step(struct world *world)
{
    size_t first = below(world, WORKERS);
    for (size_t i = 0; i < WORKERS; i++) {
        if (below(world, 3))
            advance(world, &world->workers[(first + i) % WORKERS]);
    }
    if (below(world, 4)) {
        vgpu_arbiter_step(&world->arbiter, time_of(world));
        check_swap(world);
        if (world->has_mishaps)
            cause_mishap(world);
    }
    check_reservation(world);
    world->step++;
}

static unsigned long amount(const char *variable, unsigned long fallback)
{
    const char *text = getenv(variable);
    return text ? strtoul(text, NULL, 10) : fallback;
}

static struct world *create_world(uint64_t swap)
{
    struct world *world = aligned_alloc(alignof(struct world), sizeof *world);
    cr_assert(world);
    memset(world, 0, sizeof *world);
    world->seed = amount("TEST_SEED", 1);
    world->arbiter.is_enforced = true;
    world->arbiter.ledger = (struct vgpu_device_ledger){
        .sizes = {{SIZE, SIZE}, DEVICES},
        .swap = {swap, UINT64_MAX},
        .park_after = 30 * STEP_TIME,
        .patience = 60 * VGPU_SECOND,
    };
    vgpu_arbiter_init(&world->arbiter);
    for (unsigned i = 0; i < TENANTS; i++) {
        world->shares[i] = (struct vgpu_share){.weight = 1 + 2 * i, .swap = {swap, UINT64_MAX}};
        LIST_INSERT_HEAD(&world->arbiter.ledger.shares, &world->shares[i], link);
    }
    return world;
}

/* Once no more sessions come, all must end: a deadlock would keep some waiting. */
static void simulate(uint64_t swap, bool has_mishaps)
{
    struct world *world = create_world(swap);
    world->shares[0].reserved[0] = 100 * MIB;
    world->has_mishaps = has_mishaps;
    for (uint64_t steps = amount("TEST_STEPS", 100000); world->step < steps;)
        take_step(world);
    world->is_closing = true;
    while (!TAILQ_EMPTY(&world->arbiter.ledger.occupants))
        take_step(world);
    vgpu_arbiter_step(&world->arbiter, time_of(world));
    cr_log_info("%u parked, %u woke, %u queued to start, %u refused, %u died; "
                "the longest wait was %lu steps",
                world->parks, world->wakes, world->queued_starts, world->refusals, world->deaths,
                world->longest_wait);
    cr_assert(TAILQ_EMPTY(&world->arbiter.queue));
    cr_assert_eq(world->arbiter.ledger.taken[VGPU_NOW][0], world->shares[0].reserved[0]);
    cr_assert_eq(world->arbiter.ledger.taken[VGPU_NOW][1], 0);
    cr_assert(world->queued_starts > 0 && world->refusals > 10 && (!swap || world->wakes > 100));
    free(world);
}

Test(arbiter, with_ample_swap_every_waiter_gets_its_room)
{
    simulate(16 * SIZE, false);
}

Test(arbiter, so_it_does_with_little_swap)
{
    simulate(SIZE, false);
}

Test(arbiter, so_it_does_with_no_swap)
{
    simulate(0, false);
}

Test(arbiter, so_it_does_among_deaths_forced_parking_and_other_programs)
{
    simulate(4 * SIZE, true);
}

static struct worker *add_asker(struct world *world, size_t number, size_t tenant, uint64_t size,
                                enum vgpu_request_kind kind)
{
    struct worker *worker = &world->workers[number];
    memset(worker, 0, sizeof *worker);
    worker->occupant =
        (struct vgpu_occupant){.share = &world->shares[tenant], .seat = &worker->seat};
    world->step++;
    vgpu_arbiter_add(&world->arbiter, &worker->occupant, time_of(world));
    worker->seat.room.need[0] = size;
    worker->seat.room.kind = kind;
    worker->seat.room.asked++;
    vgpu_arbiter_step(&world->arbiter, time_of(world));
    return worker;
}

static bool is_granted(const struct worker *worker)
{
    return worker->seat.room.answered && worker->seat.room.verdict == VGPU_VERDICT_GRANTED;
}

static void remove_worker(struct world *world, struct worker *worker)
{
    vgpu_arbiter_remove(&world->arbiter, &worker->occupant);
    worker->seat.room.answered = 0;
    vgpu_arbiter_step(&world->arbiter, time_of(world));
}

Test(arbiter, tenants_that_always_wait_get_the_device_by_weight)
{
    struct world *world = create_world(0);
    unsigned served[TENANTS] = {0};
    for (size_t i = 0; i < 12; i++)
        add_asker(world, i, i % TENANTS, 600 * MIB, VGPU_REQUEST_FIRST);
    for (int round = 0; round < 900; round++) {
        size_t holder = 0;
        while (!is_granted(&world->workers[holder]))
            cr_assert_lt(++holder, 12);
        served[holder % TENANTS]++;
        remove_worker(world, &world->workers[holder]);
        add_asker(world, holder, holder % TENANTS, 600 * MIB, VGPU_REQUEST_FIRST);
    }
    for (size_t i = 0; i < TENANTS; i++)
        cr_assert_leq(abs((int)served[i] - 100 * (int)world->shares[i].weight), 2, "%zu had %u", i,
                      served[i]);
    free(world);
}

Test(arbiter, small_ones_pass_a_large_waiter_only_until_they_alone_are_in_its_way)
{
    struct world *world = create_world(0);
    struct worker *old = add_asker(world, 0, 0, 600 * MIB, VGPU_REQUEST_FIRST),
                  *large = add_asker(world, 1, 0, 900 * MIB, VGPU_REQUEST_FIRST),
                  *passing = add_asker(world, 2, 0, 200 * MIB, VGPU_REQUEST_FIRST);
    cr_assert(is_granted(old) && !is_granted(large) && is_granted(passing));
    remove_worker(world, old);
    struct worker *late = add_asker(world, 3, 0, 200 * MIB, VGPU_REQUEST_FIRST),
                  *hasty = add_asker(world, 4, 0, 10 * MIB, VGPU_REQUEST_GROWTH);
    cr_assert(!is_granted(large) && late->seat.room.place == 2);
    cr_assert_eq(hasty->seat.room.verdict, VGPU_VERDICT_OTHERS_FIRST);
    remove_worker(world, passing);
    cr_assert(is_granted(large) && late->seat.room.place == 1);
    free(world);
}
