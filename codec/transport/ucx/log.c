#include "codec/transport/ucx/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <ucs/debug/log_def.h>

/* These are the process's, as UCX's log is. */
static void (*log_line)(const char *text);
static _Thread_local struct vgpu_error *held;

VGPU_PRINTF(6, 0)
static ucs_log_func_rc_t on_line(const char *file, unsigned line, const char *function,
                                 ucs_log_level_t level, const ucs_log_component_config_t *part,
                                 const char *format, va_list arguments)
{
    (void)file, (void)line, (void)function, (void)part;
    /* The others come only when UCX_LOG_LEVEL asks for them, or end the process. */
    if (level != UCS_LOG_LEVEL_ERROR && level != UCS_LOG_LEVEL_WARN)
        return UCS_LOG_FUNC_RC_CONTINUE;
    char text[256];
    vsnprintf(text, sizeof text, format, arguments);
    if (held) {
        size_t used = strlen(held->text);
        snprintf(held->text + used, sizeof held->text - used, "%s%s", used ? ". " : "", text);
    } else {
        log_line(text);
    }
    return UCS_LOG_FUNC_RC_STOP;
}

void ucx_log_route(void (*log)(const char *text))
{
    if (log_line)
        return;
    log_line = log;
    ucs_log_push_handler(on_line);
}

void ucx_log_hold(struct vgpu_error *kept)
{
    kept->text[0] = '\0';
    held = kept;
}

void ucx_log_release(bool logs)
{
    if (logs && held && held->text[0])
        log_line(held->text);
    held = NULL;
}
