/* Random programs leave the same bytes through vgpu as on the software device alone, or else get an
 * error and a line in the log. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(random);

enum {
    BATCH = 100, /* programs in one process */
    RISKY = 19   /* the one of those that may fault */
};

static const char *const *programs(unsigned long first, unsigned long end)
{
    return join_words(WORDS(cuda_program("random_programs"), text("%lu", first),
                            text("%lu", end - first), "risky"),
                      NULL);
}

/* `direct` has a line for each program. A fault ends its process, so another runs the rest. Returns
 * how many failed aloud. */
static unsigned long check_batch(const struct host *host, const char *transport, const char *direct,
                                 unsigned long first, unsigned long end)
{
    for (unsigned long aloud = 0;; aloud++) {
        struct process *client =
            client_run(host, programs(first, end), WORDS(text("VGPU_TRANSPORT=%s", transport)));
        if (client->status == 0) {
            cr_assert_str_eq(assert_passes(client)->out, direct);
            return aloud;
        }
        const char *failure = strstr(client->out, "FAILED");
        cr_assert(client->status == 1 && failure && strstr(failure, "returned 700\n") &&
                      strstr(client->err, "call cuMemHostGetDevicePointer on the buffer"),
                  "over %s, it ended with %d:\n%s%s", transport, client->status, client->out,
                  client->err);
        const char *before = text("%.*s", (int)(failure - client->out), client->out);
        cr_assert_str_eq(before, text("%.*s", (int)strlen(before), direct));
        first += count_occurrences(before, "\n");
        cr_assert_eq(first % BATCH, RISKY, "program %lu took no risk:\n%s", first, client->err);
        direct = strchr(direct + strlen(before), '\n') + 1;
        first++;
    }
}

static void check(const char *mode, unsigned long first)
{
    unsigned long count = test_amount("TEST_PROGRAMS", IS_SANITIZED ? RISKY + 1 : 30),
                  aloud[2] = {0};
    const char *const *transports = tested_transports();
    const char *setting = text("VGPU_SOFT_MODE=%s", mode);
    const char *library = text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft"));
    struct host *host = host_start(WORDS(setting));
    for (unsigned long last = first + count, end; first < last; first = end) {
        end = last - first > BATCH ? first + BATCH : last;
        const char *direct =
            assert_passes(process_start(programs(first, end), WORDS(library, setting)))->out;
        for (size_t i = 0; transports[i]; i++)
            aloud[i] += check_batch(host, transports[i], direct, first, end);
    }
    for (size_t i = 0; transports[i]; i++)
        fprintf(stderr,
                "Random programs, %s, %s: %lu gave the direct run's bytes, %lu failed aloud\n",
                mode, transports[i], count - aloud[i], aloud[i]);
    host_stop(host);
}

Test(random, programs_async)
{
    check("async", 0);
}

Test(random, programs_lazy)
{
    check("lazy", 1000000);
}
