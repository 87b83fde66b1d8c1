#include "auth/certificate.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "auth/openssl.h"
#include "codec/base/text.h"

enum {
    SERIAL_BITS = 127,
    DAY = 24 * 3600,
    BACKDATE = DAY, /* for peers whose clocks run behind */
    WARNING_TIME = 30 * DAY,
    DNS_NAME_MAX = 253,
    DNS_LABEL_MAX = 63,
};

static const struct {
    const char *constraints, *usage, *purpose;
} ROLES[] = {
    [VGPU_ROLE_AUTHORITY] = {"critical,CA:TRUE,pathlen:0", "critical,keyCertSign,cRLSign", NULL},
    [VGPU_ROLE_HOST] = {"critical,CA:FALSE", "critical,digitalSignature", "serverAuth"},
    [VGPU_ROLE_TENANT] = {"critical,CA:FALSE", "critical,digitalSignature", "clientAuth"},
};

static const char *const LOOPBACK[] = {"localhost", "127.0.0.1", "::1"};

static bool is_address(const char *name)
{
    struct in6_addr parsed;
    return inet_pton(AF_INET, name, &parsed) == 1 || inet_pton(AF_INET6, name, &parsed) == 1;
}

static bool is_dns_name(const char *name)
{
    static const char LABEL[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    if (strlen(name) > DNS_NAME_MAX || !name[strspn(name, "0123456789.")])
        return false;
    if (strncmp(name, "*.", 2) == 0)
        name += 2;
    for (;;) {
        size_t size = strspn(name, LABEL);
        if (size == 0 || size > DNS_LABEL_MAX)
            return false;
        if (name[size] != '.')
            return name[size] == '\0';
        name += size + 1;
    }
}

static bool add_name(GENERAL_NAMES *names, const char *text)
{
    int type = is_address(text) ? GEN_IPADD : GEN_DNS;
    GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, text, 0);
    for (int i = 0; name && i < sk_GENERAL_NAME_num(names); i++) {
        if (GENERAL_NAME_cmp(name, sk_GENERAL_NAME_value(names, i)) == 0) {
            GENERAL_NAME_free(name);
            return true;
        }
    }
    if (name && sk_GENERAL_NAME_push(names, name) > 0)
        return true;
    GENERAL_NAME_free(name);
    return false;
}

static bool add_host_names(X509 *certificate, const struct vgpu_certificate_request *request)
{
    GENERAL_NAMES *names = GENERAL_NAMES_new();
    bool added = names != NULL;
    for (size_t i = 0; added && i < request->name_count; i++)
        added = add_name(names, request->names[i]);
    for (size_t i = 0; added && i < VGPU_COUNT(LOOPBACK); i++)
        added = add_name(names, LOOPBACK[i]);
    added = added && X509_add1_ext_i2d(certificate, NID_subject_alt_name, names, 0, 0) == 1;
    GENERAL_NAMES_free(names);
    return added;
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    if (!value)
        return true;
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool add_extensions(X509 *certificate, X509 *issuer,
                           const struct vgpu_certificate_request *request)
{
    enum vgpu_certificate_role role = request->role;
    return add_extension(certificate, issuer, NID_basic_constraints, ROLES[role].constraints) &&
           add_extension(certificate, issuer, NID_key_usage, ROLES[role].usage) &&
           add_extension(certificate, issuer, NID_ext_key_usage, ROLES[role].purpose) &&
           add_extension(certificate, issuer, NID_subject_key_identifier, "hash") &&
           add_extension(certificate, issuer, NID_authority_key_identifier,
                         issuer == certificate ? NULL : "keyid") &&
           (role != VGPU_ROLE_HOST || add_host_names(certificate, request));
}

static bool set_random_serial(X509 *certificate)
{
    BIGNUM *number = BN_new();
    bool set = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
               BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));
    BN_free(number);
    return set;
}

static bool add_to_subject(X509 *certificate, int nid, const char *text)
{
    return !text ||
           X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_UTF8,
                                      (const unsigned char *)text, -1, -1, 0);
}

static bool fill_and_sign(const struct vgpu_identity *identity, const struct vgpu_identity *issuer,
                          const struct vgpu_certificate_request *request)
{
    X509 *certificate = identity->certificate;
    time_t start = time(NULL) - BACKDATE;
    return X509_set_version(certificate, X509_VERSION_3) && set_random_serial(certificate) &&
           add_to_subject(certificate, NID_commonName, request->subject) &&
           add_to_subject(certificate, NID_userId, request->user) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate)) &&
           ASN1_TIME_set(X509_getm_notBefore(certificate),
                         start > request->earliest ? start : request->earliest) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), request->days, 0, NULL) &&
           X509_set_pubkey(certificate, identity->key) &&
           add_extensions(certificate, issuer->certificate, request) &&
           X509_sign(certificate, issuer->key, NULL) > 0;
}

vgpu_status vgpu_identity_issue(struct vgpu_identity *identity, const struct vgpu_identity *issuer,
                                const struct vgpu_certificate_request *request,
                                struct vgpu_error *error)
{
    for (size_t i = 0; i < request->name_count; i++) {
        if (!is_address(request->names[i]) && !is_dns_name(request->names[i]))
            return vgpu_fail(error, VGPU_INVALID,
                             "\"%s\" is neither a DNS name nor an IP address; give one such as "
                             "gpu1.example.com or 10.0.0.5, without a port",
                             request->names[i]);
    }
    vgpu_openssl_init();
    if (!identity->key)
        identity->key = EVP_EC_gen("P-256");
    X509_free(identity->certificate);
    identity->certificate = X509_new();
    if (!identity->key || !identity->certificate ||
        !fill_and_sign(identity, issuer ? issuer : identity, request))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot make a certificate for %s: %s",
                         request->subject, vgpu_openssl_reason());
    ERR_clear_error();
    return VGPU_OK;
}

void vgpu_identity_fini(struct vgpu_identity *identity)
{
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
    *identity = (struct vgpu_identity){0};
}

bool vgpu_certificate_subject(const X509 *certificate, char subject[VGPU_SUBJECT_BYTES])
{
    subject[0] = '\0';
    const X509_NAME *name = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(name, NID_commonName, -1);
    if (at < 0 || X509_NAME_get_index_by_NID(name, NID_commonName, at) >= 0)
        return false;
    unsigned char *text = NULL;
    int size = ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at)));
    bool fits = size > 0 && size < VGPU_SUBJECT_BYTES && !memchr(text, '\0', (size_t)size);
    if (fits)
        snprintf(subject, VGPU_SUBJECT_BYTES, "%.*s", size, (const char *)text);
    OPENSSL_free(text);
    return fits;
}

void vgpu_certificate_user(const X509 *certificate, char user[VGPU_SUBJECT_BYTES])
{
    const X509_NAME *name = X509_get_subject_name(certificate);
    int at = X509_NAME_get_index_by_NID(name, NID_userId, -1);
    unsigned char *text = NULL;
    bool has_one =
        at >= 0 &&
        ASN1_STRING_to_UTF8(&text, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(name, at))) > 0;
    vgpu_text_clean(user, VGPU_SUBJECT_BYTES, has_one ? (const char *)text : "");
    OPENSSL_free(text);
}

static bool format_name(const GENERAL_NAME *name, char text[DNS_NAME_MAX + 1])
{
    int type;
    const ASN1_STRING *value = GENERAL_NAME_get0_value(name, &type);
    if (type != GEN_DNS && type != GEN_IPADD)
        return false;
    int size = ASN1_STRING_length(value);
    const char *bytes = (const char *)ASN1_STRING_get0_data(value);
    if (type == GEN_DNS)
        return snprintf(text, DNS_NAME_MAX + 1, "%.*s", size, bytes) > 0;
    if (size != sizeof(struct in_addr) && size != sizeof(struct in6_addr))
        return false;
    return inet_ntop(size == sizeof(struct in_addr) ? AF_INET : AF_INET6, bytes, text,
                     DNS_NAME_MAX + 1);
}

void vgpu_certificate_names(const X509 *certificate, char *names, size_t capacity)
{
    names[0] = '\0';
    GENERAL_NAMES *list = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0; i < sk_GENERAL_NAME_num(list); i++) {
        char text[DNS_NAME_MAX + 1];
        if (format_name(sk_GENERAL_NAME_value(list, i), text))
            vgpu_text_list(names, capacity, text);
    }
    GENERAL_NAMES_free(list);
}

bool vgpu_certificate_fingerprint(const X509 *certificate, char text[VGPU_FINGERPRINT_BYTES])
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    return X509_digest(certificate, EVP_sha256(), digest, NULL) &&
           OPENSSL_buf2hexstr_ex(text, VGPU_FINGERPRINT_BYTES, NULL, digest,
                                 VGPU_FINGERPRINT_BYTES / 2, '\0');
}

void vgpu_certificate_serial(const X509 *certificate, char text[VGPU_SERIAL_BYTES])
{
    const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
    size_t size = (size_t)snprintf(text, VGPU_SERIAL_BYTES, "0") - 1;
    for (int i = 0; i < ASN1_STRING_length(serial) && size + 2 < VGPU_SERIAL_BYTES; i++) {
        unsigned byte = ASN1_STRING_get0_data(serial)[i];
        if (size || byte)
            size += (size_t)snprintf(text + size, 3, size ? "%02x" : "%x", byte);
    }
}

static time_t seconds_of(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

time_t vgpu_certificate_start(const X509 *certificate)
{
    return seconds_of(X509_get0_notBefore(certificate));
}

time_t vgpu_certificate_end(const X509 *certificate)
{
    return seconds_of(X509_get0_notAfter(certificate));
}

bool vgpu_certificate_expires_soon(const X509 *certificate)
{
    time_t end = vgpu_certificate_end(certificate), left = end - time(NULL);
    return left < WARNING_TIME && left < (end - vgpu_certificate_start(certificate)) / 5;
}

void vgpu_certificate_expiry(const X509 *certificate, char date[VGPU_DATE_BYTES])
{
    struct tm time;
    if (!ASN1_TIME_to_tm(X509_get0_notAfter(certificate), &time) ||
        !strftime(date, VGPU_DATE_BYTES, "%Y-%m-%d %H:%M UTC", &time))
        snprintf(date, VGPU_DATE_BYTES, "an unreadable date");
}

bool vgpu_certificate_expired(const X509 *certificate)
{
    return X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0;
}
