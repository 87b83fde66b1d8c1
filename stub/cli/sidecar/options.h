/* What `vgpu sidecar` was told. It does not change once the sidecar serves. */
#ifndef VGPU_SIDECAR_OPTIONS_H
#define VGPU_SIDECAR_OPTIONS_H

#include "codec/base/address.h"
#include "codec/wire/frame.h"
#include "stub/client/settings.h"
#include "stub/placement/match.h"

struct sidecar_options {
    struct vgpu_settings settings; /* the host is a list, and the credentials may be a folder */
    struct requirements requirements;
    struct vgpu_endpoint health; /* with no name if there is to be none */
    /* Each of these is empty if it was not given. */
    char socket[PATH_MAX], stub_folder[PATH_MAX];
    char pod[VGPU_POD_NAME_BYTES], pod_namespace[VGPU_POD_NAME_BYTES], secret[VGPU_POD_NAME_BYTES];
};

#endif
