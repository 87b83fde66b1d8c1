/* Programs that wait for room on a device, and memory that is reserved. */
#include <signal.h>

#include "tests/e2e/harness/notebook.h"

SANDBOXED_SUITE(device_queue);

#define PATIENT "VGPU_WAIT=5min"

static void await_place(const struct process *client, int number)
{
    const char *line = text("device, as number %d in the queue", number);
    ASSERT_EVENTUALLY(strstr(read_text(client->err_path), line));
}

static struct process *join(const struct host *host, const char *const *variables, int place)
{
    struct process *client =
        notebook_start(host, MOST_OF_IT, join_words(WORDS(PATIENT), variables));
    await_place(client, place);
    return client;
}

static long long waiting(const struct host *host)
{
    return json_number(host_ask(host, "status"), "waiting");
}

Test(device_queue, programs_take_turns_by_weight_even_with_no_swap)
{
    struct host *host = host_create("host");
    const char *heavy = host_add_tenant(host, "heavy", WORDS("--weight", "3"));
    host_serve(host, NULL, WORDS("VGPU_SOFT_MEMORY=200MiB"));
    struct process *holder = notebook_open(host, 140, NULL), *light = join(host, NULL, 1);
    struct process *first = join(host, WORDS(heavy, "VGPU_TRANSPORT=tls"), 1);
    await_place(light, 2);
    cr_assert(is_in_state(host, light, "waiting") && waiting(host) == 2);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out, "waiting (2)");
    assert_passes(holder);
    assert_passes(first);
    assert_passes(light);
    assert_ledgers_are_empty(host);
    host_stop(host);
}

Test(device_queue, a_wait_ends_with_its_time_or_a_signal_or_at_once_if_it_is_hopeless)
{
    struct host *host = host_start(WORDS(SMALL_DEVICE));
    struct process *holder = notebook_open(host, MOST_OF_IT, NULL);
    ASSERT_CONTAINS(assert_status(join(host, WORDS("VGPU_WAIT=1s"), 1), EXIT_FAILURE)->err,
                    "no room within VGPU_WAIT");
    struct process *interpreter =
        client_start(host, WORDS(cuda_program("notebook"), "60", "with a handler"), WORDS(PATIENT));
    await_place(interpreter, 1);
    ASSERT_EVENTUALLY(kill(interpreter->pid, SIGINT) != 0 || !is_running(interpreter->pid));
    ASSERT_CONTAINS(assert_status(interpreter, EXIT_FAILURE)->err, "a signal ended the wait");
    cr_assert(!strstr(assert_status(notebook_start(host, 500, WORDS(PATIENT)), EXIT_FAILURE)->err,
                      "queue"));
    ASSERT_EVENTUALLY(waiting(host) == 0);
    assert_passes(holder);
    host_stop(host);
}

Test(device_queue, a_waking_session_always_waits_and_leaves_with_its_program)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--grace", "1h"));
    host_serve_with_swap(host, "1GiB", NULL);
    struct process *waking[3];
    for (size_t i = 0; i < VGPU_COUNT(waking); i++) {
        waking[i] =
            notebook_open(host, MOST_OF_IT, WORDS(i ? "VGPU_TRANSPORT=tls" : "VGPU_TRANSPORT=shm"));
        assert_succeeds(host_park(host, waking[i]));
    }
    struct process *holder = notebook_open(host, MOST_OF_IT, NULL);
    notebook_do(holder, 'm');
    for (int i = 0; i < (int)VGPU_COUNT(waking); i++) {
        notebook_order(waking[i], 'w');
        await_place(waking[i], i + 1);
    }
    for (int i = 0; i < 2; i++) {
        kill(waking[i]->pid, SIGINT);
        await_place(waking[2], 2 - i);
    }
    cr_assert_eq(waiting(host), 1);
    notebook_do(holder, 'f');
    cr_assert_eq(notebook_answer(waking[2], 1), 1);
    assert_passes(waking[2]);
    assert_passes(holder);
    assert_ledgers_are_empty(host);
    host_stop(host);
}

Test(device_queue, reserved_memory_is_neither_taken_by_others_nor_parked_for_them)
{
    struct host *host = host_create("host");
    const char *owner = host_add_tenant(host, "owner", WORDS("--reserved", "60MiB"));
    host_serve_with_swap(host, "1GiB", NULL);
    struct process *other = notebook_open(host, 15, NULL);
    cr_assert_lt(notebook_do(other, 'i'), 15);
    cr_assert_eq(notebook_do(other, 'g'), 0);
    ASSERT_CONTAINS(read_text(other->err_path), "reserved for other tenants");
    struct process *own = notebook_open(host, 40, WORDS(owner));
    struct process *patient = notebook_start(host, 30, WORDS(PATIENT));
    await_place(patient, 1);
    cr_assert_eq(json_number(session_of(host, own), "parks"), 0);
    /* Its own sessions can still take turns. */
    struct process *second = notebook_open(host, MOST_OF_IT, WORDS(owner, PATIENT));
    cr_assert(is_in_state(host, own, "parked"));
    host_set(host, "owner", WORDS("--reserved", "none"));
    assert_passes(patient);
    assert_passes(second);
    assert_passes(own);
    assert_passes(other);
    host_stop(host);
}

Test(device_queue, reservations_may_not_add_up_to_more_than_a_device)
{
    struct host *host = host_create("host");
    host_add_tenant(host, "owner", WORDS("--reserved", "60MiB"));
    host_serve(host, NULL, WORDS(SMALL_DEVICE));
    const char *path = text("%s/tenants/" TENANT ".conf", host->folder), *before = read_text(path);
    assert_fails_with(host_command(host, WORDS("tenant", "set", TENANT, "--reserved", "41MiB")),
                      WORDS("41 MiB reserved on device 0", "only 40 MiB"));
    cr_assert_str_eq(read_text(path), before);
    write_text(path, "[tenant]\nreserved = 0:50MiB\n");
    ASSERT_CONTAINS(json_text(host_tenant(host, TENANT), "error"), "only 40 MiB");
    host_set(host, "owner", WORDS("--reserved", "50MiB"));
    ASSERT_EVENTUALLY(json_is_null(json_object_get(host_tenant(host, TENANT), "error")));
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("tenant", "list")))->out, "0: 50 MiB");
    /* It holds with no swap too. */
    assert_status(notebook_start(host, 40, NULL), EXIT_FAILURE);
    assert_passes(notebook_open(host, 30, NULL));
    host_stop(host);
}
