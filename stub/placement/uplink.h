/* A control connection from the sidecar to one host. One thread at a time may use it. */
#ifndef VGPU_STUB_PLACEMENT_UPLINK_H
#define VGPU_STUB_PLACEMENT_UPLINK_H

#include "codec/base/clock.h"
#include "stub/client/talk.h"
#include "stub/placement/options.h"

/* How long a host has to show that it is there. */
#define HOST_PATIENCE (3 * VGPU_SECOND)

enum {
    SITE_TEXT_BYTES = 272 /* a DNS name and a port */
};

struct site {
    char name[SITE_TEXT_BYTES];    /* as in VGPU_HOST; the certificate must list it */
    char address[SITE_TEXT_BYTES]; /* one of those that it stands for, in the same form */
};

struct errand {
    const Vgpu__Hello *hello;
    struct vgpu_talk *program; /* which answers a roll call; null for a survey */
    int64_t deadline;
};

struct uplink {
    struct vgpu_talk talk;
    char label[2 * SITE_TEXT_BYTES + 4]; /* the host, for messages */
    ProtobufCMessage *answer;            /* a Welcome or an Offer */
    bool was_refused;
    Vgpu__Refusal__Reason reason;
};

/* Connects, and has the Hello answered in kind. Needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status uplink_init(struct uplink *uplink,
                                        const struct sidecar_options *options, SSL_CTX *context,
                                        const struct site *site, const struct errand *errand,
                                        struct vgpu_error *error);
void uplink_fini(struct uplink *uplink);

/* Wipes and frees the answer, which may hold a session's key. */
void uplink_drop_answer(struct uplink *uplink);

#endif
