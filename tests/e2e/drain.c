/* What a drain tells people, and how long it lasts. */
#include <sys/stat.h>
#include <time.h>

#include "tests/e2e/harness/notebook.h"
#include "tests/e2e/harness/relay.h"

SANDBOXED_SUITE(drain);

#define MESSAGE "New driver; 100% \"soon\" %s"
#define DEADLINE "2099-03-04 05:06 UTC"
#define SAID "is draining, and goes down at " DEADLINE " (its operator says: " MESSAGE ")"

static void drain(const struct host *host)
{
    assert_succeeds(
        host_command(host, WORDS("drain", "--message", MESSAGE, "--deadline", DEADLINE)));
}

static void await_error(const struct process *client, const char *part)
{
    ASSERT_EVENTUALLY(strstr(read_text(client->err_path), part));
}

/* Notices keep their order, so once this last one is there, no repeat is still on its way. */
static void assert_told_once(const struct process *client)
{
    await_error(client, "no longer draining");
    const char *errors = read_text(client->err_path);
    cr_assert(count_occurrences(errors, SAID) == 1 && count_occurrences(errors, "\n") == 2, "%s",
              errors);
}

static bool is_draining(const struct host *host)
{
    return json_is_true(json_object_get(host_ask(host, "status"), "draining"));
}

static void restart(struct host *host)
{
    host_stop(host);
    host_serve(host, NULL, NULL);
}

static void check_parked_program(struct host *host, const char *transport)
{
    struct process *client = notebook_open(host, 8, WORDS(text("VGPU_TRANSPORT=%s", transport)));
    assert_succeeds(host_park(host, client));
    drain(host);
    await_error(client, SAID);
    drain(host);
    assert_succeeds(host_command(host, WORDS("drain")));
    assert_succeeds(host_command(host, WORDS("undrain")));
    assert_told_once(client);
    cr_assert(is_in_state(host, client, "parked"));
    notebook_do(client, 'w');
    assert_passes(client);
}

Test(drain, that_times_out_names_the_people_who_are_left)
{
    struct host *host = host_start(NULL);
    struct process *client =
        client_ready(host, "hold", WORDS(host_add_tenant(host, TENANT, WORDS("--user", "u1"))));
    assert_fails_with(host_command(host, WORDS("drain", "--timeout", "1s")),
                      WORDS("(scenario of u1 in " TENANT ", pid "));
    assert_passes(client);
    host_stop(host);
}

Test(drain, a_parked_program_is_told_once_and_sleeps_on)
{
    struct host *host = host_create("host");
    host_serve_with_swap(host, "1GiB", NULL);
    for (const char *const *transport = tested_transports(); *transport; transport++)
        check_parked_program(host, *transport);
    host_stop(host);
}

Test(drain, a_program_is_told_over_ucx)
{
    use_ucx("tcp");
    struct host *host = host_create("host");
    host_serve_with_swap(host, "1GiB", NULL);
    check_parked_program(host, "ucx");
    host_stop(host);
}

/* The first break takes its control connection for good. */
Test(drain, a_program_that_was_away_is_told_once_however_often_it_comes_back)
{
    struct host *host = host_start(NULL);
    struct relay relay = relay_start(host, 0);
    struct process *client =
        client_ready(host, "hold", WORDS(relay.variable, "VGPU_TRANSPORT=tls"));
    for (int i = 0; i < 2; i++) {
        relay_order(relay, 'd');
        ASSERT_EVENTUALLY(is_in_state(host, client, "suspended"));
        drain(host);
        relay_order(relay, 'u');
        ASSERT_EVENTUALLY(is_in_state(host, client, "active"));
        await_error(client, SAID);
    }
    assert_succeeds(host_command(host, WORDS("undrain")));
    assert_told_once(client);
    assert_passes(client);
    host_stop(host);
}

Test(drain, the_refused_the_queued_and_smi_see_it_with_or_without_a_sidecar)
{
    struct host *host = host_start(NULL);
    drain(host);
    struct process *sidecar =
        client_start(host, WORDS(built("bin/vgpu"), "sidecar", "--socket", scratch("socket")),
                     WORDS("LD_LIBRARY_PATH"));
    await_error(sidecar, "serving on");
    const char *const *in_pod =
        WORDS(text("VGPU_HOST=unix:%s", scratch("socket")), "VGPU_CREDENTIALS", "VGPU_TIMEOUT=1");
    assert_refused(host, NULL, WORDS(SAID, "VGPU_HOST"));
    struct process *queued[2];
    for (size_t i = 0; i < VGPU_COUNT(queued); i++) {
        const char *const *variables = i ? in_pod : NULL;
        queued[i] = client_start(host, WORDS(cuda_program("scenario"), "init"),
                                 join_words(WORDS("VGPU_WAIT=5min"), variables));
        await_error(queued[i], SAID);
        ASSERT_CONTAINS(
            assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "smi"), variables))->out,
            "The host " SAID ".\n");
    }
    assert_succeeds(host_command(host, WORDS("undrain")));
    assert_passes(queued[0]);
    assert_passes(queued[1]);
    host_stop(host);
}

Test(drain, it_outlasts_a_restart_unless_it_was_only_for_the_stop)
{
    struct host *host = host_start(NULL);
    assert_succeeds(host_command(host, WORDS("drain", "--until-restart")));
    restart(host);
    cr_assert(!is_draining(host));
    drain(host);
    assert_succeeds(host_command(host, WORDS("drain", "--until-restart")));
    restart(host);
    assert_refused(host, NULL, WORDS(SAID));
    ASSERT_CONTAINS(host_log(host), "vgpu-host undrain");
    ASSERT_CONTAINS(host_command(host, WORDS("status"))->out, DEADLINE "\nMessage   " MESSAGE);
    assert_succeeds(host_command(host, WORDS("undrain")));
    restart(host);
    assert_serves(host, NULL);

    write_text(text("%s/drain.json", host->folder), "{\"mess");
    restart(host);
    cr_assert(is_draining(host));
    host_stop(host);
    assert_succeeds(host_command(host, WORDS("undrain")));
    host_serve(host, NULL, NULL);
    cr_assert(!is_draining(host));
    host_stop(host);
}

/* A folder in the file's place stops even root. */
Test(drain, it_works_and_says_so_where_it_cannot_be_recorded)
{
    struct host *host = host_start(NULL);
    cr_assert(mkdir(text("%s/drain.json", host->folder), 0700) == 0);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("drain")))->err,
                    "a restart will forget this");
    ASSERT_CONTAINS(host_command(host, WORDS("status"))->out, "or a restart");
    assert_fails_with(host_command(host, WORDS("undrain")), WORDS("drain.json", "next start"));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(drain, a_message_stays_text_and_a_deadline_ends_nothing)
{
    struct host *host = host_start(NULL);
    struct process *client = client_ready(host, "hold", NULL);
    assert_fails_with(host_command(host, WORDS("drain", "--message", text("%0301d", 0))),
                      WORDS("300 bytes"));
    for (const char *const *bad = WORDS("soon", "2020-01-01 10:00", "2099-02-30 10:00", "25:00");
         *bad; bad++)
        assert_fails_with(host_command(host, WORDS("drain", "--deadline", *bad)),
                          WORDS(*bad, "2h"));
    cr_assert(!is_draining(host));
    assert_succeeds(host_command(host, WORDS("drain", "--message", text("%0300d", 0))));
    await_error(client, text("%0300d)", 0));
    assert_succeeds(host_command(host, WORDS("drain", "--deadline", "00:00")));
    long long left = json_number(host_ask(host, "status"), "drain_deadline") - time(NULL);
    cr_assert(left > -60 && left <= 25LL * 3600);
    assert_fails_with(
        host_command(host, WORDS("drain", "--message", "a\x1b[2J\nb\xff\xc3\xa9", "--deadline",
                                 "1s", "--timeout", "1s")),
        WORDS(text("left: 1 (scenario of " TENANT ", pid %d, at ", client->pid), "active); "));
    ASSERT_CONTAINS(assert_passes(client)->err, "a\\x1b[2J b\\xff\xc3\xa9)");
    host_stop(host);
}
