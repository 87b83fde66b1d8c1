/* A host that runs out of descriptors, memory or disk fails the request at hand, and serves on. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(scarcity);

/* It must be served, or be told in one line why not. */
static bool is_served(const struct host *host)
{
    struct process *client =
        client_run(host, WORDS(cuda_program("scenario"), "init"), WORDS("VGPU_TIMEOUT=1"));
    if (client->status)
        assert_fails_with(client, WORDS("; "));
    return !client->status;
}

/* Workers may have failed for the same want. */
static void assert_unharmed(struct host *host, struct process *bystander, size_t descriptors)
{
    assert_passes(bystander);
    assert_serves(host, NULL);
    assert_nothing_left(host, descriptors);
    kill(host->daemon->pid, SIGTERM);
    const char *log = assert_succeeds(host->daemon)->err;
    cr_assert_null(strstr(log, "died of signal"), "%s", log);
}

static void limit_descriptors(const struct host *host, rlim_t count)
{
    struct rlimit limit;
    cr_assert_eq(prlimit(host->daemon->pid, RLIMIT_NOFILE, NULL, &limit), 0);
    limit.rlim_cur = count < limit.rlim_max ? count : limit.rlim_max;
    cr_assert_eq(prlimit(host->daemon->pid, RLIMIT_NOFILE, &limit, NULL), 0);
}

Test(scarcity, of_descriptors_at_each_step_of_an_admission)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--spare-worker", "no"), NULL);
    assert_serves(host, NULL);
    host_await_idle(host);
    size_t idle = host_descriptors(host);
    struct process *bystander = client_ready(host, "hold", NULL);
    size_t used = host_descriptors(host), extra = 1;
    for (; limit_descriptors(host, used + extra), !is_served(host); extra++)
        cr_assert_lt(extra, 40, "%s", host_log(host));
    cr_assert_gt(extra, 2);
    limit_descriptors(host, RLIM_INFINITY);
    assert_unharmed(host, bystander, idle);
}

Test(scarcity, of_descriptors_only_delays_a_renewal_and_a_new_limit)
{
    struct host *host = host_start(NULL);
    limit_descriptors(host, 3);
    assert_succeeds(host_command(host, WORDS("init", "--renew", "--name", "newer.example")));
    write_text(text("%s/tenants/" TENANT ".conf", host->folder), "enabled = no\n");
    ASSERT_EVENTUALLY(strstr(host_log(host), "keeping the old certificates") &&
                      strstr(host_log(host), "keeps its last good settings"));
    limit_descriptors(host, RLIM_INFINITY);
    ASSERT_EVENTUALLY(strstr(host_log(host), "read the certificates again"));
    assert_refused(host, NULL, WORDS("disabled"));
    host_stop(host);
}

/* Serves with programs/scarce_memory.c, and gives its count. */
static atomic_long *serve_with_allowance(struct host *host)
{
    int fd = open(scratch("allowance"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    cr_assert_eq(write(fd, &(long){-1}, sizeof(long)), sizeof(long));
    atomic_long *left = mmap(NULL, sizeof *left, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    cr_assert(left != MAP_FAILED && close(fd) == 0);
    host_serve(host, WORDS("--metrics", "127.0.0.1:0", "--spare-worker", "no"),
               WORDS(text("LD_PRELOAD=%s", built("tests/e2e/libscarce_memory.so")),
                     text("SCARCE_MEMORY=%s", scratch("allowance"))));
    return left;
}

static size_t whole_status_size;

static void try_session(const struct host *host, const char *metrics)
{
    (void)metrics;
    is_served(host);
}

static void try_command(const struct host *host, const char *metrics)
{
    (void)metrics;
    struct process *command = host_command(host, WORDS("status", "--json"));
    if (command->status)
        assert_fails_with(command, WORDS("vgpu-host"));
    else
        cr_assert_eq(json_object_size(parse_json(command->out)), whole_status_size);
}

static void try_scrape(const struct host *host, const char *metrics)
{
    (void)host;
    static const char REQUEST[] = "GET /metrics HTTP/1.0\r\n\r\n";
    int fd = wire_connect(metrics);
    wire_send(fd, REQUEST, strlen(REQUEST));
    wire_await_close(fd);
    shutdown(fd, SHUT_RDWR);
}

/* TEST_SHORTAGES is at how many points of each request the memory runs out. */
Test(scarcity, of_memory_at_any_point_of_a_request)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer has an allocator of its own");
    static void (*const REQUESTS[])(const struct host *, const char *) = {try_session, try_command,
                                                                          try_scrape};
    struct host *host = host_create("host");
    atomic_long *left = serve_with_allowance(host);
    const char *metrics = json_text(host_ask(host, "status"), "metrics");
    whole_status_size = json_object_size(host_ask(host, "status"));
    assert_serves(host, NULL);
    host_await_idle(host);
    size_t idle = host_descriptors(host);
    struct process *bystander = client_ready(host, "hold", NULL);
    long points = (long)test_amount("TEST_SHORTAGES", 25);
    for (size_t r = 0; r < VGPU_COUNT(REQUESTS); r++) {
        *left = LONG_MAX;
        REQUESTS[r](host, metrics);
        long needed = LONG_MAX - *left;
        cr_assert_gt(needed, 0);
        for (long allowed = 0; allowed < needed; allowed += needed / points + 1) {
            *left = allowed;
            REQUESTS[r](host, metrics);
            cr_assert(is_running(host->daemon->pid), "request %zu, after %ld of %ld:\n%s", r,
                      allowed, needed, host_log(host));
        }
    }
    *left = -1;
    assert_unharmed(host, bystander, idle);
}

static void unmount(void *path)
{
    umount2(path, MNT_DETACH);
}

static void fill(const char *path)
{
    static const char ZEROS[4096];
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(fd, ZEROS, sizeof ZEROS) > 0)
        continue;
    cr_assert_eq(close(fd), 0);
}

/* A small one, at scratch("disk"). */
static void mount_disk(void)
{
    const char *disk = scratch("disk");
    if (mkdir(disk, 0755) != 0 || unshare(CLONE_NEWNS) != 0 ||
        mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("none", disk, "tmpfs", 0, "size=256k") != 0)
        SKIP("this user may not mount a file system in a namespace of its own");
    keep((void *)disk, unmount);
}

Test(scarcity, of_disk_fails_a_change_whole_and_no_program)
{
    mount_disk();
    struct host *host = host_create("disk/host");
    host_serve(host, NULL, NULL);
    fill(scratch("disk/filler"));

    assert_serves(host, NULL);
    cr_assert_eq(count_entries(text("%s/cache/" TENANT, host->folder)), 0);
    const char *config = read_text(text("%s/tenants/" TENANT ".conf", host->folder));
    struct host other = {.folder = scratch("disk/other")};
    assert_fails_with(host_command(&other, WORDS("init")), WORDS("No space left"));
    assert_fails_with(host_command(host, WORDS("init", "--renew")), WORDS("No space left"));
    assert_fails_with(host_command(host, WORDS("tenant", "set", TENANT, "--weight", "2")),
                      WORDS("No space left"));
    assert_fails_with(host_command(host, WORDS("tenant", "add", "b", "--out", scratch("b.pem"))),
                      WORDS("No space left"));
    cr_assert_not(exists(scratch("b.pem")));
    cr_assert_eq(count_entries(text("%s/tenants", host->folder)), 1);
    cr_assert_str_eq(read_text(text("%s/tenants/" TENANT ".conf", host->folder)), config);
    assert_serves(host, NULL);

    cr_assert_eq(unlink(scratch("disk/filler")), 0);
    assert_serves(host, NULL);
    cr_assert_eq(count_entries(text("%s/cache/" TENANT, host->folder)), 2); /* with .total */
    assert_succeeds(host_command(&other, WORDS("init")));
    host_stop(host);
}

static long long sessions_on_record(const struct host *host, bool is_full)
{
    const struct process *report = assert_succeeds(host_command(host, WORDS("usage", "--json")));
    if (is_full)
        ASSERT_CONTAINS(report->err, "disk is full");
    else
        cr_assert_str_empty(report->err);
    const json_t *row = json_array_get(parse_json(report->out), 0);
    return row ? json_number(row, "sessions") : 0;
}

/* It is full first as the file is made, and then once that has a row. */
Test(scarcity, of_disk_keeps_usage_until_there_is_room)
{
    mount_disk();
    struct host *host = host_create("host");
    fill(scratch("disk/filler"));
    host_serve(host, WORDS("--usage-file", scratch("disk/usage.db")), NULL);
    for (int written = 0; written < 2; written++) {
        fill(scratch("disk/more"));
        assert_serves(host, NULL);
        cr_assert_eq(sessions_on_record(host, true), written);
        cr_assert_eq(truncate(scratch("disk/filler"), 0) + unlink(scratch("disk/more")), 0);
        host_await_idle(host);
        cr_assert_eq(sessions_on_record(host, false), written + 1);
    }
    cr_assert(!strstr(host_log(host), "damaged"), "%s", host_log(host));
    ASSERT_CONTAINS(host_log(host), "usage is being written again");
    host_stop(host);
}
