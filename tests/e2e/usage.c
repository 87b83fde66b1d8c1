/* `vgpu-host usage`, from a kernel to the report. */
#include <signal.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(usage);

/* Of `time_slices bursts`, whose kernels watch the device's clock. */
#define BURST_SECONDS (20 * 0.05)
#define LONG_SECONDS 0.4

static struct process *start(const struct host *host, const char *way, const char *credentials)
{
    return client_start(host, WORDS(cuda_program("time_slices"), way), WORDS(credentials));
}

static const json_t *report(const struct host *host, const char *by)
{
    return parse_json(
        assert_succeeds(host_command(host, WORDS("usage", "--json", "--by", by)))->out);
}

static double seconds_of(const json_t *rows, size_t row)
{
    return json_number_value(json_object_get(json_array_get(rows, row), "device_seconds"));
}

/* There is no upper bound, since a busy machine makes the software device's kernels longer. */
Test(usage, counts_a_lone_tenant_and_outlasts_a_restart_and_a_kill)
{
    struct host *host = host_start(NULL);
    assert_passes(start(host, "bursts", NULL));
    host_await_idle(host);
    const json_t *rows = report(host, "tenant"), *row = json_array_get(rows, 0);
    cr_assert_geq(seconds_of(rows, 0), 0.9 * BURST_SECONDS);
    cr_assert_str_eq(json_text(row, "tenant"), TENANT);
    cr_assert(json_number(row, "sessions") == 1 && json_number(row, "peak_bytes") > 0);
    host_stop(host);
    cr_assert(json_equal(rows, report(host, "tenant")));
    host_serve(host, NULL, NULL);
    cr_assert(json_equal(rows, report(host, "tenant")));
    kill(host->daemon->pid, SIGKILL);
    process_wait(host->daemon);
    host_serve(host, NULL, NULL);
    cr_assert(json_equal(rows, report(host, "tenant")));
    cr_assert_gt(json_array_size(report(host, "day")), 0);
    host_stop(host);
}

Test(usage, counts_two_tenants_that_share)
{
    struct host *host = host_start(NULL);
    const char *rival = host_add_tenant(host, "rival", NULL);
    struct process *first = start(host, "bursts", NULL), *second = start(host, "bursts", rival);
    assert_passes(first);
    assert_passes(second);
    host_await_idle(host);
    const json_t *rows = report(host, "tenant");
    cr_assert_geq(VGPU_MIN(seconds_of(rows, 0), seconds_of(rows, 1)), 0.5 * BURST_SECONDS);
    host_stop(host);
}

static double seconds_for(const char *way, const char *variable)
{
    struct host *host = host_create(way);
    host_serve(host, NULL, WORDS(variable));
    assert_passes(start(host, way, NULL));
    host_await_idle(host);
    double seconds = seconds_of(report(host, "tenant"), 0);
    host_stop(host);
    return seconds;
}

#define LOCKING "VGPU_SOFT_STRICT=locks,waits"

/* The call takes 16 times as long as the kernel, so the bound leaves room for a busy machine. */
Test(usage, a_long_call_after_a_launch_is_no_device_time)
{
    cr_assert_lt(seconds_for("long_wait", NULL), LONG_SECONDS);
}

Test(usage, nor_is_one_that_holds_the_drivers_lock)
{
    cr_assert_lt(seconds_for("long_load", LOCKING), LONG_SECONDS);
}

Test(usage, counts_work_that_a_free_waits_for_with_the_drivers_lock)
{
    cr_assert_geq(seconds_for("freed", LOCKING), 0.75 * LONG_SECONDS);
}

Test(usage, counts_work_that_outlasts_its_stream_thread_or_context)
{
    struct host *host = host_start(NULL);
    for (const char *const *way = WORDS("destroyed", "ended_thread", "long_reset"); *way; way++) {
        double before = seconds_of(report(host, "tenant"), 0);
        assert_passes(start(host, *way, NULL));
        host_await_idle(host);
        cr_assert_geq(seconds_of(report(host, "tenant"), 0) - before, 0.75 * LONG_SECONDS, "%s",
                      *way);
    }
    host_stop(host);
}

Test(usage, sampling_spoils_no_capture)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--driver", built("tests/e2e/libdawdling_driver.so")), NULL);
    assert_passes(start(host, "churn", NULL));
    host_stop(host);
}

static bool adds_only_memory(const struct host *host)
{
    const json_t *before = report(host, "tenant"), *after = report(host, "tenant");
    return seconds_of(before, 0) == seconds_of(after, 0) &&
           !json_equal(json_object_get(json_array_get(before, 0), "byte_seconds"),
                       json_object_get(json_array_get(after, 0), "byte_seconds"));
}

Test(usage, an_idle_session_has_memory_and_no_device_time)
{
    struct host *host = host_create("host");
    host_serve(host, NULL, WORDS("VGPU_LOG=info"));
    struct process *client = client_ready(host, "hold", NULL);
    ASSERT_EVENTUALLY(adds_only_memory(host));
    assert_passes(client);
    host_await_idle(host);
    ASSERT_CONTAINS(host_log(host), "Z vgpu-host: info: event=\"end\"");
    ASSERT_CONTAINS(host_log(host), "launches=\"1\"");
    for (const char *const *flag = WORDS("--since=2999-01-01", "--until=2d"); *flag; flag++)
        ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("usage", *flag)))->out,
                        "No usage");
    assert_fails_with(host_command(host, WORDS("usage", "--since", "7")), WORDS("such as 7d"));
    host_stop(host);
}

Test(usage, a_file_that_cannot_be_written_stops_nothing_and_loses_nothing)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--usage-file", scratch("later/usage.db")), NULL);
    assert_serves(host, NULL);
    ASSERT_CONTAINS(host_command(host, WORDS("usage"))->err, "has yet to write it");
    ASSERT_CONTAINS(host_log(host), "usage is kept in memory");
    cr_assert_eq(mkdir(scratch("later"), 0700), 0);
    cr_assert_eq(json_number(json_array_get(report(host, "tenant"), 0), "sessions"), 1);
    host_stop(host);
}

/* These are about the commands, and each start of a host is slow under ThreadSanitizer. */
#ifndef __SANITIZE_THREAD__
Test(usage, names_stay_text_in_csv)
{
    static const char *const NAMES[][2] = {
        {"=1+1", "\"'=1+1\""},           {"007", "\"'007\""},
        {"MAR1", "\"'MAR1\""},           {"Monday, May 4, 2026", "\"'Monday, May 4, 2026\""},
        {"\u00a35", "\"'\u00a35\""},     {"maya2", "\"maya2\""},
        {"a, \"b\"", "\"a, \"\"b\"\"\""}};
    struct host *host = host_start(NULL);
    for (size_t i = 0; i < VGPU_COUNT(NAMES); i++)
        assert_serves(host, WORDS(host_add_tenant(host, TENANT, WORDS("--user", NAMES[i][0]))));
    const char *csv =
        assert_succeeds(host_command(host, WORDS("usage", "--by", "user", "--csv")))->out;
    ASSERT_CONTAINS(csv, "tenant,user,device_seconds,byte_seconds,peak_bytes,sessions\r\n");
    for (size_t i = 0; i < VGPU_COUNT(NAMES); i++)
        ASSERT_CONTAINS(csv, text("\n\"" TENANT "\",%s,", NAMES[i][1]));
    cr_assert_str_eq(json_text(json_array_get(report(host, "user"), 0), "user"), "007");
    host_stop(host);
}

/* The file's sessions, after a run of the host with this retention. */
static long long sessions_kept(struct host *host, const char *retention)
{
    host_serve(host, WORDS("--usage-retention", retention), NULL);
    long long count = json_number(json_array_get(report(host, "tenant"), 0), "sessions");
    host_stop(host);
    return count;
}

/* A row goes once all of its hour is older than the retention. */
Test(usage, rows_last_for_the_retention_and_no_longer)
{
    struct host *host = host_start(NULL);
    assert_serves(host, NULL);
    host_stop(host);
    sqlite3 *database;
    cr_assert_eq(sqlite3_open(text("%s/usage.db", host->folder), &database), SQLITE_OK);
    static const int AGES[] = {23, 26, 399 * 24, 401 * 24}; /* in hours */
    for (size_t i = 0; i < VGPU_COUNT(AGES); i++) {
        const char *copy =
            text("CREATE TEMP TABLE old AS SELECT * FROM usage ORDER BY hour DESC "
                 "LIMIT 1; UPDATE old SET hour = strftime('%%s') - %d * 3600, "
                 "session = '%zu'; INSERT INTO usage SELECT * FROM old; DROP TABLE old",
                 AGES[i], i);
        cr_assert_eq(sqlite3_exec(database, copy, NULL, NULL, NULL), SQLITE_OK);
    }
    sqlite3_close(database);
    cr_assert_eq(sessions_kept(host, "none"), 5);
    cr_assert_eq(sessions_kept(host, "400d"), 4);
    cr_assert_eq(sessions_kept(host, "1d"), 2);
}
#endif
