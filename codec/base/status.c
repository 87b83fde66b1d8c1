#include "codec/base/status.h"

#include <stdarg.h>
#include <stdio.h>

#include "codec/base/text.h"

void vgpu_explain(struct vgpu_error *error, const char *format, ...)
{
    if (!error)
        return;
    /* Through a copy, so that a caller can wrap the text that is already there. */
    struct vgpu_error made;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.text, sizeof made.text, format, arguments);
    va_end(arguments);
    vgpu_text_hide_keys(made.text);
    *error = made;
}

const char *vgpu_status_text(vgpu_status status)
{
    switch (status) {
    case VGPU_OK:
        return "success";
    case VGPU_CLOSED:
        return "the connection closed";
    case VGPU_TIMEOUT:
        return "timed out";
    case VGPU_PROTOCOL:
        return "the peer broke the protocol";
    case VGPU_DENIED:
        return "refused";
    case VGPU_INVALID:
        return "invalid input";
    case VGPU_NOT_FOUND:
        return "not found";
    case VGPU_NO_MEMORY:
        return "out of memory";
    case VGPU_SYSTEM:
        break;
    }
    return "a system call failed";
}
