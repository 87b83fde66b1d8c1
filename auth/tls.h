/* TLS 1.3 over a socket, with deadlines and without SIGPIPE. One thread at a time may use an SSL.
 *
 * The calls that wait return VGPU_TIMEOUT at the deadline and can then be repeated, so an event
 * loop passes 0. VGPU_DENIED is a TLS failure, whose cause stays in this thread's error queue. */
#ifndef VGPU_AUTH_TLS_H
#define VGPU_AUTH_TLS_H

#include <openssl/types.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

enum vgpu_tls_role {
    VGPU_TLS_CLIENT,
    VGPU_TLS_SERVER,
};

/* A context that has no identity and trusts nobody yet; null on failure. */
SSL_CTX *vgpu_tls_context_create(enum vgpu_tls_role role);

/* The caller keeps `fd` and `context`. SSL_free leaves `fd` open. Null on failure. */
SSL *vgpu_tls_create(SSL_CTX *context, int fd);

/* Reads nothing beyond the handshake's end. */
VGPU_MUST_CHECK vgpu_status vgpu_tls_handshake(SSL *tls, int64_t deadline);

VGPU_MUST_CHECK vgpu_status vgpu_tls_send(SSL *tls, const void *bytes, size_t size,
                                          int64_t deadline);

/* Receives until `*filled`, the count of bytes already in `bytes`, reaches `size`. */
VGPU_MUST_CHECK vgpu_status vgpu_tls_receive(SSL *tls, void *bytes, size_t size, size_t *filled,
                                             int64_t deadline);

#endif
