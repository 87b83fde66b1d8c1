/* `vgpu sidecar`. tests/deployment has what needs pods. */
#include <signal.h>
#include <unistd.h>

#include "codec/base/http.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(sidecar);

#define TWO_DEVICES WORDS("VGPU_SOFT_DEVICES=2")

struct sidecar {
    const char *socket;
    const char *const *words, *const *variables;
    const char *const *for_program; /* the variables that make a client use it */
    struct process *process;
};

static struct process *check(const struct sidecar *sidecar, const char *what)
{
    return run(WORDS(built("bin/vgpu"), "sidecar", "--socket", sidecar->socket, "--check", what),
               NULL);
}

static void restart(struct sidecar *sidecar)
{
    if (sidecar->process) {
        kill(sidecar->process->pid, SIGKILL);
        process_wait(sidecar->process);
    }
    sidecar->process = process_start(sidecar->words, sidecar->variables);
    ASSERT_EVENTUALLY(strstr(read_text(sidecar->process->err_path), "serving on"));
}

static struct sidecar start(const char *name, const char *hosts, const char *credentials,
                            const char *const *flags)
{
    struct sidecar sidecar = {.socket = scratch(text("%s/sidecar.sock", name))};
    sidecar.words =
        join_words(WORDS(built("bin/vgpu"), "sidecar", "--socket", sidecar.socket), flags);
    sidecar.variables = join_words(
        WORDS(text("VGPU_HOST=%s", hosts), text("VGPU_CREDENTIALS=%s", credentials)), NULL);
    sidecar.for_program = join_words(
        WORDS(text("VGPU_HOST=unix:%s", sidecar.socket), "VGPU_CREDENTIALS", "VGPU_TIMEOUT=60"),
        NULL);
    restart(&sidecar);
    return sidecar;
}

static const char *stop(const struct sidecar *sidecar)
{
    kill(sidecar->process->pid, SIGTERM);
    const char *log = assert_succeeds(sidecar->process)->err;
    cr_assert(!exists(sidecar->socket));
    return log;
}

/* Another host with the same CA and tenants. */
static struct host *twin_of(const struct host *host)
{
    struct host *twin = keep(calloc(1, sizeof *twin), free);
    *twin = (struct host){.folder = scratch("twin"), .credentials = host->credentials};
    assert_succeeds(run(WORDS("/bin/cp", "-r", host->folder, twin->folder), NULL));
    return twin;
}

static long long count_sessions(const struct host *host)
{
    return json_number(host_ask(host, "status"), "sessions");
}

static const char *devices_of(const struct host *host, const struct sidecar *sidecar)
{
    return assert_succeeds(
               client_start(host, WORDS(cuda_program("scenario"), "devices"), sidecar->for_program))
        ->out;
}

Test(sidecar, a_program_needs_no_credentials_and_outlives_the_sidecar)
{
    struct host *host = host_start(NULL);
    struct sidecar sidecar =
        start("pod", host->address, host->credentials, WORDS("--pod", "team/job\"\n1"));
    struct process *over_shm = client_ready(host, "hold", sidecar.for_program);
    struct process *over_tls =
        client_ready(host, "hold",
                     join_words(sidecar.for_program,
                                WORDS("VGPU_TRANSPORT=tls", "VGPU_STRIPES=1", "VGPU_LOG=info")));
    ASSERT_EVENTUALLY(strstr(read_text(over_tls->err_path), "opened stripe 1"));
    const json_t *first = json_array_get(host_ask(host, "sessions"), 0);
    cr_assert_str_eq(json_text(first, "transport"), "shm");
    cr_assert_str_eq(json_text(first, "namespace"), "team");
    cr_assert_str_eq(json_text(first, "pod"), "job\"\\x0a1");
    ASSERT_CONTAINS(host_command(host, WORDS("sessions"))->out, "team/job");
    assert_serves(host, WORDS(sidecar.for_program[0])); /* with credentials that it needn't have */
    stop(&sidecar);
    assert_passes(over_shm);
    assert_passes(over_tls);
    host_stop(host);
}

Test(sidecar, a_program_learns_its_hosts_version_before_init)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_VERSION=13.2"));
    struct sidecar sidecar = start("pod", host->address, host->credentials, NULL);
    const char *const *words = WORDS(cuda_program("versions"), "version", "nvml", "init");
    cr_assert_str_eq(assert_succeeds(client_start(host, words, sidecar.for_program))->out,
                     "13020 13020 0 ");
    stop(&sidecar);
    host_stop(host);
}

Test(sidecar, a_program_with_no_credentials_is_told_what_is_missing)
{
    struct host *host = host_start(NULL);
    assert_refused(host, WORDS(text("VGPU_HOST=unix:%s", host->socket), "VGPU_CREDENTIALS"),
                   WORDS("no credentials are set; set VGPU_CREDENTIALS"));
    assert_refused(host, WORDS("VGPU_HOST=unix:none.sock", "VGPU_CREDENTIALS", "VGPU_TIMEOUT=1"),
                   WORDS("no sidecar answers at unix:none.sock"));
    host_stop(host);
}

Test(sidecar, pods_spread_over_hosts_and_devices_and_each_keeps_its_place)
{
    struct host *hosts[2] = {host_create("host")};
    hosts[1] = twin_of(hosts[0]);
    host_serve(hosts[0], NULL, TWO_DEVICES);
    host_serve(hosts[1], NULL, NULL);
    const char *down;
    wire_listen(-1, &down);
    const char *list = text("%s, %s,%s,", hosts[0]->address, down, hosts[1]->address);
    struct sidecar pods[3];
    for (size_t i = 0; i < VGPU_COUNT(pods); i++) {
        pods[i] = start(text("pod%zu", i), list, hosts[0]->credentials, NULL);
        client_ready(hosts[0], "hold", pods[i].for_program);
    }
    const json_t *devices = json_object_get(host_ask(hosts[0], "status"), "device_details");
    for (size_t i = 0; i < 2; i++)
        cr_assert_gt(json_number(json_array_get(devices, i), "used_bytes"), 0);
    cr_assert_eq(count_sessions(hosts[1]), 1);

    /* Its device is now the busiest of the three. */
    client_ready(hosts[0], "hold", pods[0].for_program);
    const char *before = devices_of(hosts[0], &pods[0]);
    cr_assert_eq(count_occurrences(before, "\n"), 1);
    restart(&pods[0]);
    cr_assert_str_eq(devices_of(hosts[0], &pods[0]), before);
    cr_assert(!strstr(stop(&pods[0]), "chose"));
    host_stop(hosts[0]);
    host_stop(hosts[1]);
}

Test(sidecar, a_pod_stays_on_a_full_host_and_leaves_one_that_is_down_or_broken)
{
    struct host *near = host_create("host"), *far = twin_of(near);
    const char *driver = scratch("driver.so");
    cr_assert(symlink(built("lib/vgpu/soft/libcuda.so.1"), driver) == 0);
    host_serve(near, WORDS("--driver", driver, "--spare-worker", "no", "--max-sessions", "1"),
               NULL);
    host_serve(far, NULL, NULL);
    const char *list = text("%s,unix:%s", far->address, near->socket);
    struct sidecar pod = start("pod", list, near->credentials, NULL);
    struct process *first = client_ready(near, "hold", pod.for_program);
    cr_assert_eq(count_sessions(near), 1);
    assert_refused(near, pod.for_program, WORDS("got no session", "the host is full"));
    assert_succeeds(check(&pod, "ready"));
    assert_passes(first);
    host_await_idle(near);

    cr_assert(unlink(driver) == 0 && symlink(built("tests/e2e/libfailing_driver.so"), driver) == 0);
    assert_serves(near, pod.for_program);
    cr_assert_eq(json_number(host_ask(far, "status"), "sessions_started"), 1);
    host_stop(far);
    assert_refused(near, pod.for_program, WORDS("GPU driver failed"));
    cr_assert(unlink(driver) == 0 && symlink(built("lib/vgpu/soft/libcuda.so.1"), driver) == 0);
    assert_serves(near, pod.for_program);
    ASSERT_CONTAINS(stop(&pod), "cannot take the pod's new sessions");
    kill(near->daemon->pid, SIGTERM);
    assert_succeeds(near->daemon);
}

Test(sidecar, processes_that_start_together_go_to_one_host_even_if_they_fill_it)
{
    struct host *near = host_create("host"), *far = twin_of(near);
    host_serve(near, WORDS("--spare-worker", "no", "--max-sessions", "1"), NULL);
    host_serve(far, NULL, NULL);
    const char *list = text("%s,unix:%s", far->address, near->socket);
    struct sidecar pod = start("pod", list, near->credentials, NULL);
    struct process *ranks[6];
    kill(near->daemon->pid, SIGSTOP); /* so that all are waiting when it answers */
    for (size_t i = 0; i < VGPU_COUNT(ranks); i++) {
        ranks[i] = client_start(near, WORDS(cuda_program("scenario"), "hold"),
                                join_words(pod.for_program, WORDS("VGPU_LOG=info")));
    }
    for (size_t i = 0; i < VGPU_COUNT(ranks); i++)
        ASSERT_EVENTUALLY(strstr(read_text(ranks[i]->err_path), "asking the sidecar"));
    kill(near->daemon->pid, SIGCONT);
    for (size_t i = 0; i < VGPU_COUNT(ranks); i++)
        ASSERT_EVENTUALLY(!is_running(ranks[i]->pid) || *read_text(ranks[i]->out_path));
    cr_assert_eq(count_sessions(near) * count_sessions(far), 0, "%s", stop(&pod));
    cr_assert_gt(count_sessions(near) + count_sessions(far), 0);
    host_stop(near);
    host_stop(far);
}

static struct process *start_waiting(const struct host *host, const struct sidecar *sidecar,
                                     const char *line)
{
    struct process *client =
        client_start(host, WORDS(cuda_program("versions"), "version", "init"),
                     join_words(sidecar->for_program, WORDS("VGPU_WAIT=5min")));
    ASSERT_EVENTUALLY(strstr(read_text(client->err_path), line));
    return client;
}

Test(sidecar, a_new_pod_that_waits_learns_the_version_and_takes_the_first_host_with_room)
{
    struct host *full = host_create("host"), *other = twin_of(full);
    host_serve(full, WORDS("--max-sessions", "1"), WORDS("VGPU_SOFT_VERSION=13.2"));
    host_serve(other, WORDS("--max-sessions", "1"), WORDS("VGPU_SOFT_VERSION=13.2"));
    struct host *hosts[] = {full, other};
    struct process *holders[] = {client_ready(full, "hold", NULL),
                                 client_ready(other, "hold", NULL)};
    struct sidecar sidecar =
        start("pod", text("%s,%s", full->address, other->address), full->credentials, NULL);
    struct process *first = start_waiting(full, &sidecar, "as number 1 in the queue");
    size_t passed_over = json_number(host_ask(full, "status"), "waiting") ? 1 : 0;
    struct process *second = start_waiting(full, &sidecar, "waiting for a");
    assert_passes(holders[passed_over]);
    cr_assert_str_eq(assert_succeeds(first)->out, "13020 0 ");
    cr_assert_str_eq(assert_succeeds(second)->out, "13020 0 ");
    cr_assert_eq(count_sessions(hosts[!passed_over]), 1);
    assert_passes(holders[!passed_over]);
    stop(&sidecar);
    host_stop(full);
    host_stop(other);
}

Test(sidecar, a_program_that_waits_for_a_host_is_told_why)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_VERSION=13.2"));
    assert_succeeds(host_command(host, WORDS("drain")));
    struct sidecar sidecar = start("pod", host->address, host->credentials, NULL);
    struct process *client = start_waiting(host, &sidecar, "waiting for a host: ");
    ASSERT_CONTAINS(read_text(client->err_path), "is draining");
    assert_succeeds(host_command(host, WORDS("undrain")));
    cr_assert_str_eq(assert_succeeds(client)->out, "13020 0 ");
    stop(&sidecar);
    host_stop(host);
}

Test(sidecar, requirements_that_no_host_can_meet_are_explained_at_once)
{
    keep_usual_words();
    struct host *host = host_start(TWO_DEVICES);
    host_set(host, TENANT, WORDS("--memory", "1GiB"));
    static const char *const WISHES[][2] = {{"--gpus=3", "cannot give 3 GPUs"},
                                            {"--model=H100", "of the model H100"},
                                            {"--memory=2Gi", "with 2 GiB free"}};
    for (size_t i = 0; i < VGPU_COUNT(WISHES); i++) {
        struct sidecar pod = start("pod", host->address, host->credentials, WORDS(WISHES[i][0]));
        assert_fails_with(check(&pod, "ready"),
                          WORDS(WISHES[i][1], "software device with 1 GiB free"));
        assert_refused(host, join_words(pod.for_program, WORDS("VGPU_TIMEOUT=1000")),
                       WORDS(WISHES[i][1]));
        stop(&pod);
    }
    struct sidecar pod =
        start("pod", host->address, host->credentials, WORDS("--gpus=all", "--model="));
    cr_assert_eq(count_occurrences(devices_of(host, &pod), "\n"), 2);
    stop(&pod);
    pod = start("pod", host->address, host->credentials, NULL);
    cr_assert_eq(count_occurrences(devices_of(host, &pod), "\n"), 1,
                 "it kept the choice for other requirements");
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 2);
    host_stop(host);
}

Test(sidecar, no_session_gets_a_device_that_is_not_its_tenants)
{
    struct host *host = host_start(TWO_DEVICES);
    host_set(host, TENANT, WORDS("--devices", "1"));
    const json_t *devices = json_object_get(host_ask(host, "status"), "device_details");
    Vgpu__Hello hello = VGPU__HELLO__INIT;
    hello.oldest_version = hello.newest_version = VGPU_PROTOCOL_NEWEST;
    hello.devices = (char *[]){(char *)json_text(json_array_get(devices, 0), "uuid")};
    hello.n_devices = 1;
    SSL *tls = wire_log_in(host, wire_connect(host->address));
    wire_send_message(tls, VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello.base);
    const Vgpu__Refusal *refusal = wire_receive_message(tls, VGPU__CONTROL_METHOD__CONTROL_REFUSAL,
                                                        &vgpu__refusal__descriptor);
    ASSERT_CONTAINS(refusal->text, text("has no device %s", hello.devices[0]));

    hello.query = true;
    tls = wire_log_in(host, wire_connect(host->address));
    wire_send_message(tls, VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello.base);
    const Vgpu__Capacity *capacity = wire_receive_message(
        tls, VGPU__CONTROL_METHOD__CONTROL_CAPACITY, &vgpu__capacity__descriptor);
    cr_assert_eq(capacity->n_devices, 1);
    cr_assert_str_eq(capacity->devices[0]->uuid, json_text(json_array_get(devices, 1), "uuid"));
    host_stop(host);
}

Test(sidecar, it_carries_word_of_a_programs_death_and_of_a_sessions_end)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--grace", "24h", "--sessions", "1"));
    cr_assert_eq(unlink(host->socket), 0); /* as from another machine */
    struct sidecar pod = start("pod", host->address, host->credentials, NULL);
    kill(client_ready(host, "hold", pod.for_program)->pid, SIGKILL);
    ASSERT_EVENTUALLY(count_sessions(host) == 0);

    /* A restarted sidecar can't see this one die, so it takes the host's liveness check. */
    struct process *unseen = client_ready(host, "hold", pod.for_program);
    restart(&pod);
    kill(unseen->pid, SIGKILL);
    ASSERT_EVENTUALLY(!is_running(unseen->pid) &&
                      strstr(host_command(host, WORDS("sessions"))->out, "suspended"));
    struct process *last = client_ready(host, "hold", pod.for_program);

    assert_succeeds(host_command(host, WORDS("kill", "--tenant", TENANT)));
    ASSERT_CONTAINS(process_wait(last)->err, "operator");
    stop(&pod);
    host_stop(host);
}

Test(sidecar, it_takes_up_renewed_credentials_and_keeps_good_ones_over_bad)
{
    struct host *host = host_create("host");
    host_add_tenant(host, "other", NULL);
    host_serve(host, NULL, NULL);
    const char *path = scratch("current.pem");
    struct sidecar pod = start("pod", host->address, path, WORDS("--health", "127.0.0.1:0"));
    char address[64];
    cr_assert_eq(sscanf(strstr(read_text(pod.process->err_path), "are at"), "are at %63s", address),
                 1);
    assert_succeeds(check(&pod, "live"));
    assert_fails_with(check(&pod, "ready"), WORDS("cannot read", path));
    int silent[VGPU_HTTP_CONNECTION_MAX];
    for (size_t i = 0; i < VGPU_COUNT(silent); i++)
        silent[i] = wire_connect(address);
    ASSERT_CONTAINS(wire_get_from(address, "/healthz"), " 200 ");
    cr_assert(!wire_is_open(silent[0]), "the oldest connection must have made way");
    ASSERT_CONTAINS(wire_get_from(address, "/readyz"), " 503 ");

    write_text(path, read_text(host->credentials));
    assert_succeeds(check(&pod, "ready"));
    ASSERT_CONTAINS(wire_get_from(address, "/readyz"), " 200 ");
    write_text(path, "-----BEGIN CERTIFICATE-----\ncut short");
    assert_serves(host, pod.for_program);

    assert_succeeds(host_command(
        host, WORDS("tenant", "add", "other", "--renew", "--out", scratch("new.pem"))));
    cr_assert_eq(rename(scratch("new.pem"), path), 0);
    assert_serves(host, pod.for_program);
    ASSERT_CONTAINS(host_log(host), "event=\"admit\" session=\"2\" tenant=\"other\"");
    cr_assert_eq(count_occurrences(stop(&pod), "keeping the old credentials"), 1);
    host_stop(host);
}

Test(sidecar, bad_settings_are_named_and_no_file_or_live_socket_is_replaced)
{
    const char *vgpu = built("bin/vgpu");
    static const char *const FLAGS[][2] = {
        {"--gpus=0", "--gpus cannot be \"0\""}, {"--gpus=65", "from 1 to 64"},
        {"--memory=8", "such as 8Gi"},          {"--pod=job", "NAMESPACE/NAME"},
        {"--health", "--health needs a value"}, {"--gpu=1", "there is no flag --gpu=1"}};
    for (size_t i = 0; i < VGPU_COUNT(FLAGS); i++) {
        struct process *process = run(WORDS(vgpu, "sidecar", "--socket=s", FLAGS[i][0]), NULL);
        assert_status(assert_fails_with(process, WORDS(FLAGS[i][1])), 2);
    }
    assert_fails_with(run(WORDS(vgpu, "sidecar", "--socket=s"), NULL), WORDS("no host is set"));
    assert_fails_with(run(WORDS(vgpu, "sidecar", "--socket=s"), WORDS("VGPU_HOST=a,b:c")),
                      WORDS("\"b:c\" is not a host's address"));

    struct sidecar pod = start("pod", "unix:none.sock", "none.pem", NULL);
    assert_fails_with(run(pod.words, pod.variables), WORDS("another program is listening"));
    stop(&pod);
    assert_fails_with(check(&pod, "live"), WORDS("no sidecar answers"));
    write_text(pod.socket, "mine");
    assert_fails_with(run(pod.words, pod.variables), WORDS("is not a socket"));
    cr_assert_str_eq(read_text(pod.socket), "mine");
}
