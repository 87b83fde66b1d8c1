/* What is sent of the program's own memory, and when. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(twins);

Test(twins, diff_arrive_and_nothing_else_does)
{
    const char *const *transports = WORDS("VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls");
    const char *path = scratch("stats.json");
    struct host *host = host_start(NULL);
    for (; *transports; transports++) {
        assert_passes(client_start(host, WORDS(cuda_program("twins")), WORDS(*transports)));
        assert_passes(
            client_start(host,
                         WORDS(cuda_program("twins"), "only_a_launched_graphs_memory_is_sent",
                               "a_capture_ends_with_its_stream"),
                         WORDS(*transports, text("VGPU_STATS=%s", path))));
        json_t *stats = parse_json(read_text(path));
        cr_assert_lt(json_number(stats, "bytes_sent"), 100000);
        cr_assert_lt(json_number(stats, "round_trips"), 100);
    }
    host_stop(host);
}
