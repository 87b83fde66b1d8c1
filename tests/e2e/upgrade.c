/* `vgpu-host upgrade`. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/address.h"
#include "tests/e2e/harness/notebook.h"
#include "tests/e2e/harness/relay.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(upgrade);

#define OVER_TLS "VGPU_TRANSPORT=tls"
#define PATIENT "VGPU_WAIT=5min"
#define FICKLE_HOST built("tests/e2e/fickle_host")

static void upgrade(const struct host *host)
{
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("upgrade")))->out, "Upgraded");
}

static void assert_goes_on(const struct host *host, const char *program, const char *why)
{
    assert_fails_with(host_command(host, WORDS("upgrade", "--program", program)),
                      WORDS("the host goes on", program, why));
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("status")))->out, why);
}

static struct process *await_error(struct process *process, const char *part)
{
    ASSERT_EVENTUALLY(strstr(read_text(process->err_path), part));
    return process;
}

static struct process *start(const struct host *host, const char *const *words,
                             const char *const *variables, const char *first_output)
{
    struct process *client = client_start(host, words, variables);
    process_await_output(client, first_output);
    return client;
}

/* Without `is_whole` it has no worker. */
static const char *install(const char *name, bool is_whole)
{
    const char *tree = scratch(name);
    assert_succeeds(
        run(WORDS("mkdir", "-p", text("%s/bin", tree), text("%s/lib/vgpu", tree)), NULL));
    assert_succeeds(run(WORDS("cp", built("bin/vgpu-host"), text("%s/bin", tree)), NULL));
    cr_assert_eq(symlink(built("lib/vgpu/soft"), text("%s/lib/vgpu/soft", tree)), 0);
    if (is_whole)
        assert_succeeds(
            run(WORDS("cp", built("lib/vgpu/vgpu-worker"), text("%s/lib/vgpu", tree)), NULL));
    return text("%s/bin/vgpu-host", tree);
}

static const char *program_of(pid_t pid)
{
    return keep(realpath(text("/proc/%d/exe", pid), NULL), free);
}

Test(upgrade, running_parked_and_waiting_programs_finish_through_many_and_a_broken_one)
{
    struct host *host = host_create("host");
    const char *single = host_add_tenant(host, "single", WORDS("--sessions", "1"));
    host_serve(host, WORDS("--swap", "1GiB", "--park-after", "1h"),
               WORDS("VGPU_SOFT_MEMORY=400MiB", "VGPU_SOFT_DEVICES=1"));
    assert_serves(host, NULL);
    assert_serves(host, WORDS(single));
    host_await_idle(host);
    size_t descriptors = host_descriptors(host);

    struct relay relay = relay_start(host, 1);
    struct process *parked = notebook_open(host, 60, WORDS(OVER_TLS));
    assert_succeeds(host_park(host, parked));
    const char *const *mixture = WORDS(cuda_program("mixture"));
    struct process *near = start(host, mixture, NULL, "ready"),
                   *far = start(host, mixture, WORDS(relay.variable, OVER_TLS), "ready"),
                   *holder = notebook_open(host, 200, WORDS(single));
    struct process *for_room = await_error(notebook_start(host, 200, WORDS(PATIENT)), "number 1"),
                   *for_session =
                       await_error(notebook_start(host, 1, WORDS(single, PATIENT)), "number 1");

    unsigned long count = test_amount("TEST_UPGRADES", IS_SANITIZED ? 4 : 50);
    for (unsigned long i = 0; i < count; i++) {
        upgrade(host);
        if (i % 10 == 2)
            relay_order(relay, 'c');
    }
    assert_goes_on(host, "/bin/false", "exited with status 1");
    const json_t *status = host_ask(host, "status");
    cr_assert_eq(json_number(status, "upgrades"), (long long)count);
    cr_assert_eq(json_number(status, "pid"), host->daemon->pid);
    cr_assert(json_number(status, "waiting") == 2 && json_number(status, "sessions_started") == 7);
    cr_assert(is_in_state(host, parked, "parked") && is_in_state(host, for_room, "waiting"));
    ASSERT_EVENTUALLY(json_number(session_of(host, far), "resumes") > 0);

    cr_assert_str_empty(assert_passes(near)->err);
    assert_passes(far);
    assert_passes(holder);
    assert_passes(for_room);
    assert_passes(for_session);
    notebook_do(parked, 'w');
    assert_passes(parked);
    assert_ledgers_are_empty(host);
    ASSERT_EVENTUALLY(count_descriptors(host->daemon->pid) <= descriptors);
    host_stop_after_deaths(host, 1); /* the log says how /bin/false exited */
}

Test(upgrade, programs_that_start_and_end_meanwhile_are_all_served)
{
    struct host *host = host_start(NULL);
    for (int round = 0; round < (IS_SANITIZED ? 2 : 10); round++) {
        struct process *command =
            process_start(WORDS(built("bin/vgpu-host"), "upgrade", "--dir", host->folder), NULL);
        for (int i = 0; i < 2 || is_running(command->pid); i++)
            assert_serves(host, i % 2 ? WORDS(OVER_TLS) : NULL);
        assert_succeeds(command);
    }
    host_await_idle(host);
    assert_nothing_left(host, host_descriptors(host));
    host_stop(host);
}

Test(upgrade, a_program_that_cannot_take_over_changes_nothing_and_says_why)
{
    struct host *host = host_create("host");
    const char *lone = install("lone", false);
    host_serve(host, NULL,
               WORDS(text("GOOD_HOST=%s", built("bin/vgpu-host")), text("BAD_HOST=%s", lone)));
    struct process *client = notebook_open(host, 1, WORDS(OVER_TLS));
    write_text(scratch("cut short"), "\177ELF");
    chmod(scratch("cut short"), 0755);
    assert_goes_on(host, scratch("missing"), "No such file");
    assert_goes_on(host, scratch("cut short"), "not a program");
    assert_goes_on(host, "/bin/true", "without saying that it can take over");
    assert_goes_on(host, lone, "cannot find");
    write_text(scratch("lone/lib/vgpu/vgpu-worker"), "");
    assert_goes_on(host, lone, "cannot start");
    unlink(scratch("lone/lib/vgpu/vgpu-worker"));

    const char *path = text("%s/vgpu-host.conf", host->folder), *settings = read_text(path);
    write_text(path, text("%smax_sessions = many\n", settings));
    assert_goes_on(host, built("bin/vgpu-host"), "max_sessions");
    write_text(path, settings);

    assert_goes_on(host, FICKLE_HOST, "cannot find");
    cr_assert_str_eq(program_of(host->daemon->pid), built("bin/vgpu-host"));
    cr_assert_eq(json_number(host_ask(host, "status"), "upgrades"), 0);
    notebook_do(client, 'w');
    assert_serves(host, NULL);
    upgrade(host);
    assert_passes(client);
    host_stop_after_deaths(host, 1); /* the log says how /bin/true exited */
}

Test(upgrade, the_old_program_comes_back_whatever_has_become_of_its_files)
{
    struct host *host = host_create("host");
    const char *old = install("old", true), *other = host_add_tenant(host, "other", NULL);
    assert_succeeds(host_command(host, WORDS("tenant", "revoke", "other")));
    const char *spoil =
        text("cd %s && echo 'later_setting = 1' >>vgpu-host.conf && echo '?' >revoked/other"
             " && echo '?' >tenants/other.conf && rm %s",
             host->folder, scratch("old/lib/vgpu/vgpu-worker"));
    host_serve(host, WORDS("--log-format", "json"),
               WORDS(text("GOOD_HOST=%s", built("bin/vgpu-host")),
                     text("BAD_HOST=%s", built("bin/vgpu-host")), text("MEANWHILE=%s", spoil)));
    assert_succeeds(host_command(host, WORDS("upgrade", "--program", old)));
    struct process *client = notebook_open(host, 1, NULL);
    assert_goes_on(host, FICKLE_HOST, "later_setting");
    ASSERT_CONTAINS(host_log(host), "\"event\":\"upgrade\",\"program\":\"/");
    assert_passes(client);
    assert_serves(host, NULL);
    assert_refused(host, WORDS(other), WORDS("revoked"));
    host_stop(host);
}

Test(upgrade, reaching_the_socket_is_not_enough_to_name_a_program)
{
    struct host *host = host_start(NULL);
    static const char REQUEST[] = "{\"command\": \"upgrade\", \"program\": \"/bin/true\"}\n";
    int fd = vgpu_unix_connect(text("%s/admin.sock", host->folder), VGPU_NEVER);
    wire_send(fd, REQUEST, sizeof REQUEST - 1);
    wire_await_close(fd);
    close(fd);
    upgrade(host);
    cr_assert_eq(json_number(host_ask(host, "status"), "upgrade_attempts"), 1);
    host_stop(host);
}

Test(upgrade, a_trial_that_hangs_holds_up_no_session_and_no_stop)
{
    struct host *host = host_start(NULL);
    struct process *client = client_ready(host, "hold", NULL);
    struct process *command = process_start(
        WORDS(built("bin/vgpu-host"), "upgrade", "--dir", host->folder, "--program", FICKLE_HOST),
        NULL);
    pid_t daemon = host->daemon->pid;
    ASSERT_EVENTUALLY(strstr(run(WORDS("sh", "-c",
                                       text("for p in $(cat /proc/%d/task/%d/children); "
                                            "do readlink /proc/$p/exe; done",
                                            daemon, daemon)),
                                 NULL)
                                 ->out,
                             "fickle_host"));
    assert_fails_with(host_command(host, WORDS("upgrade")), WORDS("under way"));
    kill(client->pid, SIGKILL);
    host_await_idle(host);
    assert_serves(host, NULL);
    host_stop(host);
    assert_status(command, EXIT_FAILURE);
}

Test(upgrade, workers_are_of_the_running_release_until_it_follows_its_link)
{
    struct host *host = host_create("host");
    const char *first = install("1", true), *second = install("2", true);
    host_serve(host, WORDS("--spare-worker", "no"), NULL);
    cr_assert_eq(symlink("1", scratch("current")), 0);
    assert_succeeds(
        host_command(host, WORDS("upgrade", "--program", scratch("current/bin/vgpu-host"))));
    cr_assert_str_eq(program_of(host->daemon->pid), first);

    unlink(scratch("1/lib/vgpu/vgpu-worker"));
    write_text(scratch("1/lib/vgpu/vgpu-worker"), "half installed");
    struct process *client = client_ready(host, "hold", NULL);
    cr_assert(unlink(scratch("current")) == 0 && symlink("2", scratch("current")) == 0);
    upgrade(host);
    cr_assert_str_eq(program_of(host->daemon->pid), second);
    cr_assert_str_eq(read_text(text("/proc/%d/comm", host->daemon->pid)), "vgpu-host\n");
    cr_assert_str_eq(read_text(text("/proc/%d/comm", host_worker_of(host, client))),
                     "vgpu-worker\n");
    assert_passes(client);
    assert_serves(host, NULL);
    host_stop(host);
}

Test(upgrade, workers_get_the_ucx_plug_in_of_the_running_release)
{
    use_ucx("tcp");
    struct host *host = host_create("host");
    const char *program = install("1", true), *folder = scratch("1/lib/vgpu");
    host_serve(host, WORDS("--spare-worker", "no"), NULL);
    assert_succeeds(host_command(host, WORDS("upgrade", "--program", program)));
    assert_succeeds(run(WORDS("cp", built("lib/vgpu/libvgpu-ucx.so"), folder), NULL));
    assert_serves(host, WORDS("VGPU_TRANSPORT=ucx")); /* installed later, and found all the same */
    host_await_idle(host);
    upgrade(host);
    size_t descriptors = host_descriptors(host);
    upgrade(host);
    assert_nothing_left(host, descriptors);

    static const char *const REPLACED[] = {"vgpu-worker", "libvgpu-ucx.so"};
    for (size_t i = 0; i < VGPU_COUNT(REPLACED); i++) {
        cr_assert_eq(unlink(text("%s/%s", folder, REPLACED[i])), 0);
        write_text(text("%s/%s", folder, REPLACED[i]), "half installed");
    }
    assert_serves(host, WORDS("VGPU_TRANSPORT=ucx"));
    host_stop(host);
}

Test(upgrade, keeps_a_drain_last_good_settings_and_sockets_and_takes_other_settings)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--memory", "64MiB"));
    host_serve(host, WORDS("--metrics", "127.0.0.1:0"), NULL);
    struct process *client = notebook_open(host, 40, NULL);
    write_text(text("%s/tenants/" TENANT ".conf", host->folder), "[tenant]\nmemory = lots\n");
    const char *path = text("%s/vgpu-host.conf", host->folder);
    write_text(path, text("%smax_sessions = 9\nsocket = other.sock\n", read_text(path)));
    assert_succeeds(host_command(host, WORDS("drain", "--until-restart", "--message", "new fans")));
    upgrade(host);

    const json_t *status = host_ask(host, "status");
    cr_assert_eq(json_number(status, "max_sessions"), 9);
    cr_assert_str_eq(json_text(status, "socket"), host->socket);
    ASSERT_CONTAINS(host_log(host), "socket has changed, which takes effect only at a restart");
    assert_refused(host, NULL, WORDS("new fans"));
    ASSERT_CONTAINS(wire_get(host, "/metrics"), TENANT);
    cr_assert_eq(notebook_do(client, 'g'), 0);
    cr_assert_eq(count_occurrences(assert_passes(client)->err, "new fans"), 1);
    host_stop(host);
}

Test(upgrade, sessions_are_still_told_why_they_end_and_end_with_their_programs)
{
    struct host *host = host_start(NULL);
    const char *other = host_add_tenant(host, "other", NULL);
    struct process *killed = notebook_open(host, 1, NULL),
                   *dying = notebook_open(host, 1, WORDS(OVER_TLS)),
                   *revoked = notebook_open(host, 1, WORDS(other));
    upgrade(host);
    assert_succeeds(host_command(
        host, WORDS("kill", text("%lld", json_number(session_of(host, killed), "id")))));
    assert_succeeds(host_command(host, WORDS("tenant", "revoke", "other")));
    kill(dying->pid, SIGKILL);
    host_await_idle(host);
    notebook_order(killed, 'w');
    notebook_order(revoked, 'w');
    ASSERT_CONTAINS(process_wait(killed)->err, "killed it");
    ASSERT_CONTAINS(process_wait(revoked)->err, "revoked");
    upgrade(host);
    ASSERT_CONTAINS(client_run(host, WORDS(built("bin/vgpu"), "info"), NULL)->out,
                    "Last session      notebook");
    assert_refused(host, WORDS(other), WORDS("revoked"));
    host_stop(host);
}

Test(upgrade, keeps_exports_caps_and_usage_that_is_not_yet_written)
{
    struct host *host = host_create("host");
    const char *capped = host_add_tenant(host, "capped", WORDS("--cap", "90"));
    host_serve(host, WORDS("--usage-file", scratch("later/usage.db"), "--spare-worker", "no"),
               NULL);
    struct process *busy =
        client_start(host, WORDS(cuda_program("time_slices"), "bursts"), WORDS(capped));
    do
        upgrade(host);
    while (!strstr(read_text(busy->out_path), "ready") && is_running(busy->pid));
    assert_passes(busy);
    host_await_idle(host);
    upgrade(host); /* which also closes the idle tenant's folder, before descriptors are counted */

    struct process *lender =
        start(host, WORDS(cuda_program("lending"), "descriptors_come_and_go"), NULL, "before");
    size_t before = host_descriptors(host);
    notebook_order(lender, '\n');
    process_await_output(lender, "a copy is open");
    upgrade(host);
    cr_assert_gt(host_descriptors(host), before);
    notebook_order(lender, '\n');
    process_await_output(lender, "all are closed");
    ASSERT_EVENTUALLY(count_descriptors(host->daemon->pid) <= before);
    notebook_order(lender, '\n');
    assert_passes(lender);

    cr_assert_eq(mkdir(scratch("later"), 0700), 0);
    const json_t *row = json_array_get(
        parse_json(assert_succeeds(host_command(host, WORDS("usage", "--json")))->out), 0);
    cr_assert(strcmp(json_text(row, "tenant"), "capped") == 0 && json_number(row, "sessions") == 1);
    cr_assert_geq(json_number_value(json_object_get(row, "device_seconds")), 0.9);
    host_stop(host);
}
