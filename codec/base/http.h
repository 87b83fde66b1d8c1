/* A small HTTP server that answers one GET on each connection. libevent's own server limits neither
 * the number of connections, nor their time, nor what it buffers for a client that never reads. */
#ifndef VGPU_CODEC_BASE_HTTP_H
#define VGPU_CODEC_BASE_HTTP_H

#include <event2/buffer.h>
#include <event2/event.h>
#include <sys/queue.h>

enum {
    VGPU_HTTP_CONNECTION_MAX = 64,
    VGPU_HTTP_REQUEST_MAX = 8192,
};

enum vgpu_http_status {
    VGPU_HTTP_OK,
    VGPU_HTTP_BAD_REQUEST,
    VGPU_HTTP_NOT_FOUND,
    VGPU_HTTP_TOO_LARGE,
    VGPU_HTTP_NOT_IMPLEMENTED,
    VGPU_HTTP_UNAVAILABLE,
};

/* `*type` starts as plain text. */
typedef enum vgpu_http_status vgpu_http_answer(void *argument, const char *path,
                                               struct evbuffer *body, const char **type);

struct vgpu_http {
    struct event_base *events;
    unsigned seconds; /* that a connection may last */
    vgpu_http_answer *answer;
    void *argument;
    TAILQ_HEAD(, vgpu_http_call) calls; /* oldest first */
    unsigned call_count;
};

/* `fini` closes its connections, and may be given zeros. */
void vgpu_http_init(struct vgpu_http *http, struct event_base *events, unsigned seconds,
                    vgpu_http_answer *answer, void *argument);
void vgpu_http_fini(struct vgpu_http *http);

/* Takes over `fd`. At the limit, the oldest connection is closed. */
void vgpu_http_accept(struct vgpu_http *http, int fd);

#endif
