/* A control connection from the sidecar to one host. One thread at a time may use it. */
#ifndef VGPU_STUB_PLACEMENT_UPLINK_H
#define VGPU_STUB_PLACEMENT_UPLINK_H

#include "codec/base/clock.h"
#include "stub/client/control_connection.h"
#include "stub/placement/options.h"

/* How long a host has to show that it is there. */
#define HOST_PATIENCE (3 * VGPU_SECOND)

enum {
    HOST_TEXT_BYTES = 272 /* a DNS name and a port */
};

struct host {
    char name[HOST_TEXT_BYTES];    /* as in VGPU_HOST; the certificate must list it */
    char address[HOST_TEXT_BYTES]; /* one of those that it stands for, in the same form */
};

struct hello_request {
    const Vgpu__Hello *hello;
    struct vgpu_control_connection *program; /* which answers a liveness check; null for a query */
    int64_t deadline;
};

struct uplink {
    struct vgpu_control_connection control;
    char label[2 * HOST_TEXT_BYTES + 4]; /* the host, for messages */
    ProtobufCMessage *answer;            /* a Welcome or an Offer */
    bool was_refused;
    Vgpu__Refusal__Reason reason;
};

/* Connects, and has the Hello answered in kind. Needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status uplink_init(struct uplink *uplink,
                                        const struct sidecar_options *options, SSL_CTX *context,
                                        const struct host *host,
                                        const struct hello_request *hello_request,
                                        struct vgpu_error *error);
void uplink_fini(struct uplink *uplink);

/* Wipes and frees the answer, which may hold a session's key. */
void uplink_drop_answer(struct uplink *uplink);

#endif
