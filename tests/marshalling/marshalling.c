/* Runs the client against a host with the recording driver; see README.md. */
#include <stdlib.h>

#include "tests/e2e/harness/host.h"
#include "tests/marshalling/common/tape.h"
#include "tests/marshalling/common/world.h"

SANDBOXED_SUITE(marshalling);

/* Read before the sandbox replaces the environment. */
static const char *seed = "1", *functions = "*";

__attribute__((constructor)) static void read_choices(void)
{
    seed = getenv("MARSHALLING_SEED") ? getenv("MARSHALLING_SEED") : seed;
    functions = getenv("MARSHALLING_ONLY") ? getenv("MARSHALLING_ONLY") : functions;
}

/* The stub logs each error that the driver was told to return from a posted call. */
static const char *last_part(const char *log)
{
    return strlen(log) > 600 ? log + strlen(log) - 600 : log;
}

static void check_over(const char *transport)
{
    const char *shared = text(TAPE_VARIABLE "=%s", scratch("tape"));
    const char *stats = scratch("stats.json");
    struct host *host = host_create("host");
    host_serve(host,
               WORDS("--driver", built("tests/marshalling/libcuda.so.1"), "--sandbox", "no",
                     "--check-driver", "no", "--worker-user", "root", "--zero-memory", "no",
                     "--usage-file", "none"),
               WORDS(shared));
    struct process *client =
        client_run(host, WORDS(built("tests/marshalling/marshalling_client"), seed, functions),
                   WORDS(shared, text("VGPU_TRANSPORT=%s", transport), text("VGPU_STATS=%s", stats),
                         text("CUDA_VISIBLE_DEVICES=%s", VISIBLE_DEVICES), "VGPU_LOG=error"));
    fputs(client->out, stderr);
    cr_assert_eq(client->status, 0,
                 "over %s, the client ended with %d, and said:\n%s\nand the host:\n%s", transport,
                 client->status, last_part(client->err), last_part(host_log(host)));
    assert_passes(client);
    cr_assert_str_eq(json_text(parse_json(read_text(stats)), "transport"), transport);
    host_await_idle(host);
    host_stop(host);
}

Test(marshalling, shm)
{
    check_over("shm");
}

Test(marshalling, tls)
{
    check_over("tls");
}
