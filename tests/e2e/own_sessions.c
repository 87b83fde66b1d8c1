/* What a tenant sees of its sessions in `vgpu smi`, and `vgpu kill`. */
#include <unistd.h>

#include "tests/e2e/harness/notebook.h"
#include "tests/e2e/harness/pair.h"

SANDBOXED_SUITE(own_sessions);

static struct process *vgpu(const struct host *host, const char *const *words,
                            const char *const *variables)
{
    return client_run(host, join_words(WORDS(built("bin/vgpu")), words), variables);
}

static const json_t *smi(const struct host *host, const char *key, const char *const *variables)
{
    return json_object_get(
        parse_json(assert_succeeds(vgpu(host, WORDS("smi", "--json"), variables))->out), key);
}

static const char *id_of(const struct host *host, size_t row, const char *const *variables)
{
    return json_text(json_array_get(smi(host, "sessions", variables), row), "id");
}

static const char *const *start_sidecar(const struct host *host)
{
    struct process *sidecar =
        client_start(host, WORDS(built("bin/vgpu"), "sidecar", "--socket", scratch("socket")),
                     WORDS("LD_LIBRARY_PATH"));
    ASSERT_EVENTUALLY(strstr(read_text(sidecar->err_path), "serving on"));
    return join_words(WORDS(text("VGPU_HOST=unix:%s", scratch("socket")), "VGPU_CREDENTIALS"),
                      NULL);
}

static struct process *join_queue(const struct host *host, const char *const *variables)
{
    struct process *client = client_start(host, WORDS(cuda_program("scenario"), "init"),
                                          join_words(WORDS("VGPU_WAIT=5min"), variables));
    ASSERT_EVENTUALLY(strstr(read_text(client->err_path), "in the queue"));
    return client;
}

Test(own_sessions, smi_shows_parking_and_the_queue_and_no_other_tenant)
{
    struct host *host = host_create("host");
    const char *other = host_add_tenant(host, "other", NULL);
    host_serve_with_swap(host, "1GiB", WORDS("--max-sessions", "2"));
    struct process *own = notebook_open(host, 8, NULL);
    struct process *theirs = client_ready(host, "hold", WORDS(other));
    assert_succeeds(host_park(host, own));
    notebook_do(own, 'w');
    assert_succeeds(host_park(host, own));
    struct process *ahead = join_queue(host, WORDS(other)), *behind = join_queue(host, NULL);
    const char *const *ways[] = {NULL, start_sidecar(host)};
    for (size_t i = 0; i < VGPU_COUNT(ways); i++) {
        const json_t *rows = smi(host, "sessions", ways[i]), *truth = session_of(host, own);
        const json_t *parked = json_array_get(rows, 0), *queued = json_array_get(rows, 1);
        cr_assert_eq(json_array_size(rows), 2);
        cr_assert(json_number(parked, "pid") == own->pid && json_number(parked, "parked_bytes"));
        for (const char *const *key = WORDS("state", "parked_bytes", "wake_seconds"); *key; key++)
            cr_assert(json_equal(json_object_get(parked, *key), json_object_get(truth, *key)));
        cr_assert(json_number(queued, "pid") == behind->pid && json_number(queued, "place") == 2);
        cr_assert_eq(json_number(json_array_get(smi(host, "hosts", ways[i]), 0), "waiting"), 2);
        const char *table = assert_succeeds(vgpu(host, WORDS("smi"), ways[i]))->out;
        for (const char *const *part = WORDS(" parked ", "waiting (2)", "queue has 2"); *part;
             part++)
            ASSERT_CONTAINS(table, *part);
    }
    cr_assert(is_in_state(host, own, "parked"));
    assert_passes(theirs);
    assert_passes(ahead);
    assert_passes(behind);
    assert_passes(own);
    host_stop(host);
}

Test(own_sessions, smi_lists_more_than_one_answer_holds)
{
    if (IS_SANITIZED)
        SKIP("it starts 90 programs");
    struct host *host = host_start(NULL);
    const char *name = scratch(text("%0120d", 0));
    cr_assert(symlink(cuda_program("scenario"), name) == 0);
    assert_succeeds(host_command(host, WORDS("drain")));
    enum {
        COUNT = 90
    };
    for (int i = 0; i < COUNT; i++)
        client_start(host, WORDS(name, "init"), WORDS("VGPU_WAIT=5min"));
    ASSERT_EVENTUALLY(json_number(host_ask(host, "status"), "waiting") == COUNT);
    const json_t *rows = smi(host, "sessions", NULL);
    cr_assert_eq(json_array_size(rows), COUNT);
    for (size_t i = 0; i < COUNT; i++)
        cr_assert_eq(json_number(json_array_get(rows, i), "place"), (long long)i + 1);
    host_stop(host);
}

Test(own_sessions, a_tenant_kills_its_own_and_no_other)
{
    struct host *host = host_start(NULL);
    const char *other = host_add_tenant(host, "other", NULL);
    const char *const *ways[] = {NULL, start_sidecar(host)};
    for (size_t i = 0; i < VGPU_COUNT(ways); i++) {
        struct process *client = client_ready(host, "wait", ways[i]);
        const char *id = id_of(host, 0, ways[i]);
        const char *serial = json_text(session_of(host, client), "serial");
        assert_fails_with(vgpu(host, WORDS("kill", id), WORDS(other)), WORDS("has no session", id));
        assert_fails_with(vgpu(host, WORDS("kill", "1"), ways[i]), WORDS("whole one", "vgpu smi"));
        cr_assert(is_in_state(host, client, "active"));
        assert_succeeds(vgpu(host, WORDS("kill", id), ways[i]));
        assert_fails_with(client, WORDS("ended the session, since", "`vgpu kill`", serial));
        assert_fails_with(vgpu(host, WORDS("kill", id), ways[i]), WORDS("has no session"));
        cr_assert_eq(count_occurrences(host_log(host), "event=\"kill\""), i + 1);
    }
    host_stop(host);
}

Test(own_sessions, an_id_names_one_session_among_hosts_that_share_its_number)
{
    struct host_pair pair = host_pair_start(NULL, NULL);
    struct process *first = client_ready(pair.first, "hold", NULL),
                   *second = client_ready(pair.second, "wait", NULL);
    const char *id = id_of(pair.first, 1, WORDS(pair.variable));
    cr_assert_eq(json_number(session_of(pair.first, first), "id"), strtol(id, NULL, 10));
    assert_succeeds(vgpu(pair.first, WORDS("kill", id), WORDS(pair.variable)));
    assert_fails_with(second, WORDS("`vgpu kill`"));
    assert_passes(first);
    host_pair_stop(pair);
}

Test(own_sessions, smi_and_kill_cover_a_pool)
{
    struct host_pair pair = host_pair_start(NULL, NULL);
    const char *const *pool =
        WORDS("VGPU_HOST", text("VGPU_POOL=%s,%s", pair.first->address, pair.second->address));
    client_ready(pair.first, "hold", NULL);
    client_ready(pair.second, "hold", NULL);
    for (size_t left = 2; left; left--) {
        cr_assert_eq(json_array_size(smi(pair.first, "sessions", pool)), left);
        assert_succeeds(vgpu(pair.first, WORDS("kill", id_of(pair.first, left - 1, pool)), pool));
    }
    host_await_idle(pair.first);
    host_await_idle(pair.second);
    host_pair_stop(pair);
}
