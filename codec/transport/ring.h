/* A byte ring in shared memory, with one writer and one reader in different processes. All of its
 * atomics are in ring.c. The peer can write anything anywhere in it at any time, so each end keeps
 * its own position in private, checks the other's, and only ever copies the bytes. */
#ifndef VGPU_TRANSPORT_RING_H
#define VGPU_TRANSPORT_RING_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stddef.h>

#include "codec/base/status.h"
#include "codec/transport/spin.h"

enum {
    VGPU_RING_BYTES = 2 << 20,
    VGPU_CACHE_LINE_PAIR = 128 /* CPUs prefetch adjacent cache lines */
};

/* This layout is part of the protocol. All zero is an empty ring. */
struct vgpu_ring {
    alignas(VGPU_CACHE_LINE_PAIR) _Atomic uint32_t head; /* bytes written, modulo 2^32 */
    alignas(VGPU_CACHE_LINE_PAIR) _Atomic uint32_t tail; /* bytes read */
    /* Flags and futex words at once: the sleeper sets one, and the waker clears it. */
    alignas(VGPU_CACHE_LINE_PAIR) _Atomic uint32_t reader_sleeps;
    _Atomic uint32_t writer_sleeps;
    _Atomic uint32_t closed;
    _Atomic uint32_t reader_dozes; /* it polls `head` slowly until this is cleared */
    /* The reader is busy, so input should wake its standby thread through the futex word `bell`. */
    alignas(VGPU_CACHE_LINE_PAIR) _Atomic uint32_t watched;
    _Atomic uint32_t bell;
    alignas(4096) unsigned char bytes[VGPU_RING_BYTES];
};

/* One end's private state. Set `ring` and `socket`; the rest starts as zeros. */
struct vgpu_ring_end {
    alignas(VGPU_CACHE_LINE_PAIR) struct vgpu_ring *ring;
    int socket;         /* hangs up when the peer dies */
    uint32_t position;  /* this end's own head or tail */
    uint32_t published; /* as much of it as the peer has been shown */
    uint32_t peer;      /* the other end's, when last read */
    struct vgpu_spin spin;
    atomic_bool has_watched; /* a reader, since its last wait */
    atomic_uint streak;      /* a reader's waits since either side last had anything urgent */
};

VGPU_MUST_CHECK vgpu_status vgpu_ring_write(struct vgpu_ring_end *writer, const void *bytes,
                                            size_t size);
VGPU_MUST_CHECK vgpu_status vgpu_ring_publish(struct vgpu_ring_end *writer, bool urgent);

/* This side has sent something urgent, so what comes next may be too. Any thread may call this. */
void vgpu_ring_expect(struct vgpu_ring_end *reader);

VGPU_MUST_CHECK vgpu_status vgpu_ring_read(struct vgpu_ring_end *reader, void *bytes,
                                           size_t capacity, size_t *size);

/* As in transport.h. */
void vgpu_ring_watch(struct vgpu_ring_end *reader);
void vgpu_ring_unwatch(struct vgpu_ring *ring);
void vgpu_ring_await_bell(struct vgpu_ring *ring);
void vgpu_ring_ring_bell(struct vgpu_ring *ring);

/* Fails both ends. The reader still gets what was published. */
void vgpu_ring_close(struct vgpu_ring *ring);

#endif
