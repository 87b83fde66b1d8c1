#include "auth/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdbool.h>
#include <string.h>

#include "auth/openssl.h"

static bool add_certificate(struct vgpu_pem *pem, const unsigned char *der, long size)
{
    if (!pem->certificates)
        pem->certificates = sk_X509_new_null();
    X509 *certificate = d2i_X509(NULL, &der, size);
    if (certificate && sk_X509_push(pem->certificates, certificate) > 0)
        return true;
    X509_free(certificate);
    return false;
}

/* Returns what is wrong with the block, or null. */
static const char *add_block(struct vgpu_pem *pem, const char *label, const char *header,
                             const unsigned char *der, long size)
{
    if (strcmp(label, PEM_STRING_X509) == 0)
        return add_certificate(pem, der, size) ? NULL : "a certificate in it is damaged";
    if (!strstr(label, "PRIVATE KEY"))
        return NULL;
    if (strstr(label, "ENCRYPTED") || strstr(header, "ENCRYPTED"))
        return "its key needs a passphrase";
    if (pem->key)
        return "it holds a second key";
    pem->key = d2i_AutoPrivateKey(NULL, &der, size);
    return pem->key ? NULL : "its key is damaged";
}

static const char *add_blocks(struct vgpu_pem *pem, BIO *text)
{
    for (size_t count = 0;; count++) {
        char *label, *header;
        unsigned char *der;
        long size;
        if (!PEM_read_bio(text, &label, &header, &der, &size)) {
            if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
                return "it is damaged or cut short";
            return count ? NULL : "it holds no key or certificate in PEM form";
        }
        const char *fault = add_block(pem, label, header, der, size);
        OPENSSL_free(label);
        OPENSSL_free(header);
        OPENSSL_clear_free(der, (size_t)size);
        if (fault)
            return fault;
    }
}

/* What pasting or a secret store has done to text that could not be read; null if nothing shows. */
static const char *find_mangling(const char *text)
{
    if (strstr(text, "LS0tLS1CRUdJTi"))
        return "it is PEM text in base64, which `base64 -d` undoes";
    if (strstr(text, "-----\\n") || strstr(text, "-----\\r"))
        return "its line breaks are written as \\n, which `printf %b` undoes";
    const char *begin = strstr(text, "-----BEGIN"), *end = begin ? strstr(begin, "-----END") : NULL;
    if (end && begin + strcspn(begin, "\n") > end)
        return "it has lost its line breaks, as an unquoted shell variable does";
    if (strstr(text, " -----") || strstr(text, "\t-----"))
        return "its lines are indented, and must not be";
    return NULL;
}

vgpu_status vgpu_pem_parse(struct vgpu_pem *pem, const char *name, const char *text,
                           struct vgpu_error *error)
{
    vgpu_openssl_init();
    BIO *input = BIO_new_mem_buf(text, -1);
    const char *fault = input ? add_blocks(pem, input) : "out of memory";
    BIO_free(input);
    ERR_clear_error();
    if (!fault)
        return VGPU_OK;
    const char *mangling = find_mangling(text);
    return vgpu_fail(error, VGPU_INVALID, "cannot use %s: %s", name, mangling ? mangling : fault);
}

vgpu_status vgpu_pem_read(struct vgpu_pem *pem, const char *path, struct vgpu_error *error)
{
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    vgpu_status status = vgpu_pem_parse(pem, path, file.bytes, error);
    vgpu_file_fini(&file);
    return status;
}

void vgpu_pem_fini(struct vgpu_pem *pem)
{
    EVP_PKEY_free(pem->key);
    sk_X509_pop_free(pem->certificates, X509_free);
    *pem = (struct vgpu_pem){0};
}

vgpu_status vgpu_pem_write(const char *path, EVP_PKEY *key, X509 *const *certificates, size_t count,
                           enum vgpu_write_mode mode, struct vgpu_error *error)
{
    vgpu_openssl_init();
    BIO *text = BIO_new(BIO_s_secmem());
    bool made = text && (!key || PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL));
    for (size_t i = 0; made && i < count; i++)
        made = PEM_write_bio_X509(text, certificates[i]);
    vgpu_status status;
    if (made) {
        char *bytes;
        size_t size = (size_t)BIO_get_mem_data(text, &bytes);
        status = vgpu_file_write(path, bytes, size, key ? 0600 : 0644, mode, error);
    } else {
        status = vgpu_fail(error, VGPU_SYSTEM, "cannot write %s: %s", path, vgpu_openssl_reason());
    }
    BIO_free(text);
    return status;
}
