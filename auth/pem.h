/* PEM files that hold a key, certificates or both. Any thread may call these. */
#ifndef VGPU_AUTH_PEM_H
#define VGPU_AUTH_PEM_H

#include <openssl/x509.h>

#include "codec/base/file.h"

struct vgpu_pem {
    EVP_PKEY *key;                 /* or null */
    STACK_OF(X509) * certificates; /* in the order read; null if there are none */
};

/* Adds a file's contents to `pem`, which starts zeroed and needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status vgpu_pem_read(struct vgpu_pem *pem, const char *path,
                                          struct vgpu_error *error);
/* The same from a string, which messages call `name`. */
VGPU_MUST_CHECK vgpu_status vgpu_pem_parse(struct vgpu_pem *pem, const char *name, const char *text,
                                           struct vgpu_error *error);
void vgpu_pem_fini(struct vgpu_pem *pem);

/* Writes `key`, unless it is null, then the certificates. A file with a key has mode 0600. */
VGPU_MUST_CHECK vgpu_status vgpu_pem_write(const char *path, EVP_PKEY *key,
                                           X509 *const *certificates, size_t count,
                                           enum vgpu_write_mode mode, struct vgpu_error *error);

#endif
