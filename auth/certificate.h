/* Makes keys and certificates, and reads facts from certificates. Any thread may call these. */
#ifndef VGPU_AUTH_CERTIFICATE_H
#define VGPU_AUTH_CERTIFICATE_H

#include <openssl/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#include "codec/base/status.h"

enum {
    VGPU_SUBJECT_BYTES = 65, /* X.509 allows 64 characters */
    VGPU_FINGERPRINT_BYTES = 33,
    VGPU_SERIAL_BYTES = 65,
    VGPU_DATE_BYTES = 32,
};

/* A certificate serves in its own role only, so a tenant can't pose as a host. */
enum vgpu_certificate_role {
    VGPU_ROLE_AUTHORITY,
    VGPU_ROLE_HOST,
    VGPU_ROLE_TENANT,
};

struct vgpu_certificate_request {
    enum vgpu_certificate_role role;
    const char *subject;      /* for a tenant, its name */
    const char *user;         /* a person within that tenant, or null */
    const char *const *names; /* a host's DNS names and IP addresses, besides the loopback ones */
    size_t name_count;
    int days;        /* from now until it expires */
    time_t earliest; /* it is backdated, but not to before this */
};

struct vgpu_identity {
    EVP_PKEY *key;
    X509 *certificate;
};

/* Gives `identity` a certificate, and a new key unless it has one. With no `issuer` it signs its
 * own. `identity` needs `fini` after a failure too. */
VGPU_MUST_CHECK vgpu_status vgpu_identity_issue(struct vgpu_identity *identity,
                                                const struct vgpu_identity *issuer,
                                                const struct vgpu_certificate_request *request,
                                                struct vgpu_error *error);
void vgpu_identity_fini(struct vgpu_identity *identity);

/* The common name; false unless there is exactly one, and it is text that fits. */
bool vgpu_certificate_subject(const X509 *certificate, char subject[VGPU_SUBJECT_BYTES]);

/* The person that its subject names as UID, cleaned and cut to fit; or empty. */
void vgpu_certificate_user(const X509 *certificate, char user[VGPU_SUBJECT_BYTES]);

/* The host names and addresses that it is valid for, separated by commas. */
void vgpu_certificate_names(const X509 *certificate, char *names, size_t capacity);

/* The first half of its SHA-256 digest, in hexadecimal; false if that can't be computed. */
bool vgpu_certificate_fingerprint(const X509 *certificate, char text[VGPU_FINGERPRINT_BYTES]);

/* In lower-case hexadecimal without leading zeros, cut to fit. Unlike a fingerprint, it can't be
 * changed without the issuer's key. */
void vgpu_certificate_serial(const X509 *certificate, char text[VGPU_SERIAL_BYTES]);

/* When its validity starts and ends. */
time_t vgpu_certificate_start(const X509 *certificate);
time_t vgpu_certificate_end(const X509 *certificate);

/* Within 30 days, or in the last fifth of a shorter life. */
bool vgpu_certificate_expires_soon(const X509 *certificate);

void vgpu_certificate_expiry(const X509 *certificate, char date[VGPU_DATE_BYTES]);
bool vgpu_certificate_expired(const X509 *certificate);

#endif
