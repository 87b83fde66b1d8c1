#include "tests/e2e/harness/notebook.h"

#include <unistd.h>

void host_serve_with_swap(struct host *host, const char *swap, const char *const *flags)
{
    host_serve(host, join_words(WORDS("--swap", swap, "--park-after", "0"), flags),
               WORDS(SMALL_DEVICE));
}

struct process *notebook_start(const struct host *host, unsigned mib, const char *const *variables)
{
    return client_start(host, WORDS(cuda_program("notebook"), text("%u", mib)), variables);
}

struct process *notebook_open(const struct host *host, unsigned mib, const char *const *variables)
{
    struct process *notebook = notebook_start(host, mib, variables);
    process_await_output(notebook, "ready");
    return notebook;
}

void notebook_order(const struct process *notebook, char order)
{
    cr_assert_eq(write(notebook->input, &order, 1), 1);
}

size_t notebook_count_answers(const struct process *notebook)
{
    return count_occurrences(read_text(notebook->out_path), "did ");
}

long notebook_answer(const struct process *notebook, size_t count)
{
    ASSERT_EVENTUALLY(notebook_count_answers(notebook) >= count || !is_running(notebook->pid));
    const char *out = read_text(notebook->out_path);
    cr_assert_eq(notebook_count_answers(notebook), count, "%s%s", out,
                 read_text(notebook->err_path));
    return strtol(strrchr(out, ' '), NULL, 10);
}

long notebook_do(const struct process *notebook, char order)
{
    size_t count = notebook_count_answers(notebook);
    notebook_order(notebook, order);
    return notebook_answer(notebook, count + 1);
}

const json_t *session_of(const struct host *host, const struct process *client)
{
    const json_t *sessions = host_ask(host, "sessions");
    for (size_t i = 0; i < json_array_size(sessions); i++) {
        const json_t *session = json_array_get(sessions, i);
        if (json_number(session, "client_pid") == client->pid)
            return session;
    }
    cr_assert_fail("it has no session:\n%s%s", read_text(client->err_path), host_log(host));
    return NULL;
}

bool is_in_state(const struct host *host, const struct process *client, const char *state)
{
    return strcmp(json_text(session_of(host, client), "state"), state) == 0;
}

struct process *host_park(const struct host *host, const struct process *client)
{
    return host_command(host,
                        WORDS("park", text("%lld", json_number(session_of(host, client), "id"))));
}

void assert_ledgers_are_empty(const struct host *host)
{
    host_await_idle(host);
    const json_t *status = host_ask(host, "status");
    const json_t *device = json_array_get(json_object_get(status, "device_details"), 0);
    for (const char *const *key = WORDS("parked", "parked_bytes", "waiting"); *key; key++)
        cr_assert_eq(json_number(status, *key), 0, "%s", *key);
    for (const char *const *key = WORDS("used_bytes", "parked_bytes", "waiting"); *key; key++)
        cr_assert_eq(json_number(device, *key), 0, "%s", *key);
}
