/* What one end of a control connection holds: its key and certificate, and the authorities that it
 * trusts. Any thread may call these. */
#ifndef VGPU_AUTH_CREDENTIALS_H
#define VGPU_AUTH_CREDENTIALS_H

#include <openssl/x509.h>

#include "auth/certificate.h"
#include "auth/tls.h"
#include "codec/base/file.h"

struct vgpu_credentials {
    struct vgpu_identity identity;
    STACK_OF(X509) * intermediates; /* sent along with the certificate; may be null */
    STACK_OF(X509) * authorities;
};

/* From a tenant's one file, whose key, certificate and authorities may come in any order. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_load(struct vgpu_credentials *credentials,
                                                  const char *path, struct vgpu_error *error);

/* The same from `text`, which messages call `path`; or from that file, if `text` is null. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_from(struct vgpu_credentials *credentials,
                                                  const char *path, const char *text,
                                                  struct vgpu_error *error);

/* From three files. Others in the certificate's file are intermediates. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_load_parts(struct vgpu_credentials *credentials,
                                                        const char *key, const char *certificate,
                                                        const char *authorities,
                                                        struct vgpu_error *error);
void vgpu_credentials_fini(struct vgpu_credentials *credentials);

/* Writes a tenant's one file, with mode 0600. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_save(const struct vgpu_credentials *credentials,
                                                  const char *path, enum vgpu_write_mode mode,
                                                  struct vgpu_error *error);

/* A context that presents these credentials and demands a certificate of the opposite role. It
 * does not need `credentials` afterwards. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_context(const struct vgpu_credentials *credentials,
                                                     enum vgpu_tls_role role, SSL_CTX **out,
                                                     struct vgpu_error *error);

/* Makes a host's context accept only certificates signed directly by its own issuer, or by an
 * authority that is not above that issuer. A root in ca.crt then does not admit its other CAs. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_narrow(const struct vgpu_credentials *host,
                                                    SSL_CTX *context, struct vgpu_error *error);

/* Whether a host's context would accept, now, the certificates that a client once sent. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_check_client(SSL_CTX *context, X509 *certificate,
                                                          STACK_OF(X509) * chain,
                                                          struct vgpu_error *error);

/* Makes a client's handshake fail unless the host's certificate lists this name or address. */
VGPU_MUST_CHECK vgpu_status vgpu_credentials_expect_host(SSL *tls, const char *name);

#endif
