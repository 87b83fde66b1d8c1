#include "codec/base/rlimit.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "codec/base/text.h"

static uint64_t limit_of(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

uint64_t vgpu_file_size_limit(void)
{
    return limit_of(RLIMIT_FSIZE);
}

bool vgpu_errno_is_limit(int number)
{
    /* A file system has a largest file of its own. */
    return number == EMFILE || (number == EFBIG && vgpu_file_size_limit() != UINT64_MAX);
}

struct vgpu_cause vgpu_cause_of(int number, const char *remedy)
{
    int before = errno;
    struct vgpu_cause cause;
    /* By name, since a host's message may reach a client. */
    char program[64], size[VGPU_SIZE_TEXT_BYTES];
    vgpu_text_clean(program, sizeof program, program_invocation_short_name);
    if (!vgpu_errno_is_limit(number)) {
        snprintf(cause.text, sizeof cause.text, "%s%s%s", strerror(number), remedy ? "; " : "",
                 remedy ? remedy : "");
    } else if (number == EMFILE) {
        snprintf(cause.text, sizeof cause.text,
                 "%s, as %s may have only %" PRIu64
                 "; raise `ulimit -n` where it is started, or LimitNOFILE in its systemd unit",
                 strerror(number), program, limit_of(RLIMIT_NOFILE));
    } else {
        vgpu_text_size(vgpu_file_size_limit(), size);
        snprintf(cause.text, sizeof cause.text,
                 "%s, as %s may make none above %s; set `ulimit -f unlimited` where it is started, "
                 "or LimitFSIZE=infinity in its systemd unit",
                 strerror(number), program, size);
    }
    errno = before;
    return cause;
}

static void do_nothing(int signal)
{
    (void)signal;
}

void vgpu_catch_file_size_signal(void)
{
    /* SIG_IGN would last through exec. */
    sigaction(SIGXFSZ, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
}
