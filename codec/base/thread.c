#include "codec/base/thread.h"

#include <errno.h>
#include <signal.h>

vgpu_status vgpu_thread_create(pthread_t *thread, const char *name, void *(*run)(void *),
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

vgpu_status vgpu_thread_start(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;
    VGPU_TRY(vgpu_thread_create(&thread, name, run, argument));
    pthread_detach(thread);
    return VGPU_OK;
}
