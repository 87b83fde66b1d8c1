/* libvgpu-environment.so, which a container's /etc/ld.so.preload names. Variables in a pod's spec
 * or a CDI file would override the image's own, and those from a ConfigMap. Only the process itself
 * can see which ones the user has set. */
#include <sys/auxv.h>

#include "stub/environment/environment.h"
#include "stub/environment/own_folder.h"

__attribute__((constructor)) static void apply_at_start(void)
{
    char folder[PATH_MAX];
    if (!getauxval(AT_SECURE) && vgpu_own_folder(folder))
        vgpu_environment_apply(folder, NULL);
}

/* AddressSanitizer would refuse to start behind any preloaded library, lest that hide malloc from
 * it. Ours don't. A program's own definition of this comes first. */
__attribute__((visibility("default"))) const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
