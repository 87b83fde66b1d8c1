/* Declaring, changing and revoking tenants, on a host that is running. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(tenants);

static const char *file_of(const struct host *host, const char *name)
{
    return text("%s/tenants/%s.conf", host->folder, name);
}

/* Unlike `tenant list`, `top` does not make the host look at its files. */
static long long weight_in_use(const struct host *host)
{
    return json_number(json_array_get(json_object_get(host_ask(host, "top"), "tenants"), 0),
                       "weight");
}

static void revoke_tenant(const struct host *host, const char *const *flags)
{
    assert_succeeds(host_command(host, join_words(WORDS("tenant", "revoke", TENANT), flags)));
}

Test(tenants, revoking_ends_sessions_and_outlasts_the_name)
{
    struct host *host = host_start(NULL);
    const char *bystander = host_add_tenant(host, "other", NULL);
    struct process *shm = client_ready(host, "hold", WORDS("VGPU_TRANSPORT=shm"));
    struct process *tls = client_ready(host, "wait", WORDS("VGPU_TRANSPORT=tls"));
    struct process *other = client_ready(host, "hold", WORDS(bystander));
    revoke_tenant(host, NULL);
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions"), 1);
    assert_fails_with(shm, WORDS("ended the session, since its certificate was revoked"));
    assert_fails_with(tls, WORDS("ended the session, since its certificate was revoked"));
    assert_passes(other);
    assert_refused(host, NULL, WORDS("was revoked", "VGPU_CREDENTIALS"));

    const char *second = host_add_tenant(host, TENANT, NULL);
    assert_serves(host, WORDS(second));
    assert_refused(host, NULL, WORDS("was revoked"));

    /* Within the second of the last, and then with its file gone, and after a restart. */
    revoke_tenant(host, NULL);
    cr_assert(unlink(file_of(host, TENANT)) == 0);
    const char *third = host_add_tenant(host, TENANT, NULL);
    ASSERT_CONTAINS(host_log(host), "event=\"revoke\" tenant=\"" TENANT "\"");
    host_stop(host);
    host_serve(host, NULL, NULL);
    assert_refused(host, NULL, WORDS("was revoked"));
    assert_refused(host, WORDS(second), WORDS("was revoked"));
    assert_serves(host, WORDS(third));
    host_stop(host);
}

Test(tenants, a_revocation_outlasts_an_older_version_of_the_file)
{
    struct host *host = host_start(NULL);
    const char *renewed = host_add_tenant(host, TENANT, WORDS("--renew"));
    const char *path = file_of(host, TENANT), *older = read_text(path);
    struct process *client = client_ready(host, "hold", NULL);
    const char *serial = json_text(json_array_get(host_ask(host, "sessions"), 0), "serial");
    write_text(path, text("revoked_serial = %s\n", serial));
    host_tenant(host, TENANT);
    assert_fails_with(client, WORDS("revoked"));
    write_text(path, older);
    assert_refused(host, NULL, WORDS("was revoked"));
    assert_serves(host, WORDS(renewed));

    revoke_tenant(host, NULL);
    host_stop(host);
    write_text(path, older);
    host_serve(host, NULL, NULL);
    assert_refused(host, WORDS(renewed), WORDS("was revoked"));
    assert_serves(host, WORDS(host_add_tenant(host, TENANT, WORDS("--renew"))));
    host_stop(host);
}

Test(tenants, one_certificate_is_revoked_alone)
{
    struct host *host = host_start(NULL);
    const char *renewed = host_add_tenant(host, TENANT, WORDS("--renew"));
    struct process *old = client_ready(host, "hold", NULL);
    const char *serial = json_text(json_array_get(host_ask(host, "sessions"), 0), "serial");
    struct process *fresh = client_ready(host, "hold", WORDS(renewed));
    revoke_tenant(host, WORDS("--serial", text("00:%s", serial)));
    assert_fails_with(old, WORDS("revoked"));
    assert_passes(fresh);
    assert_refused(host, NULL, WORDS("was revoked"));

    host_set(host, TENANT, WORDS("--enabled", "no"));
    assert_refused(host, WORDS(renewed), WORDS("is disabled", "--enabled yes"));
    host_set(host, TENANT, WORDS("--enabled", "yes"));
    assert_serves(host, WORDS(renewed));
    host_stop(host);
}

Test(tenants, a_bad_file_keeps_the_last_good_settings)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--sessions", "1"));
    write_text(file_of(host, TENANT), "sessions = 5\n\nmemory = 2048\n");
    kill(host->daemon->pid, SIGHUP);
    const char *complaint =
        TENANT ".conf:3: memory cannot be \"2048\"; use none, or a size with a unit";
    ASSERT_EVENTUALLY(strstr(host_log(host), complaint));
    struct process *first = client_ready(host, "hold", NULL);
    assert_refused(host, NULL, WORDS("its limit of 1 session", "--sessions"));
    assert_fails_with(host_command(host, WORDS("tenant", "list")), WORDS(complaint));
    assert_fails_with(host_command(host, WORDS("tenant", "revoke", TENANT)), WORDS(complaint));

    host_set(host, TENANT, WORDS("--memory", "2GiB"));
    assert_serves(host, NULL);
    write_text(file_of(host, TENANT), "");
    cr_assert_eq(json_number(host_tenant(host, TENANT), "session_limit"), 5);
    assert_passes(first);
    host_stop(host);
}

Test(tenants, a_change_keeps_what_the_operator_wrote)
{
    struct host *host = host_create("host");
    const char *path = file_of(host, TENANT);
    write_text(path, "\xef\xbb\xbf"
                     "Memory=1G  # agreed in May\r\n; weight = 9\r\n[Tenant]\r\n"
                     "  Pinned Memory : 1 GiB\r\nCAP = 50 %");
    cr_assert(chmod(path, 0640) == 0);
    host_set(host, TENANT, WORDS("--memory", "1.5GB", "--weight", "2", "--pinned-memory", "none"));
    cr_assert_str_eq(read_text(path),
                     "\xef\xbb\xbf"
                     "memory = 1.5GB  # agreed in May\r\n; weight = 9\r\n[Tenant]\r\n"
                     "  pinned_memory = none\r\nCAP = 50 %\r\nweight = 2\r\n");
    struct stat found;
    cr_assert(stat(path, &found) == 0 && (found.st_mode & 0777) == 0640);
    cr_assert_eq(json_number(host_tenant(host, TENANT), "memory_limit_bytes"), 1500000000);
    cr_assert_eq(json_number(host_tenant(host, TENANT), "cap_percent"), 50);
    assert_fails_with(host_command(host, WORDS("tenant", "set", "absent", "--weight", "2")),
                      WORDS("no tenant absent"));
    assert_fails_with(host_command(host, WORDS("tenant", "set", TENANT)), WORDS("nothing to set"));
}

Test(tenants, changes_that_are_made_at_once_all_count)
{
    static const char *const FLAGS[] = {"--weight", "--sessions", "--cap", "--idle-timeout"};
    static const char *const KEYS[] = {"weight", "session_limit", "cap_percent",
                                       "idle_timeout_seconds"};
    struct host *host = host_create("host");
    struct process *each[VGPU_COUNT(FLAGS)];
    for (size_t i = 0; i < VGPU_COUNT(FLAGS); i++)
        each[i] = process_start(WORDS(built("bin/vgpu-host"), "tenant", "set", TENANT, "--dir",
                                      host->folder, FLAGS[i], "77"),
                                NULL);
    for (size_t i = 0; i < VGPU_COUNT(FLAGS); i++)
        assert_succeeds(each[i]);
    for (size_t i = 0; i < VGPU_COUNT(KEYS); i++)
        cr_assert_eq(json_number(host_tenant(host, TENANT), KEYS[i]), 77);
}

/* As the kubelet does it: each file is a link through ..data, and only that link is replaced. */
static void publish(const struct host *host, const char *version, const char *settings)
{
    const char *tenants = text("%s/tenants", host->folder), *next = text("%s/..next", tenants);
    cr_assert(mkdir(text("%s/%s", tenants, version), 0755) == 0);
    write_text(text("%s/%s/" TENANT ".conf", tenants, version), settings);
    cr_assert(symlink(version, next) == 0 && rename(next, text("%s/..data", tenants)) == 0);
}

Test(tenants, a_config_maps_swap_is_taken_up)
{
    struct host *host = host_create("host");
    publish(host, "..1", "weight = 2\n");
    cr_assert(unlink(file_of(host, TENANT)) == 0 &&
              symlink("..data/" TENANT ".conf", file_of(host, TENANT)) == 0);
    host_serve(host, NULL, NULL);
    cr_assert_eq(weight_in_use(host), 2);
    struct process *client = client_ready(host, "wait", NULL);
    publish(host, "..2", "weight = 3\nrevoked_through = 2999-01-01T00:00:00Z\n");
    assert_fails_with(client, WORDS("revoked"));
    cr_assert_eq(weight_in_use(host), 3);
    host_stop(host);
}

Test(tenants, a_bundle_trusts_two_authorities_without_a_restart)
{
    struct host *host = host_start(NULL), *successor = host_create("successor");
    const char *authorities = text("%s/ca.crt", host->folder), *old = read_text(authorities);
    /* The newer credentials, with the older CA beside their own so that they trust the host. */
    write_text(scratch("new.pem"), text("%s%s", read_text(successor->credentials), old));
    const char *newer = text("VGPU_CREDENTIALS=%s", scratch("new.pem"));
    assert_refused(host, WORDS(newer), WORDS("VGPU_CREDENTIALS"));

    write_text(scratch("bundle"),
               text("%s%s", old, read_text(text("%s/ca.crt", successor->folder))));
    cr_assert(symlink(scratch("bundle"), scratch("link")) == 0 &&
              rename(scratch("link"), authorities) == 0);
    ASSERT_EVENTUALLY(strstr(host_log(host), "read the certificates again"));
    assert_serves(host, WORDS(newer));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(tenants, one_with_its_own_authority_needs_no_key_here)
{
    struct host *host = host_create("host");
    cr_assert(unlink(text("%s/ca.key", host->folder)) == 0 && unlink(file_of(host, TENANT)) == 0);
    assert_succeeds(host_command(host, WORDS("tenant", "add", TENANT, "--own-ca")));
    host_serve(host, NULL, NULL);
    assert_serves(host, NULL);
    host_stop(host);
}

static const char *info(const struct host *host, const char *const *variables)
{
    return assert_succeeds(
               client_start(host, WORDS(cuda_program("scenario"), "devices"), variables))
        ->out;
}

Test(tenants, see_only_their_devices)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=3"));
    cr_assert_str_eq(info(host, NULL), "0000:01:00.0\n0000:02:00.0\n0000:03:00.0\n");
    const json_t *first =
        json_array_get(json_object_get(host_ask(host, "status"), "device_details"), 0);
    host_set(host, TENANT, WORDS("--devices", text("2, %s, 7", json_text(first, "uuid"))));
    ASSERT_CONTAINS(host_log(host), "is given the device 7, which is not one device of this host");
    cr_assert_str_eq(info(host, NULL), "0000:03:00.0\n0000:01:00.0\n");
    cr_assert_str_eq(info(host, WORDS("CUDA_VISIBLE_DEVICES=1,2")), "0000:01:00.0\n");
    assert_serves(host, NULL);
    host_set(host, TENANT, WORDS("--devices", "5"));
    assert_refused(host, NULL, WORDS("none of the tenant's devices", "--devices"));
    host_stop(host);
}

Test(tenants, use_only_their_transports)
{
    struct host *host = host_start(NULL);
    for (const char *const *pair = WORDS("tls", "shm", "shm", "tls"); *pair; pair += 2) {
        host_set(host, TENANT, WORDS("--transports", pair[0]));
        assert_refused(host, WORDS(text("VGPU_TRANSPORT=%s", pair[1])),
                       WORDS("may not use the transport", pair[1]));
        struct process *client = client_ready(host, "hold", NULL);
        const json_t *sessions = host_ask(host, "sessions");
        cr_assert_str_eq(
            json_text(json_array_get(sessions, json_array_size(sessions) - 1), "transport"),
            pair[0]);
        assert_passes(client);
    }
    host_stop(host);
}

Test(tenants, an_idle_session_ends_and_one_that_waits_does_not)
{
    struct host *host = host_start(NULL);
    struct process *waiting = client_ready(host, "wait", NULL),
                   *idle = client_ready(host, "hold", NULL);
    host_set(host, TENANT, WORDS("--idle-timeout", "1s"));
    ASSERT_EVENTUALLY(strstr(host_log(host), "idle_timeout"));
    assert_fails_with(idle, WORDS("made no call for its tenant's idle_timeout of 1 s"));
    ASSERT_EVENTUALLY(json_number(host_ask(host, "status"), "workers") == 1);
    cr_assert_eq(json_number(json_array_get(host_ask(host, "sessions"), 0), "client_pid"),
                 waiting->pid);
    host_stop(host);
}
