/* A transport is an ordered, reliable byte stream in each direction, behind one table.
 *
 * One thread at a time may send (`send`, `flush`, `lend`, `reclaim`) while another receives
 * (`receive`, `fetch`, `collect`, `watch`, `unwatch`) and a third waits in `await_watch`. Any
 * thread may call `nudge` and `shutdown`. */
#ifndef VGPU_TRANSPORT_TRANSPORT_H
#define VGPU_TRANSPORT_TRANSPORT_H

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"
#include "codec/base/window.h"

struct vgpu_transport {
    const struct vgpu_transport_ops *ops;
    /* Where both sides can map the same pages, a sparse file (see below); or -1. */
    int shared_memory;
    int descriptors;               /* a Unix socket that callers may pass descriptors over; or -1 */
    int liveness_socket;           /* hangs up when the peer exits; -1 if there is a `stream` */
    struct vgpu_resumable *stream; /* null unless it can outlive its socket */
    struct vgpu_stripes *stripes;  /* null unless it has a `stream` */
};

enum vgpu_side {
    VGPU_SIDE_CLIENT,
    VGPU_SIDE_WORKER,
};

struct vgpu_transport_ops {
    const char *name;
    uint32_t number; /* its Vgpu__Transport */
    bool batches;    /* a flush costs a system call, so it pays to gather frames first */

    /* Takes over `fd` and `proof`, on failure too. `proof` has finished its handshake on `fd`,
     * and has read nothing beyond it. */
    vgpu_status (*create)(enum vgpu_side side, int fd, SSL *proof, int64_t deadline,
                          struct vgpu_transport **out);
    void (*destroy)(struct vgpu_transport *transport);

    /* Waits for room. For 64 KiB or more, that may mean waiting until the peer receives them. The
     * bytes may stay on this side until the next flush. After a flush that is not `urgent`, the
     * peer may take a few microseconds to notice. */
    vgpu_status (*send)(struct vgpu_transport *transport, const void *bytes, size_t size);
    vgpu_status (*flush)(struct vgpu_transport *transport, bool urgent);

    /* Waits for at least one byte, and copies out up to `capacity`. */
    vgpu_status (*receive)(struct vgpu_transport *transport, void *bytes, size_t capacity,
                           size_t *size);

    /* Null unless the transport moves bytes straight between buffers, several transfers at a time.
     * `lend` is like `send`, for at most 1 MiB, but may read the bytes after it returns. `fetch` is
     * like `receive`, but sets `is_arriving` if it will write after it returns. `reclaim` and
     * `collect` wait until at most the latest `keep` transfers are in progress. After a failure,
     * none is. */
    vgpu_status (*lend)(struct vgpu_transport *transport, const void *bytes, size_t size);
    vgpu_status (*reclaim)(struct vgpu_transport *transport, unsigned keep);
    vgpu_status (*fetch)(struct vgpu_transport *transport, void *bytes, size_t capacity,
                         size_t *size, bool *is_arriving);
    vgpu_status (*collect)(struct vgpu_transport *transport, unsigned keep);

    /* For a receiver that stops reading for a while. Between `watch` and `unwatch`, input wakes
     * `await_watch`. So does a `nudge`, even an earlier one. It may also wake spuriously. */
    void (*watch)(struct vgpu_transport *transport);
    void (*unwatch)(struct vgpu_transport *transport);
    void (*await_watch)(struct vgpu_transport *transport);
    void (*nudge)(struct vgpu_transport *transport);

    /* Makes waiting and later sends and receives fail, on both sides. */
    void (*shutdown)(struct vgpu_transport *transport);

    /* In a forked child: closes its copies of the descriptors, and touches nothing shared. */
    void (*abandon)(struct vgpu_transport *transport);
};

extern const struct vgpu_transport_ops vgpu_transport_shm;
extern const struct vgpu_transport_ops vgpu_transport_tls;
extern const struct vgpu_transport_ops vgpu_transport_ucx;

/* By its number on the wire; null if there is none. */
const struct vgpu_transport_ops *vgpu_transport_find(uint32_t number);

/* Pinned memory lies in the shared memory at its address. These offsets are for registered memory.
 */
#define VGPU_SHARED_OFFSETS ((struct vgpu_window){UINT64_C(1) << 48, UINT64_C(1) << 61})

#endif
