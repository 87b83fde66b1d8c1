/* Kernels that spin on one another, in several processes: tests/cuda/ring.cu under caps and beside
 * a rival, and what the host and the client add for them. tests/unit/daemon has the gangs' policy.
 */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(collectives);

static struct process *start_ring(const struct host *host, const char *transport, const char *name,
                                  const char *tenant)
{
    return client_start(host, WORDS(cuda_program("ring"), name),
                        WORDS(text("VGPU_TRANSPORT=%s", transport), tenant));
}

static double charged(const struct host *host, const char *tenant, size_t device)
{
    json_t *devices = json_object_get(host_tenant(host, tenant), "devices");
    return json_real_value(json_object_get(json_array_get(devices, device), "device_seconds"));
}

/* A rank that spins uses up the cap, so the others must launch behind a closed gate. */
Test(collectives, two_capped_tenants_get_their_sums_on_the_same_devices)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    const char *rival = host_add_tenant(host, "rival", WORDS("--cap", "60"));
    host_set(host, TENANT, WORDS("--cap", "40"));
    struct process *theirs = start_ring(host, "tls", "sums_are_right", rival);
    assert_passes(start_ring(host, "shm", "sums_are_right", NULL));
    assert_passes(theirs);
    for (size_t device = 0; device < 2; device++)
        cr_assert(charged(host, TENANT, device) > 0 && charged(host, "rival", device) > 0);
    host_stop(host);
}

Test(collectives, a_flag_stops_the_others_when_a_rank_is_killed)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    size_t descriptors = host_descriptors(host);
    host_set(host, TENANT, WORDS("--cap", "90"));
    for (const char *const *transport = tested_transports(); *transport; transport++)
        assert_passes(
            start_ring(host, *transport, "a_flag_stops_the_others_when_a_rank_is_killed", NULL));
    assert_nothing_left(host, descriptors);
    host_stop(host);
}

Test(collectives, devices_without_peer_access_share_the_hosts_memory)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=4", "VGPU_SOFT_P2P=0"));
    assert_passes(start_ring(host, "tls", "allocating_waits_for_no_collective", NULL));
    host_await_idle(host);
    host_set(host, TENANT, WORDS("--pinned-memory", "5MiB"));
    struct process *refused = start_ring(host, "shm", "sums_are_right", NULL);
    process_wait(refused);
    ASSERT_CONTAINS(refused->err,
                    "cuMemCreate: 2 MiB would pass this tenant's quota of 5 MiB of pinned");
    host_stop(host);
}

Test(collectives, kernels_cannot_share_the_clients_memory_through_two_twins)
{
    struct host *host = host_start(NULL);
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        struct process *client = client_start(
            host, WORDS(cuda_program("lending"), "shared_pages_get_one_twin_that_kernels_write"),
            WORDS(text("VGPU_TRANSPORT=%s", *transport)));
        cr_assert_eq(count_occurrences(assert_passes(client)->err, "through another mapping"), 2);
    }
    host_stop(host);
}
