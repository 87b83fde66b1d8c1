/* Hosts that park, and clients of programs/notebook.cu, which says what its orders are. */
#ifndef VGPU_TESTS_E2E_NOTEBOOK_H
#define VGPU_TESTS_E2E_NOTEBOOK_H

#include "tests/e2e/harness/host.h"

/* One device. A context is charged 17 MiB of it. */
#define SMALL_DEVICE "VGPU_SOFT_MEMORY=100MiB", "VGPU_SOFT_DEVICES=1"

enum {
    MOST_OF_IT = 60 /* MiB */
};

/* Serves a SMALL_DEVICE, and parks a session as soon as it is idle. `flags` may be null. */
void host_serve_with_swap(struct host *host, const char *swap, const char *const *flags);

struct process *notebook_start(const struct host *host, unsigned mib, const char *const *variables);
/* The same, and waits until it holds its memory. */
struct process *notebook_open(const struct host *host, unsigned mib, const char *const *variables);

/* Gives an order, and waits for the number that answers it. */
void notebook_order(const struct process *notebook, char order);
size_t notebook_count_answers(const struct process *notebook);
long notebook_answer(const struct process *notebook, size_t count);
long notebook_do(const struct process *notebook, char order);

/* Its row in `sessions`, which it must have. */
const json_t *session_of(const struct host *host, const struct process *client);
bool is_in_state(const struct host *host, const struct process *client, const char *state);

/* Runs `vgpu-host park` for it. */
struct process *host_park(const struct host *host, const struct process *client);

/* Waits until the host has no session, and then it must count nothing as held, parked or queued. */
void assert_ledgers_are_empty(const struct host *host);

#endif
