#include "tests/e2e/harness/host.h"

#include <inttypes.h>
#include <signal.h>

struct process *host_command(const struct host *host, const char *const *words)
{
    const char *const *command = join_words(WORDS(built("bin/vgpu-host")), words);
    return run(join_words(command, WORDS("--dir", host->folder)), NULL);
}

static const char *ucx_back_end;

void use_ucx(const char *back_end)
{
    if (!exists(built("lib/vgpu/libvgpu-ucx.so")))
        SKIP("this build has no ucx plug-in");
    ucx_back_end = back_end;
    setenv("UCX_TLS", back_end, 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    /* UCX is not built with the sanitizer, and at exit its destructor passes its own idle thread.
     */
    const char *options = getenv("TSAN_OPTIONS"), *known = scratch("races");
    write_text(known, "race:libucs.so\n");
    setenv("TSAN_OPTIONS", text("suppressions=%s:%s", known, options ? options : ""), 1);
    /* It keeps pointers in pools that the leak check doesn't search, and a worker could not read a
     * list of exceptions. The transport's unit tests, which destroy it, are checked. */
    setenv("ASAN_OPTIONS", text("%s:detect_leaks=0", getenv("ASAN_OPTIONS")), 1);
}

const char *const *tested_transports(void)
{
    static const char *const USUAL[] = {"shm", "tls", NULL}, *const UCX[] = {"ucx", NULL};
    return ucx_back_end ? UCX : USUAL;
}

struct host *host_create(const char *name)
{
    const char *asked_for = getenv("TEST_UCX");
    if (asked_for && !ucx_back_end)
        use_ucx(asked_for);
    struct host *host = keep(calloc(1, sizeof *host), free);
    host->folder = scratch(name);
    host->credentials = text("%s.pem", host->folder);
    assert_succeeds(host_command(host, WORDS("init")));
    assert_succeeds(host_command(host, WORDS("tenant", "add", TENANT, "--out", host->credentials)));
    if (ucx_back_end)
        host_set(host, TENANT, WORDS("--transports", "shm,tls,ucx"));
    return host;
}

const char *host_add_tenant(const struct host *host, const char *name, const char *const *flags)
{
    const char *file = scratch(text("%s.%" PRId64 ".pem", name, vgpu_now()));
    assert_succeeds(
        host_command(host, join_words(WORDS("tenant", "add", name, "--out", file), flags)));
    return text("VGPU_CREDENTIALS=%s", file);
}

void host_set(const struct host *host, const char *name, const char *const *flags)
{
    assert_succeeds(host_command(host, join_words(WORDS("tenant", "set", name), flags)));
}

json_t *host_tenant(const struct host *host, const char *name)
{
    const json_t *rows = parse_json(host_command(host, WORDS("tenant", "list", "--json"))->out);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (strcmp(json_text(json_array_get(rows, i), "name"), name) == 0)
            return json_array_get(rows, i);
    }
    cr_assert_fail("the tenant %s is not listed", name);
    return NULL;
}

void host_serve(struct host *host, const char *const *flags, const char *const *variables)
{
    const char *const *words =
        join_words(WORDS(built("bin/vgpu-host"), "serve", "--dir", host->folder, "--listen",
                         "127.0.0.1:0", "--driver", "soft"),
                   flags);
    /* UCX shares memory only within a user. A host that is not root's ignores this. */
    if (ucx_back_end && strcmp(ucx_back_end, "tcp") != 0)
        words = join_words(words, WORDS("--worker-user", "root"));
    /* Measuring time asks about streams, after which a lazy device would no longer be lazy. */
    for (size_t i = 0; variables && variables[i]; i++) {
        if (strcmp(variables[i], "VGPU_SOFT_MODE=lazy") == 0)
            words = join_words(words, WORDS("--usage-file", "none"));
    }
    host->daemon = process_start(join_words(host->wrapper, words), variables);
    process_await_output(host->daemon, "Serving");
    json_t *status = host_ask(host, "status");
    host->address = json_text(status, "listen");
    host->socket = json_text(status, "socket");
}

struct host *host_start(const char *const *variables)
{
    struct host *host = host_create("host");
    host_serve(host, NULL, variables);
    return host;
}

void host_stop_after_deaths(struct host *host, size_t deaths)
{
    kill(host->daemon->pid, SIGTERM);
    const char *log = assert_succeeds(host->daemon)->err;
    size_t found = count_occurrences(log, "died of signal") +
                   count_occurrences(log, "exited with status") +
                   count_occurrences(log, "killing worker");
    cr_assert_eq(found, deaths, "%zu workers ended badly, not %zu:\n%s", found, deaths, log);
    cr_assert(!exists(host->socket) && !exists(text("%s/admin.sock", host->folder)));
}

void host_stop(struct host *host)
{
    host_stop_after_deaths(host, 0);
}

json_t *host_ask(const struct host *host, const char *command)
{
    return parse_json(assert_succeeds(host_command(host, WORDS(command, "--json")))->out);
}

static bool is_idle(const struct host *host)
{
    const json_t *status = host_ask(host, "status");
    return json_number(status, "workers") == 0 && json_number(status, "handshakes") == 0;
}

void host_await_idle(const struct host *host)
{
    ASSERT_EVENTUALLY(is_idle(host));
}

/* It may not have closed the last admin call yet, or what it has just handed to a worker. */
size_t host_descriptors(const struct host *host)
{
    size_t least = SIZE_MAX;
    for (int i = 0; i < 20; i++, pause_briefly()) {
        size_t count = count_descriptors(host->daemon->pid);
        least = count < least ? count : least;
    }
    return least;
}

void assert_nothing_left(const struct host *host, size_t descriptors)
{
    host_await_idle(host);
    pid_t daemon = host->daemon->pid;
    ASSERT_EVENTUALLY(count_descriptors(daemon) <= descriptors);
    const json_t *preforked = json_object_get(host_ask(host, "status"), "spare_worker_pid");
    cr_assert_str_eq(read_text(text("/proc/%d/task/%d/children", daemon, daemon)),
                     json_is_null(preforked) ? "" : text("%lld ", json_integer_value(preforked)));
}

pid_t host_worker_of(const struct host *host, const struct process *client)
{
    const json_t *sessions = host_ask(host, "sessions");
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        if (json_number(json_array_get(sessions, i), "client_pid") == client->pid)
            return (pid_t)json_number(json_array_get(sessions, i), "worker_pid");
    }
    cr_assert_fail("process %d has no session", client->pid);
    abort();
}

const char *host_log(const struct host *host)
{
    return read_text(host->daemon->err_path);
}

const char *const *client_variables(const struct host *host, const char *const *more)
{
    return join_words(WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu")),
                            text("VGPU_HOST=%s", host->address ? host->address : ""),
                            text("VGPU_CREDENTIALS=%s", host->credentials)),
                      more);
}

struct process *client_start(const struct host *host, const char *const *words,
                             const char *const *variables)
{
    return process_start(words, client_variables(host, variables));
}

struct process *client_run(const struct host *host, const char *const *words,
                           const char *const *variables)
{
    return process_wait(client_start(host, words, variables));
}

const char *cuda_program(const char *name)
{
    return built(text("tests/cuda/%s", name));
}

struct process *client_ready(const struct host *host, const char *scenario,
                             const char *const *variables)
{
    struct process *client =
        client_start(host, WORDS(cuda_program("scenario"), scenario), variables);
    process_await_output(client, "ready");
    return client;
}

void assert_serves(const struct host *host, const char *const *variables)
{
    assert_passes(client_start(host, WORDS(cuda_program("scenario"), "hold"), variables));
}

void assert_refused(const struct host *host, const char *const *variables, const char *const *parts)
{
    assert_fails_with(client_start(host, WORDS(cuda_program("scenario"), "init"), variables),
                      parts);
}

struct process *assert_passes(struct process *process)
{
    ASSERT_CONTAINS(assert_succeeds(process)->out, "PASSED");
    return process;
}
