/* The real placement code and the hosts' real choice of holds, on a simulated network and clock.
 * docs/pools.md has the figures that --verbose prints. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/daemon/tenant/holds.h"
#include "stub/placement/hosts.h"
#include "stub/placement/poll_hosts.h"
#include "stub/placement/queries.h"
#include "tests/support/random.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define STARTS 2000
#else
#define STARTS 50000
#endif

enum {
    HOSTS = 1000,
    DEVICES = 8,
    MAX_SESSIONS = 64,
};

enum state {
    UP,
    DOWN,
    SILENT,
    DRAINING
};

static struct {
    struct {
        enum state state;
        uint32_t sessions[DEVICES], total;
    } hosts[HOSTS];
    struct host list[HOSTS];
    size_t count, queries;
    struct {
        const struct host *host;
        const Vgpu__HoldRequest *hold;
        int64_t due;
    } pending[QUERY_MAX];
    uint64_t seed;
    int64_t lag; /* added to each answer */
    int64_t now; /* zero in the other suites */
} world;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    *time = (struct timespec){world.now / VGPU_SECOND, world.now % VGPU_SECOND};
    return world.now ? 0 : __real_clock_gettime(clock, time);
}

ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags);
ssize_t __wrap_getrandom(void *bytes, size_t size, unsigned flags)
{
    (void)flags;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_next(&world.seed);
    return (ssize_t)size;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void hosts_init(struct hosts *hosts, const char *list, int64_t deadline)
{
    (void)list, (void)deadline;
    *hosts = (struct hosts){.each = world.list, .count = world.count};
}

void hosts_fini(struct hosts *hosts)
{
    (void)hosts;
}

static size_t number_of(const struct host *host)
{
    return strtoul(host->address, NULL, 10);
}

vgpu_status queries_add(struct queries *queries, const struct host *host, Vgpu__HoldRequest *hold)
{
    if (queries->count == QUERY_MAX)
        abort();
    int64_t delay =
        world.lag + (3000 + (int64_t)random_below(&world.seed, 3000)) * VGPU_MICROSECOND;
    bool is_silent = world.hosts[number_of(host)].state == SILENT;
    world.pending[queries->count].host = host;
    world.pending[queries->count].hold = hold;
    world.pending[queries->count++].due =
        VGPU_MIN(queries->deadline, world.now + (is_silent ? HOST_TIMEOUT : delay));
    world.queries++;
    return VGPU_OK;
}

static const Vgpu__Capacity *capacity_of(size_t number, const Vgpu__HoldRequest *hold)
{
    static char uuids[DEVICES][2];
    static Vgpu__DeviceCapacity devices[DEVICES], *each[DEVICES];
    static Vgpu__Capacity capacity;
    for (uint32_t i = 0; i < DEVICES; i++) {
        uuids[i][0] = (char)('0' + i);
        devices[i] = (Vgpu__DeviceCapacity){.uuid = uuids[i],
                                            .name = "",
                                            .ordinal = i,
                                            .sessions = world.hosts[number].sessions[i]};
        each[i] = &devices[i];
    }
    capacity = (Vgpu__Capacity){.devices = each,
                                .n_devices = DEVICES,
                                .draining = world.hosts[number].state == DRAINING,
                                .full = world.hosts[number].total == MAX_SESSIONS};
    capacity.held = hold ? vgpu_hold_pick(hold, &capacity) : 0;
    return &capacity;
}

vgpu_status queries_take(struct queries *queries, int64_t until, struct answer *answer)
{
    static const struct host_connection CONNECTION;
    static const struct vgpu_error ERROR = {"it is down"};
    if (!queries->count)
        return VGPU_TIMEOUT;
    size_t first = 0;
    for (size_t i = 1; i < queries->count; i++)
        first = world.pending[i].due < world.pending[first].due ? i : first;
    world.now = VGPU_MAX(world.now, VGPU_MIN(until, world.pending[first].due));
    if (world.now < world.pending[first].due)
        return VGPU_TIMEOUT;
    *answer = (struct answer){world.pending[first].host, &CONNECTION, .error = &ERROR};
    size_t number = number_of(answer->host);
    if (world.hosts[number].state == DOWN || world.hosts[number].state == SILENT)
        answer->status = VGPU_TIMEOUT;
    else
        answer->capacity = capacity_of(number, world.pending[first].hold);
    world.pending[first] = world.pending[--queries->count];
    return VGPU_OK;
}

void queries_drop(struct queries *queries)
{
    queries->count = 0;
}

static void build(size_t count)
{
    world.count = count;
    world.seed = 1;
    world.now = VGPU_SECOND;
    for (size_t i = 0; i < count; i++)
        snprintf(world.list[i].address, HOST_TEXT_BYTES, "%zu", i);
}

struct cost {
    size_t queries, host;
    int64_t time;
    vgpu_status status;
    bool has_room;
};

static struct cost start(bool may_wait)
{
    static const struct vgpu_settings SETTINGS;
    struct poll_request request = {&SETTINGS, &(struct requirements){.gpus = 1},
                                   .deadline = world.now + POLL_TIMEOUT, .hold = HOLD_PLACE,
                                   .may_wait = may_wait};
    struct choice choice = {0};
    struct vgpu_error error;
    int64_t began = world.now;
    world.queries = 0;
    vgpu_status status = poll_hosts(&request, &choice, &error);
    size_t host = number_of(&choice.host);
    if (status == VGPU_OK && choice.hold) {
        world.hosts[host].sessions[choice.devices.uuids[0][0] - '0']++;
        world.hosts[host].total++;
    }
    return (struct cost){world.queries, host, world.now - began, status, choice.has_room};
}

static int compare(const void *one, const void *other)
{
    return (*(const int64_t *)one > *(const int64_t *)other) -
           (*(const int64_t *)one < *(const int64_t *)other);
}

Test(large_pool, a_start_asks_a_few_of_a_thousand_hosts_and_the_load_stays_even)
{
    static int64_t times[STARTS];
    build(HOSTS);
    for (size_t i = 0; i < HOSTS / 20; i++)
        world.hosts[i].state = i < 20 ? DOWN : i < 40 ? DRAINING : SILENT;
    size_t queries = 0, most = 0, slow = 0, misplaced = 0;
    for (size_t i = 0; i < STARTS; i++) {
        struct cost cost = start(false);
        misplaced += cost.status != VGPU_OK || world.hosts[cost.host].state != UP;
        queries += cost.queries;
        most = VGPU_MAX(most, cost.queries);
        slow += cost.time > 100 * VGPU_MILLISECOND;
        times[i] = cost.time;
    }
    uint32_t least = UINT32_MAX, busiest = 0, placed = 0;
    for (size_t i = HOSTS / 20; i < HOSTS; i++) {
        placed += world.hosts[i].total;
        for (size_t device = 0; device < DEVICES; device++) {
            least = VGPU_MIN(least, world.hosts[i].sessions[device]);
            busiest = VGPU_MAX(busiest, world.hosts[i].sessions[device]);
        }
    }
    qsort(times, STARTS, sizeof *times, compare);
    int64_t median = times[STARTS / 2];
    cr_log_info(
        "queries: %.2f on average, %zu at most; time: median %.0f ms, longest %.0f ms, %.1f%% "
        "over 100 ms; sessions on a device: %u to %u",
        (double)queries / STARTS, most, (double)median / 1e6, (double)times[STARTS - 1] / 1e6,
        100.0 * (double)slow / STARTS, least, busiest);
    cr_assert(misplaced == 0 && placed == STARTS);
    cr_assert_lt(queries, (size_t)10 * STARTS);
    cr_assert_leq(most, 16);
    cr_assert_lt(times[STARTS - 1], HOST_TIMEOUT / 6);
    cr_assert_leq(busiest - least, 2);
}

Test(large_pool, a_full_pool_is_searched_to_its_end_only_for_a_program_that_cannot_wait)
{
    build(HOSTS);
    for (size_t i = 1; i < HOSTS; i++)
        world.hosts[i].total = MAX_SESSIONS;
    struct cost cost = start(false);
    cr_assert(cost.status == VGPU_OK && cost.host == 0 && cost.has_room);
    world.hosts[0].total = MAX_SESSIONS;
    cost = start(false);
    cr_assert(cost.status == VGPU_NOT_FOUND && cost.queries == HOSTS);
    cost = start(true);
    cr_assert(cost.status == VGPU_OK && !cost.has_room && cost.queries == 32);
}

Test(large_pool, silent_hosts_do_not_hide_the_one_that_answers)
{
    build(20);
    for (size_t i = 1; i < world.count; i++)
        world.hosts[i].state = SILENT;
    for (int i = 0; i < 20; i++) {
        struct cost cost = start(false);
        cr_assert(cost.status == VGPU_OK && cost.host == 0 && cost.time < HOST_TIMEOUT / 2);
    }
}

/* As when many programs start at once on a few cores. */
Test(large_pool, answers_that_are_all_late_are_all_heard)
{
    build(2);
    world.lag = VGPU_SECOND;
    for (uint32_t each = 1; each <= 4; each++) {
        for (int i = 0; i < 2 * DEVICES; i++)
            cr_assert_eq(start(false).status, VGPU_OK);
        cr_assert(world.hosts[0].total == each * DEVICES && world.hosts[1].total == each * DEVICES);
    }
}
