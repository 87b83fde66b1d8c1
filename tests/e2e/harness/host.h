/* A host of the test's own, on loopback with the software device, and clients of it. A test that
 * serves must end with host_stop, which is what checks the daemon and its workers. */
#ifndef VGPU_TESTS_E2E_HOST_H
#define VGPU_TESTS_E2E_HOST_H

#include "tests/e2e/harness/process.h"

#define TENANT "research"

struct host {
    const char *folder;
    const char *credentials;    /* of TENANT */
    const char *const *wrapper; /* words to put before `serve`, or null */
    /* These are filled in once it serves. */
    struct process *daemon;
    const char *address, *socket;
};

/* From here on, hosts allow TENANT ucx, and UCX has just this value of UCX_TLS, on loopback. It
 * skips the test where the plug-in was not built. */
void use_ucx(const char *back_end);

/* Those that every program runs over: shm and tls; or ucx, if TEST_UCX names a back end. */
const char *const *tested_transports(void);

/* Runs `init` and `tenant add` for the folder scratch(name). */
struct host *host_create(const char *name);

/* Declares a further tenant with these flags, and returns the variable that makes a client its. */
const char *host_add_tenant(const struct host *host, const char *name, const char *const *flags);

/* Runs `tenant set`, which must succeed. */
void host_set(const struct host *host, const char *name, const char *const *flags);

/* The tenant's row in `tenant list`. */
json_t *host_tenant(const struct host *host, const char *name);

/* Returns once it is serving. `flags` are added to those of `serve`; either list may be null. */
void host_serve(struct host *host, const char *const *flags, const char *const *variables);

/* Both of the above. */
struct host *host_start(const char *const *variables);

/* Stops it, and fails the test unless it stops cleanly and no worker has crashed. */
void host_stop(struct host *host);

/* The same, where the test has made workers die. */
void host_stop_after_deaths(struct host *host, size_t deaths);

/* Runs vgpu-host with these words and the host's --dir. */
struct process *host_command(const struct host *host, const char *const *words);

/* The answer to `status` or `sessions`. */
json_t *host_ask(const struct host *host, const char *command);

/* Waits until it has no session, worker or other connection. */
void host_await_idle(const struct host *host);

/* How many descriptors an idle daemon has. */
size_t host_descriptors(const struct host *host);

/* Waits until it is idle, with no more descriptors than that, and no child but a preforked worker.
 */
void assert_nothing_left(const struct host *host, size_t descriptors);

pid_t host_worker_of(const struct host *host, const struct process *client);

const char *host_log(const struct host *host);

/* The variables that point a program at the stub and the host, then `more`, which may be null. */
const char *const *client_variables(const struct host *host, const char *const *more);

struct process *client_start(const struct host *host, const char *const *words,
                             const char *const *variables);
struct process *client_run(const struct host *host, const char *const *words,
                           const char *const *variables);

/* The path of what vgpu_runtime_program or vgpu_driver_program built under this name. */
const char *cuda_program(const char *name);

/* Starts a client of programs/scenario.cu, and waits until it has its session. */
struct process *client_ready(const struct host *host, const char *scenario,
                             const char *const *variables);

/* A new client must get right answers from it. */
void assert_serves(const struct host *host, const char *const *variables);

/* A new client must be refused, in one line that holds each of `parts`. */
void assert_refused(const struct host *host, const char *const *variables,
                    const char *const *parts);

/* A program that uses tests/cuda/support/gpu.h must end by saying that its checks held. */
struct process *assert_passes(struct process *process);

#endif
