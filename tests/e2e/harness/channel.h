/* A session's channel with no stub, for calls that the stub would never make. It lasts until the
 * test ends, and its waits have no deadline, so a test that uses one sets a timeout. */
#ifndef VGPU_TESTS_E2E_CHANNEL_H
#define VGPU_TESTS_E2E_CHANNEL_H

#include <cuda.h>

#include "codec/wire/channel.h"
#include "tests/e2e/harness/wire.h"

struct vgpu_channel *channel_open(const struct host *host, const Vgpu__Welcome *welcome,
                                  Vgpu__Transport transport);

/* The same, in a new session of the host's tenant. */
struct vgpu_channel *channel_start(const struct host *host, Vgpu__Transport transport);

/* A worker sends only 16 MiB over tls that have not been acknowledged. For more, open the session's
 * heartbeat connection, and acknowledge on it. */
SSL *channel_open_heartbeats(const struct host *host, const Vgpu__Welcome *welcome);
void channel_acknowledge(const struct vgpu_channel *channel, SSL *heartbeats);

struct vgpu_outgoing channel_call(uint16_t method, const ProtobufCMessage *request);

/* Skips all that comes before the next reply, and gives that. */
void *channel_reply(struct vgpu_channel *channel);

/* Sends a waited call, and gives its result. */
CUresult channel_wait(struct vgpu_channel *channel, struct vgpu_outgoing call);

/* Makes the first device's primary context current on the lane. */
void channel_enter_context(struct vgpu_channel *channel, uint32_t lane);

#endif
