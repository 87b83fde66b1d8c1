/* What the operator sees of a running host, and does to it. */
#include <unistd.h>

#include "auth/credentials.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(admin);

static struct host *start_with(const char *const *flags)
{
    struct host *host = host_create("host");
    host_serve(host, join_words(WORDS("--metrics", "127.0.0.1:0"), flags), NULL);
    return host;
}

/* A client whose program has this name. */
static struct process *start_as(const struct host *host, const char *name)
{
    cr_assert(symlink(cuda_program("scenario"), scratch(name)) == 0);
    struct process *client = client_start(host, WORDS(scratch(name), "hold"), NULL);
    process_await_output(client, "ready");
    return client;
}

Test(admin, kills_a_session_or_a_tenants)
{
    struct host *host = host_start(NULL);
    const char *other = host_add_tenant(host, "other", NULL);
    struct process *first = client_ready(host, "wait", NULL),
                   *second = client_ready(host, "hold", NULL);
    struct process *third = client_ready(host, "hold", WORDS(other));
    cr_assert_str_eq(assert_succeeds(host_command(host, WORDS("kill", "1")))->out,
                     "Ended session 1.\n");
    assert_fails_with(first, WORDS("ended the session, since the operator", "killed it"));
    ASSERT_CONTAINS(host_log(host), "event=\"kill\" session=\"1\" tenant=\"" TENANT "\"");
    assert_fails_with(host_command(host, WORDS("kill", "1")), WORDS("no session 1"));
    assert_fails_with(host_command(host, WORDS("kill")), WORDS("either an ID", "--tenant"));

    const json_t *ended =
        parse_json(host_command(host, WORDS("kill", "--tenant", "other", "--json"))->out);
    cr_assert(json_array_size(ended) == 1 && json_integer_value(json_array_get(ended, 0)) == 3);
    assert_fails_with(third, WORDS("killed it"));
    assert_passes(second);
    host_stop(host);
}

Test(admin, drains_and_undrains)
{
    struct host *host = start_with(NULL);
    struct process *client = client_ready(host, "hold", NULL);
    ASSERT_CONTAINS(wire_get(host, "/readyz"), " 200 ");
    assert_fails_with(host_command(host, WORDS("drain", "--wait", "--timeout", "1s")),
                      WORDS("1 of the sessions left", "kill"));
    assert_refused(host, NULL, WORDS("is draining", "VGPU_HOST"));
    ASSERT_CONTAINS(wire_get(host, "/readyz"), " 503 ");
    ASSERT_CONTAINS(wire_get(host, "/healthz"), " 200 ");
    ASSERT_CONTAINS(wire_get(host, "/other"), " 404 ");
    ASSERT_CONTAINS(host_command(host, WORDS("status"))->out, "Draining");

    struct process *drain = process_start(
        WORDS(built("bin/vgpu-host"), "drain", "--wait", "--json", "--dir", host->folder), NULL);
    assert_passes(client);
    cr_assert_eq(json_number(parse_json(assert_succeeds(drain)->out), "workers"), 0);
    assert_succeeds(host_command(host, WORDS("undrain")));
    ASSERT_CONTAINS(wire_get(host, "/readyz"), " 200 ");
    assert_serves(host, NULL);
    host_stop(host);
}

/* Each of the headings must start or end where the cell below it does. */
static void assert_aligned(const char *table, const char *heading, const char *cell)
{
    const char *top = strstr(table, heading), *line = strchr(top, '\n') + 1, *start = top;
    while (start > table && start[-1] != '\n')
        start--;
    long left = top - start, right = left + (long)strlen(heading) - (long)strlen(cell);
    cr_assert(strncmp(line + left, cell, strlen(cell)) == 0 ||
                  strncmp(line + right, cell, strlen(cell)) == 0,
              "%s is not under %s:\n%s", cell, heading, table);
}

Test(admin, shows_tables_in_which_a_name_stays_text)
{
    struct host *host = host_start(NULL);
    host_set(host, TENANT, WORDS("--memory", "1.5GiB", "--cap", "40"));
    struct process *client = start_as(host, "a\x1b[2J\nb");
    for (const char *const *verb = WORDS("top", "sessions"); *verb; verb++) {
        const char *table = assert_succeeds(host_command(host, WORDS(*verb)))->out;
        assert_aligned(table, "PROGRAM", "a\\x1b[2J\\x0ab\n");
        assert_aligned(table, "TENANT", TENANT);
    }
    const char *tenants = assert_succeeds(host_command(host, WORDS("tenant", "list")))->out;
    assert_aligned(tenants, "MEMORY", "1.5 GiB");
    assert_aligned(tenants, "CAP", "40%");
    const json_t *session = json_array_get(json_object_get(host_ask(host, "top"), "sessions"), 0);
    cr_assert(json_number(session, "calls") > 0 &&
              json_is_real(json_object_get(session, "calls_per_second")));
    assert_passes(client);
    host_stop(host);
}

static const json_t *find_event(const char *log, const char *event)
{
    const json_t *found = NULL;
    for (const char *line = log; *line; line += strcspn(line, "\n") + 1) {
        const json_t *entry = parse_json(text("%.*s", (int)strcspn(line, "\n"), line));
        cr_assert(*json_text(entry, "time") && *json_text(entry, "level") &&
                  *json_text(entry, "message"));
        if (json_object_get(entry, "event") && strcmp(json_text(entry, "event"), event) == 0)
            found = entry;
    }
    cr_assert(found, "no line is about \"%s\":\n%s", event, log);
    return found;
}

Test(admin, logs_json_with_a_line_for_each_decision)
{
    struct host *host = start_with(WORDS("--log-format", "json"));
    struct process *client = start_as(host, "\",\"event\":\"\\\n");
    assert_succeeds(host_command(host, WORDS("tenant", "revoke", TENANT)));
    assert_fails_with(client, WORDS("revoked"));
    assert_refused(host, NULL, WORDS("revoked"));
    host_stop(host);
    const char *log = host->daemon->err;
    for (const char *const *event = WORDS("admit", "revoke", "kill", "refuse"); *event; event++)
        cr_assert_str_eq(json_text(find_event(log, *event), "tenant"), TENANT);
    cr_assert_str_eq(json_text(find_event(log, "admit"), "program"), "\",\"event\":\"\\\\x0a");
    cr_assert_str_eq(json_text(find_event(log, "refuse"), "reason"), "revoked");
    cr_assert_str_eq(json_text(find_event(log, "refuse"), "serial"),
                     json_text(find_event(log, "admit"), "serial"));
}

static const char *busy_metrics(struct host *host)
{
    host_set(
        host, TENANT,
        WORDS("--memory", "1GiB", "--pinned-memory", "1GiB", "--sessions", "1", "--cap", "50"));
    client_ready(host, "hold", NULL);
    assert_refused(host, NULL, WORDS("limit"));
    write_text(text("%s/tenants/bad.conf", host->folder), "cap = lots\n");
    host_command(host, WORDS("tenant", "list"));
    return strstr(wire_get(host, "/metrics"), "\r\n\r\n") + 4;
}

Test(admin, exports_metrics)
{
    struct host *host = start_with(NULL);
    const char *metrics = busy_metrics(host);
    struct vgpu_credentials credentials;
    cr_assert_eq(vgpu_credentials_load(&credentials, host->credentials, NULL), VGPU_OK);
    long long expiry = vgpu_certificate_end(credentials.identity.certificate);
    vgpu_credentials_fini(&credentials);
    for (const char *const *line =
             WORDS("vgpu_host_sessions 1", "vgpu_host_bad_files 1",
                   "vgpu_host_refusals_total{reason=\"full\"} 1",
                   "vgpu_tenant_admissions_total{tenant=\"" TENANT "\"} 1",
                   "vgpu_tenant_cap_ratio{tenant=\"" TENANT "\"} 0.5",
                   "vgpu_tenant_memory_limit_bytes{tenant=\"" TENANT "\",device=\"0\"} 1073741824",
                   text("vgpu_certificate_expiry_timestamp_seconds{role=\"tenant\",name=\"" TENANT
                        "\"} %lld",
                        expiry));
         *line; line++)
        ASSERT_CONTAINS(metrics, text("\n%s\n", *line));
    host_stop(host);
}

Test(admin, metrics_satisfy_promtool)
{
    const char *promtool = VGPU_SOURCE_DIR "/.deps/promtool/promtool";
    if (!exists(promtool))
        SKIP("there is no promtool; `./dev test` fetches it");
    struct host *host = start_with(NULL);
    write_text(scratch("metrics"), busy_metrics(host));
    struct process *check = run(
        WORDS("/bin/sh", "-c", "exec \"$0\" check metrics <\"$1\"", promtool, scratch("metrics")),
        NULL);
    cr_assert_str_empty(assert_succeeds(check)->err);
    host_stop(host);
}

static const char *complete(const char *words)
{
    const char *script =
        "source <(\"$0\" completion); eval \"COMP_WORDS=(vgpu-host $1)\"; "
        "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _vgpu_host; echo \"${COMPREPLY[*]}\"";
    return assert_succeeds(
               run(WORDS("/bin/bash", "-c", script, built("bin/vgpu-host"), words), NULL))
        ->out;
}

Test(admin, completes_commands_and_has_a_manual)
{
    struct host *host = host_create("host");
    cr_assert_str_eq(complete("t"), "tenant top\n");
    cr_assert_str_eq(complete("tenant ''"), "add list set revoke remove\n");
    cr_assert_str_eq(complete("tenant set x --me"), "--memory\n");
    cr_assert_str_eq(complete("serve --driver ''"), "nvidia soft\n");
    cr_assert_str_eq(complete(text("kill --dir '%s' --tenant r", host->folder)), TENANT "\n");
    ASSERT_CONTAINS(assert_succeeds(run(WORDS(built("bin/vgpu-host"), "manual"), NULL))->out,
                    "\\fB\\-\\-idle\\-timeout\\fR TIME");
    ASSERT_CONTAINS(
        assert_succeeds(run(WORDS(built("bin/vgpu-host"), "manual", "--settings"), NULL))->out,
        "revoked_through");
}
