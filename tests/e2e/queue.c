/* VGPU_WAIT. */
#include <signal.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(queue);

#define LONG_WAIT "VGPU_WAIT=5min"

static void await_place(const struct process *client, int number)
{
    const char *line = text("as number %d in the queue", number);
    ASSERT_EVENTUALLY(strstr(read_text(client->err_path), line));
}

static struct process *join(const struct host *host, const char *scenario,
                            const char *const *variables, int place)
{
    struct process *client = client_start(host, WORDS(cuda_program("scenario"), scenario),
                                          join_words(WORDS(LONG_WAIT), variables));
    await_place(client, place);
    return client;
}

static long long waiting(const struct host *host)
{
    return json_number(host_ask(host, "status"), "waiting");
}

static struct host *start_with_one_session(void)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--max-sessions", "1"), NULL);
    return host;
}

Test(queue, tenants_take_turns_by_weight_and_nobody_goes_ahead)
{
    struct host *host = start_with_one_session();
    const char *heavy = host_add_tenant(host, "heavy", WORDS("--weight", "3"));
    struct process *holder = client_ready(host, "hold", NULL);
    struct process *light_1 = join(host, "hold", NULL, 1), *light_2 = join(host, "hold", NULL, 2);
    struct process *heavy_1 = join(host, "hold", WORDS(heavy), 1),
                   *heavy_2 = join(host, "hold", WORDS(heavy), 2);
    await_place(light_2, 4);
    const json_t *last = json_array_get(host_ask(host, "sessions"), 4);
    cr_assert_str_eq(json_text(last, "state"), "waiting");
    cr_assert(json_number(last, "client_pid") == light_2->pid && json_number(last, "place") == 4);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out, "waiting");
    struct process *order[] = {heavy_1, heavy_2, light_1, light_2};
    for (size_t i = 0; i < VGPU_COUNT(order); i++) {
        assert_passes(holder);
        if (!i)
            assert_refused(host, NULL, WORDS("the host is full"));
        process_await_output(holder = order[i], "ready");
        cr_assert_eq(waiting(host), (long long)(VGPU_COUNT(order) - 1 - i));
    }
    assert_passes(holder);
    host_stop(host);
}

Test(queue, a_tenant_at_its_limit_holds_up_no_other_and_is_refused_in_the_end)
{
    struct host *host = host_start(NULL);
    const char *other = host_add_tenant(host, "other", NULL);
    host_set(host, TENANT, WORDS("--sessions", "1"));
    struct process *holder = client_ready(host, "hold", NULL),
                   *patient = join(host, "init", NULL, 1);
    assert_serves(host, WORDS(other));
    struct process *hasty = process_wait(join(host, "init", WORDS("VGPU_WAIT=1s"), 2));
    cr_assert_neq(hasty->status, 0);
    ASSERT_CONTAINS(hasty->err, "refused the session: the tenant research is at its limit");
    assert_passes(holder);
    assert_passes(patient);
    host_stop(host);
}

Test(queue, a_signal_leaves_it_even_if_the_program_handles_that)
{
    struct host *host = host_start(NULL);
    assert_succeeds(host_command(host, WORDS("drain")));
    struct process *killed = join(host, "init", NULL, 1),
                   *handling = join(host, "interruptible", NULL, 2);
    kill(killed->pid, SIGKILL);
    await_place(handling, 1);
    kill(handling->pid, SIGUSR1);
    process_await_output(handling, "signal");
    cr_assert_eq(waiting(host), 1);
    /* One that comes between two pauses is missed, and a user would press the key again. */
    ASSERT_EVENTUALLY(kill(handling->pid, SIGINT) == 0 && !is_running(handling->pid));
    ASSERT_CONTAINS(process_wait(handling)->err, "a signal ended the wait");
    ASSERT_EVENTUALLY(waiting(host) == 0);
    host_stop(host);
}

Test(queue, it_outlasts_a_drain_and_a_restart)
{
    struct host *host = host_start(NULL);
    assert_succeeds(host_command(host, WORDS("drain", "--until-restart")));
    struct process *client = join(host, "init", WORDS(text("VGPU_HOST=unix:%s", host->socket)), 1);
    host_stop(host);
    host_serve(host, NULL, NULL);
    assert_passes(client);
    host_stop(host);
}

Test(queue, a_sidecar_passes_the_place_on)
{
    struct host *host = start_with_one_session();
    struct process *holder = client_ready(host, "hold", NULL);
    struct process *sidecar =
        client_start(host, WORDS(built("bin/vgpu"), "sidecar", "--socket", scratch("socket")),
                     WORDS("LD_LIBRARY_PATH"));
    ASSERT_EVENTUALLY(strstr(read_text(sidecar->err_path), "serving on"));
    const char *const *in_pod =
        WORDS(text("VGPU_HOST=unix:%s", scratch("socket")), "VGPU_CREDENTIALS");
    struct process *leaving = join(host, "init", in_pod, 1),
                   *staying = join(host, "init", in_pod, 2);
    kill(leaving->pid, SIGKILL);
    await_place(staying, 1);
    assert_passes(holder);
    assert_passes(staying);
    host_stop(host);
}

Test(queue, a_waiter_whose_authority_was_removed_gets_no_session)
{
    struct host *host = host_create("host"), *former = host_create("former");
    const char *authorities = text("%s/ca.crt", host->folder), *own = read_text(authorities);
    write_text(authorities, text("%s%s", own, read_text(text("%s/ca.crt", former->folder))));
    write_text(scratch("former.pem"), text("%s%s", read_text(former->credentials), own));
    host_serve(host, WORDS("--max-sessions", "1"), NULL);
    struct process *holder = client_ready(host, "hold", NULL),
                   *removed = join(host, "init",
                                   WORDS(text("VGPU_CREDENTIALS=%s", scratch("former.pem"))), 1),
                   *trusted = join(host, "init", NULL, 2);
    write_text(authorities, own);
    ASSERT_EVENTUALLY(strstr(host_log(host), "read the certificates again"));
    assert_passes(holder);
    cr_assert_neq(process_wait(removed)->status, 0);
    ASSERT_CONTAINS(removed->err, "no longer accepts this certificate");
    assert_passes(trusted);
    host_stop(host);
}

Test(queue, a_bad_time_is_named)
{
    assert_fails_with(
        process_start(WORDS(built("bin/vgpu"), "run", "--wait", "soon", "--", "true"), NULL),
        WORDS("soon", "such as 90s"));
}
