/* OpenSSL can't pass a live connection to another program. So before an upgrade the daemon forks a
 * child that keeps each one's TLS state, and relays its plain text over a socket pair. Only control
 * connections are relayed, which carry a few small messages. The child exits with the last of them.
 */
#ifndef VGPU_DAEMON_NET_TLS_RELAY_H
#define VGPU_DAEMON_NET_TLS_RELAY_H

#include <openssl/types.h>
#include <stddef.h>

#include "codec/base/status.h"
#include "proto/control.pb-c.h"

struct vgpu_relayed {
    SSL *tls;
    int secure; /* the socket under it */
    int plain;  /* on success, the caller's end of the pair */
};

/* The child runs as the sandbox's user, if that names one. On success the caller must neither read
 * nor write `tls` and `secure` again, but still frees them. A failure leaves its cause in errno. No
 * other thread may be running. */
VGPU_MUST_CHECK vgpu_status vgpu_tls_relay_start(struct vgpu_relayed *each, size_t count,
                                                 const Vgpu__Sandbox *sandbox);

#endif
