/* Says why a control connection failed, and what to change. */
#ifndef VGPU_CLIENT_DIAGNOSIS_H
#define VGPU_CLIENT_DIAGNOSIS_H

#include "auth/tls.h"
#include "stub/client/settings.h"

/* Call it on the thread whose call on `tls` has just returned `status`, which it returns. */
vgpu_status vgpu_diagnose(SSL *tls, vgpu_status status, const struct vgpu_settings *settings,
                          struct vgpu_error *error);

#endif
