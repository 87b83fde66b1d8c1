/* Every conformance program, built each way, gives right answers on each transport and in each
 * mode of the software device. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(conformance);

static const char *const VARIANTS[] = {"static", "shared", "driver"};

static void check_one(const struct host *host, const char *program, const char *transport)
{
    const char *stats = scratch(text("%s.%s.json", program, transport));
    struct process *client =
        client_start(host, WORDS(cuda_program(program)),
                     WORDS(text("VGPU_TRANSPORT=%s", transport), text("VGPU_STATS=%s", stats)));
    client->name = text("%s over %s", program, transport);
    cr_assert_str_empty(assert_passes(client)->err, "%s logged:\n%s", client->name, client->err);
    cr_assert_str_eq(json_text(parse_json(read_text(stats)), "transport"), transport);
}

static void check_everywhere(const char *name, const char *mode)
{
    struct host *host = host_start(WORDS(text("VGPU_SOFT_MODE=%s", mode)));
    /* A sanitizer makes each run slow, so there the variants take turns. */
    size_t turn = strcmp(mode, "async") == 0 ? 0 : 2;
    for (const char *const *transport = tested_transports(); *transport; transport++, turn++) {
        for (size_t v = 0; v < VGPU_COUNT(VARIANTS); v++)
            if (!IS_SANITIZED || v == turn % VGPU_COUNT(VARIANTS))
                check_one(host, text("%s_%s", name, VARIANTS[v]), *transport);
    }
    host_await_idle(host);
    host_stop(host);
}

#define CONFORMANCE(name)                                                                          \
    Test(conformance, name##_async)                                                                \
    {                                                                                              \
        check_everywhere(#name, "async");                                                          \
    }                                                                                              \
    Test(conformance, name##_lazy)                                                                 \
    {                                                                                              \
        check_everywhere(#name, "lazy");                                                           \
    }

CONFORMANCE(vector_add)
CONFORMANCE(reduction)
CONFORMANCE(matrix_product)
CONFORMANCE(histogram)
CONFORMANCE(struct_arguments)
CONFORMANCE(variables)
CONFORMANCE(streams_events)
CONFORMANCE(threads)
