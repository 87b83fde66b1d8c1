#include "host/daemon/worker_process.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "auth/session_key.h"
#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/socket.h"
#include "codec/greeting.h"
#include "codec/link.h"

vgpu_status vgpu_worker_recipe_init(struct vgpu_worker_recipe *recipe, const char *driver,
                                    struct vgpu_error *error)
{
    VGPU_TRY(vgpu_path_installed(recipe->program, "lib/vgpu/vgpu-worker", error));
    if (strcmp(driver, "soft") == 0)
        return vgpu_path_installed(recipe->driver, "lib/vgpu/soft/libcuda.so.1", error);
    snprintf(recipe->driver, sizeof recipe->driver, "%s",
             strcmp(driver, "nvidia") == 0 ? "libcuda.so.1" : driver);
    return VGPU_OK;
}

/* A process group of its own keeps a terminal's Ctrl-C for the daemon, which stops workers in
 * good order. Returns an errno value. */
static int spawn(const char *program, int link, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    int cause = posix_spawn_file_actions_adddup2(&files, link, VGPU_LINK_FD);
    if (!cause)
        cause = posix_spawn_file_actions_addclosefrom_np(&files, VGPU_LINK_FD + 1);
    if (!cause)
        cause = posix_spawn(pid, program, &files, &attributes, (char *[]){(char *)program, NULL},
                            environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

vgpu_status vgpu_worker_spawn(const struct vgpu_worker_recipe *recipe,
                              struct vgpu_worker_order order, pid_t *pid, int *link,
                              struct vgpu_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start a worker: %s", strerror(errno));
    /* The message waits in the socket, so nothing can fail once there is a process to reap. */
    order.start->driver = (char *)recipe->driver;
    int cause = ENOBUFS;
    if (vgpu_link_send(ends[0], order.method, &order.start->base, order.fd, 0) == VGPU_OK)
        cause = spawn(recipe->program, ends[1], pid);
    close(ends[1]);
    if (cause) {
        close(ends[0]);
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start %s: %s", recipe->program,
                         strerror(cause));
    }
    *link = ends[0];
    return VGPU_OK;
}

void vgpu_worker_describe_exit(int wait_status, char *text, size_t capacity)
{
    if (WIFSIGNALED(wait_status))
        snprintf(text, capacity, "died of signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(text, capacity, "exited with status %d", WEXITSTATUS(wait_status));
}

static int reap_by(pid_t pid, int64_t deadline)
{
    int wait_status = 0;
    while (waitpid(pid, &wait_status, WNOHANG) == 0) {
        if (vgpu_now() >= deadline)
            kill(pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    return wait_status;
}

static vgpu_status judge_probe(vgpu_status status, const struct vgpu_link_message *answer,
                               int wait_status, const struct vgpu_host_config *config,
                               struct vgpu_error *error)
{
    struct vgpu_error cause;
    const Vgpu__WorkerReady *ready = (const Vgpu__WorkerReady *)answer->body;
    if (status == VGPU_TIMEOUT)
        return vgpu_fail(error, status,
                         "the driver %s did not start in %u s; raise --start-timeout",
                         config->driver, config->start_timeout);
    if (status != VGPU_OK || answer->method != VGPU__CONTROL_METHOD__CONTROL_WORKER_READY) {
        vgpu_worker_describe_exit(wait_status, cause.text, sizeof cause.text);
        vgpu_explain(&cause, "the worker that tried it %s", cause.text);
    } else if (*ready->error) {
        vgpu_explain(&cause, "%s", ready->error);
    } else {
        return VGPU_OK;
    }
    if (strcmp(config->driver, "soft") == 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot use the software device: %s", cause.text);
    return vgpu_fail(
        error, VGPU_SYSTEM,
        "cannot use the driver %s: %s; check that nvidia-smi works on this machine, or "
        "choose the software device with --driver soft",
        config->driver, cause.text);
}

vgpu_status vgpu_worker_probe(const struct vgpu_worker_recipe *recipe,
                              const struct vgpu_host_config *config, Vgpu__WorkerReady **found,
                              struct vgpu_error *error)
{
    /* No channel is ever passed to this worker, so its id and key guard nothing. */
    uint8_t zeros[VGPU_SESSION_KEY_BYTES] = {0};
    Vgpu__WorkerStart start = VGPU__WORKER_START__INIT;
    start.version = VGPU_PROTOCOL_NEWEST;
    start.session_id = (ProtobufCBinaryData){VGPU_SESSION_ID_BYTES, zeros};
    start.session_key = (ProtobufCBinaryData){VGPU_SESSION_KEY_BYTES, zeros};
    pid_t pid;
    int link;
    struct vgpu_worker_order order = {VGPU__CONTROL_METHOD__CONTROL_WORKER_START, &start, -1};
    VGPU_TRY(vgpu_worker_spawn(recipe, order, &pid, &link, error));

    struct vgpu_link_message answer;
    vgpu_status status =
        vgpu_link_receive(link, vgpu_now() + config->start_timeout * VGPU_SECOND, &answer);
    vgpu_close(&link);
    int64_t patience = status == VGPU_TIMEOUT ? 0 : config->stop_timeout * VGPU_SECOND;
    status = judge_probe(status, &answer, reap_by(pid, vgpu_now() + patience), config, error);
    if (status == VGPU_OK) {
        *found = (Vgpu__WorkerReady *)answer.body;
        answer.body = NULL;
    }
    vgpu_link_message_fini(&answer);
    return status;
}
