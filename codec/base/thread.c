#include "codec/base/thread.h"

#include <errno.h>
#include <signal.h>

vgpu_status vgpu_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                              void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failed) {
        errno = failed;
        return VGPU_SYSTEM;
    }
    pthread_setname_np(*thread, name);
    return VGPU_OK;
}
