#include "host/worker/core/session.h"

#include <stdlib.h>
#include <unistd.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "codec/base/log.h"

void vgpu_session_end(vgpu_status why)
{
    bool is_ordinary = why == VGPU_CLOSED;
    vgpu_log(is_ordinary ? VGPU_LOG_INFO : VGPU_LOG_ERROR, "the session ends: %s",
             vgpu_status_text(why));
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    /* Not exit: other threads may be inside the driver, which its destructors do not expect. */
    _exit(is_ordinary ? EXIT_SUCCESS : EXIT_FAILURE);
}
