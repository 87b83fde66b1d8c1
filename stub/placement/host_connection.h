/* A control connection to one of the hosts that a program may be placed on. One thread at a time
 * may use it. */
#ifndef VGPU_STUB_PLACEMENT_HOST_CONNECTION_H
#define VGPU_STUB_PLACEMENT_HOST_CONNECTION_H

#include "codec/base/clock.h"
#include "stub/client/control_connection.h"
#include "stub/client/settings.h"

/* How long a host has to show that it is there. */
#define HOST_TIMEOUT (3 * VGPU_SECOND)

enum {
    HOST_TEXT_BYTES = 272 /* a DNS name and a port */
};

struct host {
    char name[HOST_TEXT_BYTES];    /* as in VGPU_HOST; the certificate must list it */
    char address[HOST_TEXT_BYTES]; /* one of those that it stands for, in the same form */
};

struct hello_request {
    const Vgpu__Hello *hello;
    int64_t deadline;
    /* Gives a new Hello, whose `departed` answers the host's LivenessCheck. Null for a query. */
    vgpu_status (*check_liveness)(const struct hello_request *request,
                                  const ProtobufCMessage *check, ProtobufCMessage **hello);
    /* Passes a Place on, and returns once the host's descriptor has more. Null if it is never
     * queued. */
    vgpu_status (*follow_place)(const struct hello_request *request, const ProtobufCMessage *place,
                                int fd);
    int64_t wait_until;
    void *argument;
};

struct host_connection {
    struct vgpu_control_connection control;
    char label[2 * HOST_TEXT_BYTES + 4]; /* the host, for messages */
    ProtobufCMessage *answer;            /* a Welcome or a Capacity */
    bool was_refused;
    Vgpu__Refusal__Reason reason;
};

/* Connects, sends the Hello and receives its answer. `settings` are for messages. It needs `fini`
 * after a failure too. */
VGPU_MUST_CHECK vgpu_status host_connection_init(struct host_connection *connection,
                                                 const struct vgpu_settings *settings,
                                                 SSL_CTX *context, const struct host *host,
                                                 const struct hello_request *hello_request,
                                                 struct vgpu_error *error);
/* The same, asking for a Capacity. */
VGPU_MUST_CHECK vgpu_status host_connection_query(struct host_connection *connection,
                                                  const struct vgpu_settings *settings,
                                                  SSL_CTX *context, const struct host *host,
                                                  int64_t deadline, struct vgpu_error *error);
/* The same in steps, none of which waits. `begin` needs a numeric address or a socket's. Call
 * `step` whenever `events` come on the descriptor, until `is_over`; and `give_up` if that takes too
 * long. */
struct host_query {
    struct host_connection connection;
    Vgpu__Hello hello; /* the caller fills it in with host_query_hello */
    int64_t started;
    short events;
    bool has_asked, is_over;
    vgpu_status status;
    struct vgpu_error error;
    struct vgpu_control_frame input;
};

Vgpu__Hello host_query_hello(void);
void host_query_begin(struct host_query *query, SSL_CTX *context, const struct host *host);
void host_query_step(struct host_query *query, const struct vgpu_settings *settings);
void host_query_give_up(struct host_query *query, const struct vgpu_settings *settings);

void host_connection_fini(struct host_connection *connection);

/* Wipes and frees the answer, which may hold a session's key. */
void host_connection_drop_answer(struct host_connection *connection);

#endif
