/* A tenant's cache of uploads on the host. The client checks every byte that reaches the device. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(upload_cache);

/* Tensors of this size are too small for a probe of the link, which loopback might win. */
#define KIB_EACH "300"
enum {
    TENSOR_BYTES = 300 * 1024 + 12
};

static struct host *start_with(const char *limit)
{
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--upload-cache", limit));
    host_serve(host, WORDS("--metrics", "127.0.0.1:0"), NULL);
    return host;
}

static struct process *start(const struct host *host, const char *const *words,
                             const char *const *variables)
{
    const char *stats = text("VGPU_STATS=%s", scratch("stats.json"));
    return client_start(host, join_words(WORDS(cuda_program("weights")), words),
                        join_words(WORDS("VGPU_TRANSPORT=tls", stats), variables));
}

static long long figure(const char *name)
{
    return json_number(parse_json(read_text(scratch("stats.json"))), name);
}

/* How many of the tensors crossed the link. */
static long long sent_by(struct process *client)
{
    assert_passes(client);
    return figure("bytes_sent") / TENSOR_BYTES;
}

static long long sent(const struct host *host, const char *seed, const char *count,
                      const char *variable)
{
    return sent_by(start(host, WORDS(seed, count, KIB_EACH), WORDS(variable)));
}

static const char *uploads_of(const struct host *host)
{
    return text("%s/cache/" TENANT "/vgpu-uploads", host->folder);
}

static void free_glob(void *found)
{
    globfree(found);
    free(found);
}

static const glob_t *entries(const struct host *host)
{
    glob_t *found = keep(calloc(1, sizeof *found), free_glob);
    glob(text("%s/*", uploads_of(host)), 0, NULL, found);
    return found;
}

Test(upload_cache, a_second_run_over_a_far_link_sends_under_a_twentieth_and_waits_no_more)
{
    struct host *host = start_with("1GiB");
    struct process *relay = process_start(
        WORDS(built("tests/bench/relay"), strrchr(host->address, ':') + 1, "20"), NULL);
    process_await_output(relay, "\n");
    long port = strtol(read_text(relay->out_path) + strlen("port "), NULL, 10);
    const char *const *far = WORDS(text("VGPU_HOST=localhost:%ld", port));
    const char *const *words = WORDS("1", "5", "4200");
    assert_passes(start(host, words, far));
    long long bytes = figure("bytes_sent"), round_trips = figure("round_trips");
    cr_assert_eq(entries(host)->gl_pathc, 10);
    assert_passes(start(host, words, far));
    cr_assert_lt(figure("bytes_sent"), bytes / 20);
    cr_assert_leq(figure("round_trips"), round_trips);
    kill(relay->pid, SIGKILL);
    process_wait(relay);
    host_stop(host);
}

Test(upload_cache, it_is_off_by_default_and_over_shm_and_no_tenant_has_anothers)
{
    struct host *host = host_start(NULL);
    const char *other = host_add_tenant(host, "other", WORDS("--upload-cache", "10MiB"));
    cr_assert_eq(sent(host, "1", "5", NULL), 5);
    long long round_trips = figure("round_trips");
    cr_assert(!exists(uploads_of(host)));
    host_set(host, TENANT, WORDS("--upload-cache", "10MiB"));
    sent(host, "1", "5", "VGPU_TRANSPORT=shm");
    cr_assert(!exists(uploads_of(host)));
    cr_assert_eq(sent(host, "1", "5", NULL), 5);
    cr_assert_eq(sent(host, "1", "5", NULL), 0);
    cr_assert_leq(figure("round_trips"), round_trips + 1); /* for the list */
    cr_assert_leq(sent(host, "1", "5", "VGPU_SYNC=1"), 2); /* its pinned memory is mapped */
    cr_assert_eq(sent(host, "1", "5", other), 5);
    host_stop(host);
    host_serve(host, WORDS("--image-cache-size", "0"), NULL);
    cr_assert_eq(sent(host, "1", "5", NULL), 0);
    assert_fails_with(
        host_command(host, WORDS("tenant", "set", TENANT, "--upload-cache", "unlimited")),
        WORDS("50GiB"));
    host_stop(host);
}

Test(upload_cache, a_link_that_outruns_hashing_bypasses_it)
{
    struct host *host = start_with("1GiB");
    const struct process *client =
        assert_passes(start(host, WORDS("1", "3", "1024"), WORDS("SLOW_CPU=1", "VGPU_LOG=info")));
    ASSERT_CONTAINS(client->err, "uploads bypass its cache");
    cr_assert_eq(entries(host)->gl_pathc, 1); /* the piece that measured the link */
    host_stop(host);
}

Test(upload_cache, damaged_entries_are_sent_again_and_mended)
{
    struct host *host = start_with("10MiB");
    sent(host, "1", "10", NULL);
    const glob_t *found = entries(host);
    cr_assert_eq(found->gl_pathc, 10);
    for (size_t damaged = 2; damaged <= 10; damaged += 8) {
        cr_assert_eq(truncate(found->gl_pathv[0], 100), 0);
        for (size_t i = 1; i < damaged; i++) {
            int file = open(found->gl_pathv[i], O_WRONLY | O_CLOEXEC);
            cr_assert(pwrite(file, "\xff", 1, TENSOR_BYTES - 1) == 1 && close(file) == 0);
        }
        cr_assert_eq(sent(host, "1", "10", NULL), (long long)damaged);
        cr_assert_eq(sent(host, "1", "10", NULL), 0);
    }
    host_stop(host);
}

Test(upload_cache, entries_that_go_after_they_were_listed_are_sent_after_all)
{
    struct host *host = start_with("10MiB");
    sent(host, "1", "5", NULL);
    for (const char *const *sync = WORDS("VGPU_SYNC=0", "VGPU_SYNC=1"); *sync; sync++) {
        struct process *client = start(host, WORDS("1", "5", KIB_EACH, "pause"), WORDS(*sync));
        process_await_output(client, "ready");
        assert_succeeds(run(WORDS("/bin/rm", "-rf", uploads_of(host)), NULL));
        cr_assert_geq(sent_by(client), 4);
    }
    host_stop(host);
}

Test(upload_cache, those_used_longest_ago_make_way)
{
    struct host *host = start_with("1000KiB");
    cr_assert(sent(host, "1", "1", NULL) && sent(host, "2", "1", NULL) &&
              sent(host, "3", "1", NULL));
    cr_assert_not(sent(host, "1", "1", NULL));
    cr_assert(sent(host, "4", "1", NULL));
    cr_assert_eq(entries(host)->gl_pathc, 3);
    cr_assert_not(sent(host, "1", "1", NULL));
    cr_assert(sent(host, "2", "1", NULL));
    host_stop(host);
}

Test(upload_cache, workers_that_evict_each_others_entries_keep_to_the_limit)
{
    struct host *host = start_with("2000KiB");
    sent(host, "1", "6", NULL);
    struct process *clients[4];
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        clients[i] = start(host, WORDS(i % 2 ? "1" : "2", "15", KIB_EACH), NULL);
    for (size_t i = 0; i < VGPU_COUNT(clients); i++)
        assert_passes(clients[i]);
    size_t count = entries(host)->gl_pathc;
    cr_assert(count >= 5 && count <= 6, "there are %zu", count);
    cr_assert_eq(json_number(host_tenant(host, TENANT), "upload_cache_bytes"),
                 (long long)count * TENSOR_BYTES);
    host_stop(host);
}

/* As one that was killed, or stopped, in the middle of a write. */
Test(upload_cache, another_workers_leavings_and_lock_fail_no_upload)
{
    struct host *host = start_with("10MiB");
    sent(host, "1", "1", NULL);
    const char *unfinished = text("%s/unfinished", uploads_of(host));
    cr_assert_eq(rename(entries(host)->gl_pathv[0], unfinished), 0);
    cr_assert_eq(truncate(text("%s/.total", uploads_of(host)), 3), 0);
    cr_assert_eq(sent(host, "1", "2", NULL), 2);
    cr_assert(!exists(unfinished));
    cr_assert_eq(json_number(host_tenant(host, TENANT), "upload_cache_bytes"), 2LL * TENSOR_BYTES);
    int folder = open(uploads_of(host), O_RDONLY | O_CLOEXEC);
    cr_assert_eq(flock(folder, LOCK_EX), 0);
    cr_assert_eq(sent(host, "1", "5", NULL), 3);
    close(folder);
    cr_assert_eq(count_occurrences(host_log(host), "cannot keep tenant"), 1);
    host_stop(host);
}

Test(upload_cache, a_full_disk_fails_no_upload)
{
    const char *disk = scratch("disk");
    const char *const *mounted =
        WORDS("/usr/bin/unshare", "--mount", "/bin/sh", "-c",
              "mount -t tmpfs -o size=1m none \"$0\" && exec \"$@\"", disk);
    cr_assert_eq(mkdir(disk, 0755), 0);
    if (run(join_words(mounted, WORDS("true")), NULL)->status != 0)
        SKIP("this user may not mount a small disk");
    struct host *host = host_create("host");
    host_set(host, TENANT, WORDS("--upload-cache", "1GiB"));
    host->wrapper = mounted;
    host_serve(host, WORDS("--image-cache", disk), NULL);
    cr_assert_eq(sent(host, "1", "5", NULL), 5);
    cr_assert_eq(count_occurrences(host_log(host), "No space left"), 1);
    cr_assert_eq(sent(host, "1", "5", NULL), 2);
    cr_assert_eq(json_number(host_tenant(host, TENANT), "upload_cache_bytes"), 3LL * TENSOR_BYTES);
    host_stop(host);
}

Test(upload_cache, the_disk_is_freed_when_the_limit_is_lowered_or_the_tenant_goes)
{
    struct host *host = start_with("10MiB");
    sent(host, "1", "5", NULL);
    ASSERT_CONTAINS(host_command(host, WORDS("tenant", "list"))->out, "1.5 MiB / 10 MiB");
    sent(host, "1", "2", NULL);
    const char *metrics = wire_get(host, "/metrics");
    for (const char *const *name = WORDS("bytes", "miss_bytes_total", "hit_bytes_total"); *name;
         name++)
        ASSERT_CONTAINS(metrics, text("\nvgpu_tenant_upload_cache_%s{tenant=\"" TENANT "\"} %d\n",
                                      *name, (**name == 'h' ? 2 : 5) * TENSOR_BYTES));
    host_set(host, TENANT, WORDS("--upload-cache", "700KiB"));
    ASSERT_EVENTUALLY(json_number(host_tenant(host, TENANT), "upload_cache_bytes") ==
                      2LL * TENSOR_BYTES);
    cr_assert_eq(sent(host, "1", "2", NULL), 0);
    host_stop(host);
    host_set(host, TENANT, WORDS("--upload-cache", "400KiB"));
    host_serve(host, NULL, NULL);
    ASSERT_EVENTUALLY(entries(host)->gl_pathc == 1);
    cr_assert_eq(unlink(text("%s/tenants/" TENANT ".conf", host->folder)), 0);
    ASSERT_EVENTUALLY(count_entries(uploads_of(host)) == 0);
    host_stop(host);
}

Test(upload_cache, a_revoked_tenants_uploads_go)
{
    struct host *host = start_with("10MiB");
    sent(host, "1", "2", NULL);
    assert_succeeds(host_command(host, WORDS("tenant", "revoke", TENANT)));
    ASSERT_EVENTUALLY(count_entries(uploads_of(host)) == 0);
    host_stop(host);
}
