/* Sets up OpenSSL for use inside another program's process. Any thread may call these. */
#ifndef VGPU_AUTH_OPENSSL_H
#define VGPU_AUTH_OPENSSL_H

/* Must come before any other use of OpenSSL, which would otherwise read the machine's openssl.cnf
 * and tear itself down at exit under threads that still use it. Every entry to auth/ calls it. */
void vgpu_openssl_init(void);

/* The reason for this thread's oldest OpenSSL error. Forgets all of them. */
const char *vgpu_openssl_reason(void);

#endif
