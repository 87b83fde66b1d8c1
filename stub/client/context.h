/* Turns the settings' credentials into a TLS context. Any thread may call this. */
#ifndef VGPU_STUB_CLIENT_CONTEXT_H
#define VGPU_STUB_CLIENT_CONTEXT_H

#include <openssl/types.h>

#include "stub/client/settings.h"

/* The caller frees `context`. If it `warns`, it logs credentials that expire soon. */
VGPU_MUST_CHECK vgpu_status vgpu_client_context(const struct vgpu_settings *settings, bool warns,
                                                SSL_CTX **context, struct vgpu_error *error);

#endif
