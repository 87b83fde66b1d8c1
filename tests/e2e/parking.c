/* Sessions that are parked and woken. device_queue.c has those that wait, and reservations. */
#include <signal.h>
#include <unistd.h>

#include "tests/e2e/harness/notebook.h"
#include "tests/e2e/harness/wire.h"
#include "tests/support/random.h"

SANDBOXED_SUITE(parking);

#define MIB (1LL << 20)
#define PATIENT "VGPU_WAIT=5min"

static struct host *start_host(const char *swap, const char *const *flags)
{
    struct host *host = host_create("host");
    host_serve_with_swap(host, swap, flags);
    return host;
}

static long long count_parks(const struct host *host, const struct process *client)
{
    return json_number(session_of(host, client), "parks");
}

/* Once it has stayed for as long as it may. */
static void await_reclaimable(const struct process *asker, long mib)
{
    ASSERT_EVENTUALLY(notebook_do(asker, 'i') >= mib);
}

Test(parking, ten_sessions_that_each_hold_most_of_a_device_take_turns)
{
    enum {
        SESSIONS = IS_SANITIZED ? 4 : 10
    };
    struct host *host = host_create("host");
    const char *tenants[] = {host_add_tenant(host, "a", NULL),
                             host_add_tenant(host, "b", WORDS("--weight", "2")),
                             host_add_tenant(host, "c", WORDS("--memory", "1GiB"))};
    host_serve_with_swap(host, "2GiB", NULL);
    const char *const *transports = tested_transports();
    struct process *notebooks[SESSIONS];
    for (size_t i = 0; i < SESSIONS; i++) {
        const char *transport = text("VGPU_TRANSPORT=%s", transports[transports[1] ? i % 2 : 0]);
        notebooks[i] = notebook_open(host, MOST_OF_IT, WORDS(tenants[i % 3], transport, PATIENT));
    }
    cr_assert_eq(json_number(host_ask(host, "status"), "parked"), SESSIONS - 1);
    for (size_t i = 0; i < SESSIONS; i++)
        cr_assert_eq(notebook_do(notebooks[i], 'w'), 1);
    for (size_t i = 0; i < SESSIONS; i++) /* all at once */
        notebook_order(notebooks[i], 'w');
    for (size_t i = 0; i < SESSIONS; i++) {
        cr_assert_eq(notebook_answer(notebooks[i], 2), 2);
        cr_assert_geq(count_parks(host, notebooks[i]), 1);
    }
    for (size_t i = 0; i < SESSIONS; i++)
        assert_passes(notebooks[i]);
    assert_ledgers_are_empty(host);
    host_stop(host);
}

Test(parking, an_allocation_parks_the_longest_idle_and_no_more_than_it_needs)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--swap", "1GiB", "--park-after", "0"),
               WORDS("VGPU_SOFT_MEMORY=200MiB"));
    struct process *older = notebook_open(host, 40, NULL), *newer = notebook_open(host, 40, NULL),
                   *asker = notebook_open(host, 40, NULL);
    notebook_do(older, 'w');
    await_reclaimable(asker, 130);
    cr_assert_eq(json_number(host_ask(host, "status"), "parked"), 0);
    cr_assert_eq(notebook_do(asker, 'g'), 1);
    cr_assert(is_in_state(host, newer, "parked") && is_in_state(host, older, "active"));
    cr_assert_str_empty(assert_passes(asker)->err);
    cr_assert_str_empty(assert_passes(newer)->err);
    assert_passes(older);
    host_stop(host);
}

Test(parking, a_session_is_left_until_it_has_been_idle_for_park_after)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--swap", "1GiB", "--park-after", "1h"), WORDS(SMALL_DEVICE));
    struct process *holder = notebook_open(host, 30, NULL), *asker = notebook_open(host, 20, NULL);
    cr_assert_lt(notebook_do(asker, 'i'), 20);
    cr_assert_eq(notebook_do(asker, 'g'), 0);
    ASSERT_CONTAINS(assert_passes(asker)->err,
                    "no room for 20 MiB on device 0, since the device is full");
    cr_assert_eq(count_parks(host, holder), 0);
    assert_passes(holder);
    host_stop(host);
}

Test(parking, queries_monitors_and_an_exit_wake_nobody)
{
    struct host *host = start_host("1GiB", WORDS("--metrics", "127.0.0.1:0"));
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        struct process *notebook =
            notebook_open(host, 30, WORDS(text("VGPU_TRANSPORT=%s", *transport)));
        long left = notebook_do(notebook, 'i');
        ASSERT_CONTAINS(assert_succeeds(host_park(host, notebook))->out, "Parked session");
        cr_assert_eq(notebook_do(notebook, 'q'), 0);
        cr_assert_eq(notebook_do(notebook, 'i'), left);
        assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "smi"), NULL));
        cr_assert(is_in_state(host, notebook, "parked"));
        cr_assert_gt(json_number(session_of(host, notebook), "parked_bytes"), 30 * MIB);
        ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("top")))->out, "; 1 parked, in 4");
        ASSERT_CONTAINS(wire_get(host, "/metrics"), "\nvgpu_host_sessions_parked 1\n");
        notebook_order(notebook, 'x');
        assert_passes(notebook);
        assert_ledgers_are_empty(host);
    }
    ASSERT_CONTAINS(wire_get(host, "/metrics"), "\nvgpu_host_wake_seconds_count 0\n");
    struct process *notebook = notebook_open(host, 30, NULL);
    assert_succeeds(host_command(host, WORDS("park", "--tenant", TENANT)));
    notebook_do(notebook, 'w');
    ASSERT_EVENTUALLY(json_is_real(json_object_get(session_of(host, notebook), "wake_seconds")));
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out, "PARKED  WAKING");
    ASSERT_CONTAINS(wire_get(host, "/metrics"), "\nvgpu_host_wake_seconds_bucket{le=\"+Inf\"} 1\n");
    assert_passes(notebook);
    host_stop(host);
}

static void assert_left(const struct host *host, const struct process *notebook, const char *why)
{
    ASSERT_CONTAINS(assert_status(host_park(host, notebook), EXIT_FAILURE)->out, why);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out,
                    text("is not parked: %s", why));
}

Test(parking, what_cannot_be_parked_is_left_alone_and_says_why)
{
    static const struct {
        char order, undo;
        const char *why;
    } CASES[] = {{'m', 'f', "it has managed memory"},
                 {'c', 'e', "it has an open capture"},
                 {'k', 'w', "its calls or kernels are still running"},
                 {'s', 0, "it has shared memory"}};
    struct host *host = start_host("1GiB", NULL);
    struct process *notebook = notebook_open(host, MOST_OF_IT, NULL);
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        cr_assert_eq(notebook_do(notebook, CASES[i].order), 0);
        assert_left(host, notebook, CASES[i].why);
        ASSERT_CONTAINS(assert_status(notebook_start(host, MOST_OF_IT, NULL), EXIT_FAILURE)->err,
                        "the device is full");
        if (!CASES[i].undo)
            continue;
        cr_assert_eq(notebook_do(notebook, CASES[i].undo), CASES[i].undo == 'w');
        assert_succeeds(host_park(host, notebook));
    }
    assert_passes(notebook);
    host_stop(host);
}

Test(parking, needs_swap_and_a_driver_that_was_seen_to_do_it)
{
    struct host *host = host_start(NULL);
    assert_fails_with(host_command(host, WORDS("park", "--all")), WORDS("set `swap`"));
    assert_fails_with(host_command(host, WORDS("park")), WORDS("give an ID"));
    host_stop(host);
    for (const char *const *fault =
             WORDS("VGPU_SOFT_STRICT=mig",
                   "VGPU_SOFT_FAIL=cuCheckpointProcessRestore:1:CUDA_ERROR_OUT_OF_MEMORY");
         *fault; fault++) {
        host_serve(host, WORDS("--swap", "1GiB"), WORDS(*fault));
        ASSERT_CONTAINS(host_log(host), "so no session is parked");
        struct process *notebook = notebook_open(host, 1, NULL);
        assert_fails_with(host_park(host, notebook), WORDS("failed the check of parking"));
        ASSERT_CONTAINS(json_text(session_of(host, notebook), "not_parked_because"), "driver");
        assert_passes(notebook);
        host_stop(host);
    }
}

/* The probe makes one of each call, and a session's worker fails at its second. */
Test(parking, a_refused_checkpoint_loses_nothing_and_a_failed_restore_is_told)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--swap", "1GiB"),
               WORDS("VGPU_SOFT_FAIL=cuCheckpointProcessCheckpoint:2:CUDA_ERROR_NOT_SUPPORTED,"
                     "cuCheckpointProcessRestore:2:CUDA_ERROR_OUT_OF_MEMORY"));
    struct process *notebook = notebook_open(host, 1, NULL);
    assert_succeeds(host_park(host, notebook));
    notebook_do(notebook, 'w');
    assert_left(host, notebook, "the driver refused");
    cr_assert_eq(notebook_do(notebook, 'w'), 2);
    assert_succeeds(host_park(host, notebook));
    ASSERT_CONTAINS(assert_status(notebook, EXIT_FAILURE)->err,
                    "could not bring the parked session back");
    assert_ledgers_are_empty(host);
    host_stop_after_deaths(host, 1);
}

Test(parking, swap_bounds_the_host_and_parked_memory_a_tenant)
{
    struct host *host = start_host("90MiB", NULL);
    struct process *first = notebook_open(host, MOST_OF_IT, NULL),
                   *second = notebook_open(host, MOST_OF_IT, WORDS(PATIENT));
    assert_left(host, second, "it does not fit in what is left of swap");
    struct process *third = notebook_start(host, MOST_OF_IT, WORDS(PATIENT));
    ASSERT_EVENTUALLY(strstr(read_text(third->err_path), "in the queue"));
    /* The two can still change places. */
    notebook_do(first, 'w');
    cr_assert(is_in_state(host, second, "parked"));
    cr_assert_leq(json_number(host_ask(host, "status"), "parked_bytes"), 90 * MIB);
    assert_passes(first);
    assert_passes(second);
    process_await_output(third, "ready");
    notebook_do(third, 'w');
    host_set(host, TENANT, WORDS("--parked-memory", "50%"));
    assert_left(host, third, "it does not fit");
    host_set(host, TENANT, WORDS("--parked-memory", "none"));
    assert_succeeds(host_park(host, third));
    assert_passes(third);
    host_stop(host);
}

Test(parking, a_tenant_that_could_not_be_parked_takes_no_parked_sessions_room)
{
    struct host *host = host_create("host");
    const char *fixed = host_add_tenant(host, "fixed", WORDS("--parked-memory", "1MiB"));
    host_serve_with_swap(host, "1GiB", NULL);
    struct process *parked = notebook_open(host, MOST_OF_IT, NULL);
    assert_succeeds(host_park(host, parked));
    struct process *late = notebook_start(host, MOST_OF_IT, WORDS(fixed, PATIENT));
    ASSERT_EVENTUALLY(strstr(read_text(late->err_path), "in the queue"));
    notebook_do(parked, 'w');
    assert_passes(parked);
    process_await_output(late, "ready");
    assert_passes(late);
    host_stop(host);
}

Test(parking, parked_memory_counts_against_the_quota)
{
    struct host *host = start_host("1GiB", NULL);
    host_set(host, TENANT, WORDS("--memory", "120MiB"));
    struct process *first = notebook_open(host, MOST_OF_IT, NULL);
    assert_succeeds(host_park(host, first));
    struct process *second = notebook_open(host, 15, NULL);
    cr_assert_lt(notebook_do(second, 'i'), 15);
    cr_assert_eq(notebook_do(second, 'g'), 0);
    ASSERT_CONTAINS(assert_passes(second)->err, "quota of 120 MiB");
    assert_passes(first);
    host_stop(host);
}

static void dawdle(uint64_t *seed)
{
    nanosleep(&(struct timespec){.tv_nsec = (long)random_below(seed, 80 * VGPU_MILLISECOND)}, NULL);
}

/* One of the two is parking for the other to wake, which may be either. Returns how many answers
 * the bystander is to have given afterwards. */
static size_t begin_exchange(const struct host *host, struct process *bystander,
                             struct process *victim, uint64_t *seed)
{
    struct process *waking = bystander;
    if (random_below(seed, 2)) {
        notebook_do(bystander, 'w');
        waking = victim;
    }
    ASSERT_EVENTUALLY(notebook_do(waking, 'i') > 0); /* the other may now be parked */
    cr_assert(is_in_state(host, waking, "parked"));
    size_t answers = notebook_count_answers(bystander) + (waking == bystander);
    notebook_order(waking, 'w');
    dawdle(seed);
    return answers;
}

/* TEST_KILLS is how many clients die, and as many workers. */
Test(parking, kills_while_sessions_change_places_leave_nothing_and_harm_nobody_else)
{
    size_t kills = test_amount("TEST_KILLS", IS_SANITIZED ? 1 : 4);
    uint64_t seed = test_amount("TEST_SEED", 1);
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve_with_swap(host, "1GiB", NULL);
    struct process *bystander = notebook_open(host, MOST_OF_IT, WORDS(other));
    for (size_t i = 0; i < 2 * kills; i++) {
        const char *transport =
            random_below(&seed, 2) ? "VGPU_TRANSPORT=shm" : "VGPU_TRANSPORT=tls";
        struct process *victim = notebook_open(host, MOST_OF_IT, WORDS(transport, PATIENT));
        pid_t worker = host_worker_of(host, victim);
        size_t answers = begin_exchange(host, bystander, victim, &seed);
        kill(i % 2 ? worker : victim->pid, SIGKILL);
        cr_assert_neq(process_wait(victim)->status, 0);
        ASSERT_EVENTUALLY(json_array_size(host_ask(host, "sessions")) == 1);
        notebook_answer(bystander, answers);
        notebook_do(bystander, 'w');
    }
    assert_passes(bystander);
    assert_ledgers_are_empty(host);
    assert_passes(notebook_open(host, 80, NULL));
    host_stop_after_deaths(host, kills);
}

Test(parking, a_daemon_that_is_killed_meanwhile_leaves_nothing_on_the_device)
{
    uint64_t seed = test_amount("TEST_SEED", 1);
    struct host *host = host_create("host");
    for (size_t i = test_amount("TEST_KILLS", IS_SANITIZED ? 1 : 3); i--;) {
        host_serve_with_swap(host, "1GiB", NULL);
        struct process *first = notebook_open(host, MOST_OF_IT, NULL),
                       *second = notebook_open(host, MOST_OF_IT, WORDS(PATIENT));
        pid_t workers[] = {host_worker_of(host, first), host_worker_of(host, second)};
        begin_exchange(host, first, second, &seed);
        kill(host->daemon->pid, SIGKILL);
        assert_status(host->daemon, -SIGKILL);
        ASSERT_EVENTUALLY(!is_running(workers[0]) && !is_running(workers[1]));
        assert_status(first, EXIT_FAILURE);
        assert_status(second, EXIT_FAILURE);
    }
    host_serve_with_swap(host, "1GiB", NULL);
    assert_ledgers_are_empty(host);
    assert_passes(notebook_open(host, 80, NULL));
    host_stop(host);
}
