#include "auth/openssl.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

void vgpu_openssl_init(void)
{
    /* A failure here makes the next call into OpenSSL fail, which is checked. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT | OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
}

const char *vgpu_openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}
