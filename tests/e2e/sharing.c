/* What the host adds to CUDA's sharing between processes: tenants, and the end of a loan. */
#include <unistd.h>

#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(sharing);

static const char *const TRANSPORTS[] = {"VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls"};

static struct process *start_case(const struct host *host, const char *name,
                                  const char *const *variables)
{
    return client_start(host, WORDS(cuda_program("lending"), name), variables);
}

static void let_go_on(const struct process *client)
{
    cr_assert_eq(write(client->input, "\n", 1), 1);
}

Test(sharing, only_the_exporters_tenant_may_open)
{
    struct host *host = host_create("host");
    const char *other = scratch("other.pem");
    assert_succeeds(host_command(host, WORDS("tenant", "add", "other", "--out", other)));
    host_serve(host, NULL, NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++)
        assert_passes(start_case(host, "only_the_same_tenant_may_open",
                                 WORDS(TRANSPORTS[t], text("OTHER_CREDENTIALS=%s", other))));
    host_stop(host);
}

Test(sharing, a_handle_ends_with_its_object_and_its_session)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        assert_passes(start_case(host, "what_was_freed_is_refused", WORDS(TRANSPORTS[t])));
        struct process *client =
            start_case(host, "what_an_ended_session_made_is_refused", WORDS(TRANSPORTS[t]));
        process_await_output(client, "the lender has exited");
        ASSERT_EVENTUALLY(json_array_size(host_ask(host, "sessions")) == 1);
        let_go_on(client);
        assert_passes(client);
    }
    host_stop(host);
}

Test(sharing, the_daemon_lets_go_when_the_last_copy_of_a_descriptor_is_closed)
{
    struct host *host = host_start(NULL);
    for (size_t t = 0; t < VGPU_COUNT(TRANSPORTS); t++) {
        host_await_idle(host);
        struct process *client = start_case(host, "descriptors_come_and_go", WORDS(TRANSPORTS[t]));
        process_await_output(client, "before");
        size_t before = host_descriptors(host);
        let_go_on(client);
        process_await_output(client, "a copy is open");
        cr_assert_gt(count_descriptors(host->daemon->pid), before);
        let_go_on(client);
        process_await_output(client, "all are closed");
        ASSERT_EVENTUALLY(count_descriptors(host->daemon->pid) <= before);
        let_go_on(client);
        assert_passes(client);
    }
    host_stop(host);
}

Test(sharing, external_memory_does_not_cross_a_network)
{
    struct host *host = host_start(NULL);
    const struct process *client = assert_passes(
        start_case(host, "external_memory_is_not_supported", WORDS("VGPU_TRANSPORT=tls")));
    ASSERT_CONTAINS(client->err, "cuImportExternalMemory");
    host_stop(host);
}
