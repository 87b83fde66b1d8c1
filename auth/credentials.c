#include "auth/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "auth/openssl.h"
#include "auth/pem.h"
#include "codec/base/address.h"

enum {
    CHAIN_MAX = 8
};

/* Moves the key and its certificate out of `pem`, which was read from `path`. */
static vgpu_status take_identity(struct vgpu_identity *identity, struct vgpu_pem *pem,
                                 const char *path, struct vgpu_error *error)
{
    if (!pem->key)
        return vgpu_fail(error, VGPU_INVALID, "cannot use %s: the private key is missing", path);
    for (int i = 0; !identity->certificate && i < sk_X509_num(pem->certificates); i++) {
        if (X509_check_private_key(sk_X509_value(pem->certificates, i), pem->key))
            identity->certificate = sk_X509_delete(pem->certificates, i);
    }
    ERR_clear_error();
    if (!identity->certificate)
        return vgpu_fail(error, VGPU_INVALID,
                         "cannot use %s: no certificate in it belongs to the private key", path);
    identity->key = pem->key;
    pem->key = NULL;
    return VGPU_OK;
}

static vgpu_status take_authorities(struct vgpu_credentials *credentials, struct vgpu_pem *pem,
                                    const char *path, struct vgpu_error *error)
{
    if (sk_X509_num(pem->certificates) <= 0)
        return vgpu_fail(error, VGPU_INVALID, "cannot use %s: the CA's certificate is missing",
                         path);
    credentials->authorities = pem->certificates;
    pem->certificates = NULL;
    return VGPU_OK;
}

static bool has_signed(X509 *issuer, X509 *certificate)
{
    bool has = X509_check_issued(issuer, certificate) == X509_V_OK &&
               X509_verify(certificate, X509_get0_pubkey(issuer)) == 1;
    ERR_clear_error();
    return has;
}

/* The CAs above a certificate, nearest first, as far as its files show them. */
struct chain {
    X509 *issuers[CHAIN_MAX];
    size_t count;
    bool has_authority;
};

static bool is_in(const struct chain *chain, const X509 *certificate)
{
    for (size_t i = 0; i < chain->count; i++) {
        if (X509_cmp(chain->issuers[i], certificate) == 0)
            return true;
    }
    return false;
}

/* Null for a root too. A CA that is there both as a root and cross-signed is taken in the second
 * form, which leads further. Two CAs may have signed each other, so none is taken twice. */
static X509 *find_issuer(const STACK_OF(X509) * among, X509 *certificate, const struct chain *chain)
{
    X509 *root = NULL;
    for (int i = 0; !X509_self_signed(certificate, 0) && i < sk_X509_num(among); i++) {
        X509 *next = sk_X509_value(among, i);
        if (is_in(chain, next) || !has_signed(next, certificate))
            continue;
        if (!X509_self_signed(next, 0))
            return next;
        root = root ? root : next;
    }
    return root;
}

static struct chain trace_issuers(const struct vgpu_credentials *credentials)
{
    struct chain chain = {0};
    X509 *below = credentials->identity.certificate;
    while (chain.count < CHAIN_MAX) {
        X509 *authority = find_issuer(credentials->authorities, below, &chain);
        chain.has_authority |= authority != NULL;
        below = authority ? authority : find_issuer(credentials->intermediates, below, &chain);
        if (!below)
            break;
        chain.issuers[chain.count++] = below;
    }
    return chain;
}

/* In one file, they are the CAs between its certificate and a root, which the host may lack. */
static vgpu_status pick_intermediates(struct vgpu_credentials *credentials,
                                      struct vgpu_error *error)
{
    struct chain chain = trace_issuers(credentials);
    credentials->intermediates = sk_X509_new_null();
    bool is_made = credentials->intermediates;
    for (size_t i = 0; is_made && i < chain.count; i++)
        is_made = X509_self_signed(chain.issuers[i], 0) ||
                  X509_add_cert(credentials->intermediates, chain.issuers[i], X509_ADD_FLAG_UP_REF);
    return is_made ? VGPU_OK : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
}

vgpu_status vgpu_credentials_load(struct vgpu_credentials *credentials, const char *path,
                                  struct vgpu_error *error)
{
    return vgpu_credentials_from(credentials, path, NULL, error);
}

vgpu_status vgpu_credentials_from(struct vgpu_credentials *credentials, const char *path,
                                  const char *text, struct vgpu_error *error)
{
    *credentials = (struct vgpu_credentials){0};
    struct vgpu_pem pem = {0};
    vgpu_status status =
        text ? vgpu_pem_parse(&pem, path, text, error) : vgpu_pem_read(&pem, path, error);
    if (status == VGPU_OK)
        status = take_identity(&credentials->identity, &pem, path, error);
    if (status == VGPU_OK)
        status = take_authorities(credentials, &pem, path, error);
    if (status == VGPU_OK)
        status = pick_intermediates(credentials, error);
    vgpu_pem_fini(&pem);
    if (status != VGPU_OK)
        vgpu_credentials_fini(credentials);
    return status;
}

vgpu_status vgpu_credentials_load_parts(struct vgpu_credentials *credentials, const char *key,
                                        const char *certificate, const char *authorities,
                                        struct vgpu_error *error)
{
    *credentials = (struct vgpu_credentials){0};
    struct vgpu_pem pem = {0};
    vgpu_status status = vgpu_pem_read(&pem, key, error);
    if (status == VGPU_OK)
        status = vgpu_pem_read(&pem, certificate, error);
    if (status == VGPU_OK)
        status = take_identity(&credentials->identity, &pem, pem.key ? certificate : key, error);
    credentials->intermediates = pem.certificates;
    pem.certificates = NULL;
    if (status == VGPU_OK)
        status = vgpu_pem_read(&pem, authorities, error);
    if (status == VGPU_OK)
        status = take_authorities(credentials, &pem, authorities, error);
    vgpu_pem_fini(&pem);
    if (status != VGPU_OK)
        vgpu_credentials_fini(credentials);
    return status;
}

void vgpu_credentials_fini(struct vgpu_credentials *credentials)
{
    vgpu_identity_fini(&credentials->identity);
    sk_X509_pop_free(credentials->intermediates, X509_free);
    sk_X509_pop_free(credentials->authorities, X509_free);
    *credentials = (struct vgpu_credentials){0};
}

vgpu_status vgpu_credentials_save(const struct vgpu_credentials *credentials, const char *path,
                                  enum vgpu_write_mode mode, struct vgpu_error *error)
{
    int count = 1 + sk_X509_num(credentials->authorities);
    X509 **certificates = calloc((size_t)count, sizeof *certificates);
    if (!certificates)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    certificates[0] = credentials->identity.certificate;
    for (int i = 1; i < count; i++)
        certificates[i] = sk_X509_value(credentials->authorities, i - 1);
    vgpu_status status =
        vgpu_pem_write(path, credentials->identity.key, certificates, (size_t)count, mode, error);
    free(certificates);
    return status;
}

/* OpenSSL checks the peer's role by itself: a client asks for serverAuth, a server clientAuth. */
static bool configure(SSL_CTX *context, const struct vgpu_credentials *credentials)
{
    X509_STORE *trusted = SSL_CTX_get_cert_store(context);
    for (int i = 0; i < sk_X509_num(credentials->authorities); i++) {
        if (!X509_STORE_add_cert(trusted, sk_X509_value(credentials->authorities, i)))
            return false;
    }
    /* An operator's issuing CA is often not a root, and its siblings must not be trusted. */
    return X509_STORE_set_flags(trusted, X509_V_FLAG_PARTIAL_CHAIN) &&
           SSL_CTX_use_cert_and_key(context, credentials->identity.certificate,
                                    credentials->identity.key, credentials->intermediates, 1);
}

vgpu_status vgpu_credentials_context(const struct vgpu_credentials *credentials,
                                     enum vgpu_tls_role role, SSL_CTX **out,
                                     struct vgpu_error *error)
{
    *out = vgpu_tls_context_create(role);
    if (*out && configure(*out, credentials))
        return VGPU_OK;
    SSL_CTX_free(*out);
    *out = NULL;
    return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS with these credentials: %s",
                     vgpu_openssl_reason());
}

vgpu_status vgpu_credentials_narrow(const struct vgpu_credentials *host, SSL_CTX *context,
                                    struct vgpu_error *error)
{
    struct chain chain = trace_issuers(host);
    X509_STORE *trusted = X509_STORE_new();
    /* A host's certificate may come from a public CA, which has no say over its tenants. */
    bool is_made = trusted && X509_STORE_set_flags(trusted, X509_V_FLAG_PARTIAL_CHAIN) &&
                   (!chain.has_authority || X509_STORE_add_cert(trusted, chain.issuers[0]));
    for (int i = 0; is_made && i < sk_X509_num(host->authorities); i++) {
        X509 *authority = sk_X509_value(host->authorities, i);
        bool is_above = false;
        for (size_t j = 0; j < chain.count; j++)
            is_above |= has_signed(authority, chain.issuers[j]) &&
                        !has_signed(authority, host->identity.certificate);
        is_made = is_above || X509_STORE_add_cert(trusted, authority);
    }
    if (!is_made) {
        X509_STORE_free(trusted);
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    }
    SSL_CTX_set_cert_store(context, trusted);
    SSL_CTX_set_verify_depth(context, 0);
    return VGPU_OK;
}

vgpu_status vgpu_credentials_check_client(SSL_CTX *context, X509 *certificate,
                                          STACK_OF(X509) * chain, struct vgpu_error *error)
{
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    bool is_good =
        check && X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context), certificate, chain) &&
        X509_STORE_CTX_set_default(check, "ssl_client") &&
        X509_VERIFY_PARAM_set1(X509_STORE_CTX_get0_param(check), SSL_CTX_get0_param(context)) &&
        X509_verify_cert(check) > 0;
    int verdict = check ? X509_STORE_CTX_get_error(check) : X509_V_ERR_OUT_OF_MEM;
    X509_STORE_CTX_free(check);
    if (is_good)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED,
                     "the host no longer accepts this certificate (%s); ask the operator for new "
                     "credentials, and set VGPU_CREDENTIALS to them",
                     X509_verify_cert_error_string(verdict));
}

vgpu_status vgpu_credentials_expect_host(SSL *tls, const char *name)
{
    /* Certificates carry neither an IPv6 zone nor the dot that ends an absolute DNS name. */
    size_t size = strcspn(name, "%");
    size -= size && name[size - 1] == '.';
    char plain[VGPU_HOST_NAME_BYTES];
    /* To OpenSSL, no name means any host, and a leading dot any host of a domain. */
    if (size == 0 || size >= sizeof plain || name[0] == '.')
        return VGPU_INVALID;
    memcpy(plain, name, size);
    plain[size] = '\0';
    SSL_set_hostflags(tls,
                      X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(tls, plain) ? VGPU_OK : VGPU_INVALID;
}
