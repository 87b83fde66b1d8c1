/* People within a tenant, and the removal of tenants. */
#include <signal.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(users);

static const char *add_user(const struct host *host, const char *name)
{
    return host_add_tenant(host, TENANT, WORDS("--user", name));
}

Test(users, one_is_revoked_alone_and_can_be_given_new_credentials)
{
    struct host *host = host_start(NULL);
    const char *first = add_user(host, "user #1; é"), *second = add_user(host, "user-2");
    struct process *kept = client_ready(host, "hold", WORDS(second));
    assert_succeeds(host_command(host, WORDS("tenant", "revoke", TENANT, "--user", "user #1; é")));
    assert_refused(host, WORDS(first), WORDS("revoked"));
    assert_serves(host, NULL);
    assert_serves(host, WORDS(add_user(host, "user #1; é")));
    assert_refused(host, WORDS(first), WORDS("revoked"));
    assert_passes(kept);
    host_stop(host);
}

Test(users, each_ends_only_their_own_sessions)
{
    struct host *host = host_start(NULL);
    const char *owner = add_user(host, "owner"), *other = add_user(host, "other");
    client_ready(host, "hold", WORDS(owner));
    const char *vgpu = built("bin/vgpu");
    const json_t *shown =
        parse_json(client_run(host, WORDS(vgpu, "smi", "--json"), WORDS(other))->out);
    const json_t *row = json_array_get(json_object_get(shown, "sessions"), 0);
    cr_assert_str_eq(json_text(row, "user"), "owner");
    const char *const *kill = WORDS(vgpu, "kill", json_text(row, "id"));
    assert_fails_with(client_run(host, kill, WORDS(other)), WORDS("is not other's"));
    assert_succeeds(client_run(host, kill, WORDS(owner)));
    host_await_idle(host);
    ASSERT_CONTAINS(host_log(host), "owner ran `vgpu kill`");
    host_stop(host);
}

Test(users, a_removed_tenants_credentials_do_not_serve_a_later_one)
{
    struct host *host = host_start(NULL);
    assert_succeeds(run(WORDS(built("bin/vgpu-host"), "tenant", "remove", TENANT),
                        WORDS(text("VGPU_DIR=%s", host->folder))));
    cr_assert_not(exists(text("%s/tenants/" TENANT ".conf", host->folder)));
    assert_serves(host, WORDS(host_add_tenant(host, TENANT, NULL)));
    assert_refused(host, NULL, WORDS("revoked"));
    host_stop(host);
}

Test(users, a_host_that_sees_only_the_deletion_still_ends_a_removed_tenants_sessions)
{
    struct host *host = host_start(NULL);
    client_ready(host, "hold", NULL);
    const char *socket = text("%s/admin.sock", host->folder);
    kill(host->daemon->pid, SIGSTOP);
    cr_assert_eq(rename(socket, scratch("aside")), 0);
    struct process *removal = host_command(host, WORDS("tenant", "remove", TENANT));
    cr_assert_eq(rename(scratch("aside"), socket), 0);
    kill(host->daemon->pid, SIGCONT);
    assert_succeeds(removal);
    host_await_idle(host);
    host_stop(host);
}

Test(users, a_percentage_is_of_each_device)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_MEMORY=2GiB"));
    host_set(host, TENANT, WORDS("--memory", "25%"));
    const json_t *claim = json_array_get(json_object_get(host_tenant(host, TENANT), "devices"), 0);
    cr_assert_eq(json_number(claim, "limit_bytes"), 512 << 20);
    host_stop(host);
}
