/* programs/faulty_relay.c, between clients and a host. */
#ifndef VGPU_TESTS_E2E_RELAY_H
#define VGPU_TESTS_E2E_RELAY_H

#include "tests/e2e/harness/host.h"

struct relay {
    struct process *process;
    const char *variable; /* VGPU_HOST, for its clients */
};

struct relay relay_start(const struct host *host, unsigned seed);

/* How often it has printed that. */
size_t relay_count(struct relay relay, const char *word);

/* Returns once the order is in force. */
void relay_order(struct relay relay, char order);

#endif
