/* Clients, workers, the daemon and its commands, killed at any moment. */
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/common/worker_ipc.h"
#include "proto/control.pb-c.h"
#include "tests/e2e/harness/host.h"
#include "tests/support/random.h"

SANDBOXED_SUITE(kills);

enum {
    /* The record of how sessions ended fills 200 KiB, and the allocator keeps a little. */
    GROWTH_MAX_KIB = 512,
};

static const char *const TRANSPORTS[] = {"VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls"};

static void dawdle(uint64_t *seed, int64_t most)
{
    int64_t time = (int64_t)random_below(seed, (uint64_t)most);
    nanosleep(&(struct timespec){time / VGPU_SECOND, time % VGPU_SECOND}, NULL);
}

/* One program mixes threads, copies, graphs and callbacks; the other is always in a large copy. */
static struct process *start_victim(const struct host *host, uint64_t *seed)
{
    const char *const *variables = WORDS(TRANSPORTS[random_below(seed, 2)], "VGPU_TIMEOUT=60");
    if (random_below(seed, 8))
        return client_start(host, WORDS(cuda_program("mixture")), variables);
    return client_start(host, WORDS(cuda_program("scenario"), "copy"), variables);
}

/* Half of them die while they start, and half at work. */
static void kill_client(const struct host *host, uint64_t *seed, int64_t start_time)
{
    struct process *victim = start_victim(host, seed);
    bool is_early = random_below(seed, 2);
    if (!is_early)
        process_await_output(victim, "ready");
    dawdle(seed, is_early ? start_time : 20 * VGPU_MILLISECOND);
    kill(victim->pid, SIGKILL);
    assert_status(victim, -SIGKILL);
}

static void kill_worker(const struct host *host, uint64_t *seed)
{
    struct process *victim = start_victim(host, seed);
    process_await_output(victim, "ready");
    pid_t worker = host_worker_of(host, victim);
    dawdle(seed, 20 * VGPU_MILLISECOND);
    kill(worker, SIGKILL);
    process_await_output(victim, "FAILED");
    ASSERT_CONTAINS(assert_status(victim, EXIT_FAILURE)->out, "returned");
}

/* How long a program takes to get to work here. */
static int64_t time_start(const struct host *host)
{
    int64_t began = vgpu_now();
    struct process *client = client_start(host, WORDS(cuda_program("mixture")), NULL);
    process_await_output(client, "ready");
    int64_t took = vgpu_now() - began;
    assert_passes(client);
    return took;
}

static void assert_holds_nothing(const struct host *host, const char *name)
{
    const json_t *tenant = host_tenant(host, name);
    const json_t *device = json_array_get(json_object_get(tenant, "devices"), 0);
    cr_assert_eq(json_number(tenant, "sessions"), 0);
    cr_assert_eq(json_number(tenant, "pinned_bytes"), 0);
    cr_assert_eq(json_number(device, "used_bytes"), 0);
}

/* TEST_KILLS is how many clients die, and as many workers. */
Test(kills, of_clients_and_workers_leave_nothing_and_harm_no_other_tenant)
{
    size_t kills = test_amount("TEST_KILLS", IS_SANITIZED ? 3 : 15);
    uint64_t seed = test_amount("TEST_SEED", 1);
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    /* No session may need its grace period to end. */
    host_set(host, TENANT, WORDS("--memory", "1GiB", "--grace", "1h"));
    host_serve(host, WORDS("--spare-worker", seed % 2 ? "yes" : "no"), NULL);
    pid_t daemon = host->daemon->pid;
    int64_t start_time = time_start(host);
    assert_serves(host, WORDS(other));
    host_await_idle(host);
    size_t descriptors = host_descriptors(host);
    long memory = process_figure(daemon, "RssAnon");

    struct process *bystander = client_start(host, WORDS(cuda_program("mixture")), WORDS(other));
    process_await_output(bystander, "ready");
    for (size_t i = 0; i < kills; i++) {
        kill_client(host, &seed, start_time);
        kill_worker(host, &seed);
    }
    cr_assert_str_empty(assert_passes(bystander)->err);
    host_await_idle(host);
    ASSERT_EVENTUALLY(count_descriptors(daemon) <= descriptors);
    assert_holds_nothing(host, TENANT);
    assert_holds_nothing(host, "other");
    long growth = process_figure(daemon, "RssAnon") - memory;
    cr_log_info("the daemon had %ld KiB, and grew by %ld", memory, growth);
    /* A sanitizer holds freed memory back, and ASan reports leaks itself. */
    cr_assert(IS_SANITIZED || growth < GROWTH_MAX_KIB, "the daemon grew by %ld KiB", growth);
    host_stop_after_deaths(host, kills);
}

static bool has_children(void)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    return waitpid(-1, NULL, WNOHANG) >= 0 || errno != ECHILD;
}

Test(kills, of_the_daemon_leave_no_worker_whatever_it_was_doing)
{
    cr_assert_eq(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    uint64_t seed = test_amount("TEST_SEED", 1);
    struct host *host = host_start(NULL);
    /* A client that has yet to tie its liveness socket can't tell that it is local, and waits this
     * out. */
    host_set(host, TENANT, WORDS("--grace", "1s"));
    int64_t start_time = time_start(host);
    for (size_t i = 0; i < 2 + test_amount("TEST_KILLS", 15) / 10; i++) {
        struct process *clients[] = {start_victim(host, &seed), start_victim(host, &seed)};
        dawdle(&seed, 2 * start_time);
        kill(host->daemon->pid, SIGKILL);
        assert_status(host->daemon, -SIGKILL);
        for (size_t c = 0; c < VGPU_COUNT(clients); c++)
            assert_status(clients[c], EXIT_FAILURE);
        ASSERT_EVENTUALLY(!has_children());
        host_serve(host, NULL, NULL);
    }
    assert_serves(host, NULL);
    host_stop(host);
}

/* No signal will come for a daemon that is already gone, and the driver would never return. */
Test(kills, of_the_daemon_before_its_worker_has_begun_leave_no_worker)
{
    write_text("hang", "");
    int link[2];
    Vgpu__Sandbox sandbox = VGPU__SANDBOX__INIT;
    Vgpu__WorkerStart start = VGPU__WORKER_START__INIT;
    start.driver = (char *)built("tests/e2e/libfailing_driver.so");
    start.sandbox = &sandbox;
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link), 0);
    cr_assert_eq(vgpu_worker_ipc_send(link[0], VGPU__CONTROL_METHOD__CONTROL_WORKER_START,
                                      &start.base, -1, 0),
                 VGPU_OK);
    close(link[0]);
    const char *program = built("lib/vgpu/vgpu-worker");
    pid_t worker = fork();
    if (worker == 0) {
        dup2(dup(link[1]), VGPU_WORKER_IPC_FD);
        execl(program, program, NULL);
        _exit(127);
    }
    int status;
    ASSERT_EVENTUALLY(waitpid(worker, &status, WNOHANG) == worker);
    cr_assert_eq(status, 0);
}

/* Runs the command in a fresh copy of the scratch folder `before`, to be killed at each call in
 * turn that can change a file, and checks what each kill left. Returns how many there were. A
 * daemon that gets as far as waiting for clients is stopped. */
static size_t kill_at_each_step(const char *const *words, void (*check)(struct host *host))
{
    const char *const *calls = WORDS("mkdir", "write", "fchmod", "fsync", "rename", "renameat2",
                                     "unlink", "chown", "lchown", "fchown", "bind", "listen");
    size_t kills = 0;
    for (; *calls; calls++) {
        for (int nth = 1;; nth++, kills++) {
            struct host host = {.folder = scratch("now/host"),
                                .credentials = scratch("now/host.pem")};
            assert_succeeds(run(WORDS("sh", "-c", "rm -rf now && cp -a before now"), NULL));
            const char *const *traced =
                WORDS("strace", "-o", "/dev/null", "-e",
                      text("trace=?%s,?epoll_wait,epoll_pwait", *calls), "-e",
                      "inject=?epoll_wait,epoll_pwait:signal=TERM:when=1", "-e",
                      text("inject=?%s:signal=KILL:when=%d", *calls, nth), built("bin/vgpu-host"));
            struct process *command =
                run(join_words(join_words(traced, words), WORDS("--dir", host.folder)), NULL);
            if (command->status != -SIGKILL) {
                assert_succeeds(command);
                break;
            }
            check(&host);
        }
    }
    return kills;
}

/* It loads the settings, both identities and the authorities. */
static void check_opens(struct host *host)
{
    assert_succeeds(host_command(host, WORDS("init", "--renew")));
}

static void check_init(struct host *host)
{
    if (!exists(text("%s/vgpu-host.conf", host->folder)))
        assert_succeeds(host_command(host, WORDS("init")));
    check_opens(host);
}

/* Each command changes two things, and must have changed both or neither. */
static void check_tenants(struct host *host)
{
    const json_t *rows =
        parse_json(assert_succeeds(host_command(host, WORDS("tenant", "list", "--json")))->out);
    cr_assert_str_eq(json_text(json_array_get(rows, 0), "name"), TENANT);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        bool is_changed = json_number(row, "weight") == 7;
        cr_assert(json_is_null(json_object_get(row, "error")) && (is_changed || !i));
        cr_assert_eq(json_is_integer(json_object_get(row, "session_limit")), is_changed);
        cr_assert_eq(json_is_true(json_object_get(row, "enabled")),
                     json_is_null(json_object_get(row, "revoked_through")));
    }
}

Test(kills, of_a_command_leave_the_folder_whole)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's leak check can't run under strace");
    assert_succeeds(run(WORDS("mkdir", "before"), NULL));
    cr_assert_geq(kill_at_each_step(WORDS("init"), check_init), 20);
    host_create("before/host");
    cr_assert_geq(kill_at_each_step(WORDS("init", "--renew"), check_opens), 4);
    const char *const *limits = WORDS("--weight", "7", "--sessions", "7");
    const char *const *add = WORDS("tenant", "add", "second", "--out", scratch("now/second.pem"));
    cr_assert_geq(kill_at_each_step(join_words(add, limits), check_tenants), 8);
    cr_assert_geq(
        kill_at_each_step(join_words(WORDS("tenant", "set", TENANT), limits), check_tenants), 4);
    cr_assert_geq(kill_at_each_step(WORDS("tenant", "revoke", TENANT), check_tenants), 8);
}

static void check_serves_again(struct host *host)
{
    host_serve(host, NULL, NULL);
    assert_serves(host, NULL);
    cr_assert_str_eq(read_text(text("%s/revoked/" TENANT, host->folder)), "revoked_serial = 1a\n");
    host_stop(host);
}

/* It writes a record of revocations, and makes its sockets and a folder for images. */
Test(kills, of_the_daemon_as_it_writes_leave_the_folder_whole)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's leak check can't run under strace");
    const struct host *host = host_create("before/host");
    write_text(text("%s/tenants/" TENANT ".conf", host->folder), "revoked_serial = 1a\n");
    cr_assert_geq(kill_at_each_step(WORDS("serve", "--driver", "soft", "--listen", "127.0.0.1:0"),
                                    check_serves_again),
                  10);
}
