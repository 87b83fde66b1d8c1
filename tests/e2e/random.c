/* Random programs leave the same bytes through vgpu as on the software device alone, or else get an
 * error and a line in the log. */
#include "tests/e2e/harness/notebook.h"
#include "tests/e2e/harness/relay.h"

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

/* At each of the program's pauses, work may be queued or running. Returns how often it parked. */
static size_t park_at_pauses(const struct host *host, const struct process *client,
                             const char *direct, const struct relay *relay)
{
    size_t parks = 0, count = 0;
    for (const char *pause = direct; (pause = strstr(pause, "paused ")); pause++) {
        count++;
        ASSERT_EVENTUALLY(count_occurrences(read_text(client->out_path), "paused ") == count ||
                          !is_running(client->pid));
        struct process *command = process_wait(host_command(host, WORDS("park", "--all")));
        bool is_capturing = strncmp(pause, "paused in", strlen("paused in")) == 0;
        ASSERT_CONTAINS(text("%s%s", command->out, command->err),
                        is_capturing ? "open capture" : "Parked");
        parks += !is_capturing;
        if (relay && count % 4 == 0) {
            long long resumes = json_number(session_of(host, client), "resumes");
            relay_order(*relay, 'c');
            ASSERT_EVENTUALLY(json_number(session_of(host, client), "resumes") > resumes);
            cr_assert(is_capturing || is_in_state(host, client, "parked"));
        }
        notebook_order(client, '\n');
    }
    return parks;
}

static void check_parked(const char *mode, unsigned long first)
{
    if (getenv("TEST_STRICT"))
        SKIP("a strict device has MIG, and so parks nothing");
    const char *setting = text("VGPU_SOFT_MODE=%s", mode);
    const char *const *words = join_words(
        WORDS(cuda_program("random_programs"), text("%lu", first),
              text("%lu", test_amount("TEST_PROGRAMS", IS_SANITIZED ? 3 : 10)), "pausing"),
        NULL);
    const char *library = text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft"));
    const char *direct = assert_passes(process_start(words, WORDS(library, setting)))->out;
    struct host *host = host_create("host");
    host_serve(host, WORDS("--swap", "1GiB"), WORDS(setting));
    struct relay relay = relay_start(host, 1);
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        bool is_cut = strcmp(*transport, "tls") == 0;
        struct process *client = client_start(
            host, words,
            WORDS(text("VGPU_TRANSPORT=%s", *transport), is_cut ? relay.variable : NULL));
        size_t parks = park_at_pauses(host, client, direct, is_cut ? &relay : NULL);
        cr_assert_str_eq(assert_passes(client)->out, direct);
        cr_assert_gt(parks, IS_SANITIZED ? 0 : 2);
        fprintf(stderr, "Random programs, %s, %s: the same bytes through %zu parkings\n", mode,
                *transport, parks);
        assert_ledgers_are_empty(host);
    }
    host_stop(host);
}

Test(random, programs_parked_async)
{
    check_parked("async", 2000000);
}

Test(random, programs_parked_lazy)
{
    check_parked("lazy", 3000000);
}
