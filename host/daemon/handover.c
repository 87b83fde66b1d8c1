#include "host/daemon/handover.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/config/snapshot.h"
#include "host/daemon/tenant/worker_process.h"

#define VARIABLE "VGPU_HANDOVER"
#define READY "This program can take over.\n"

enum {
    OUTPUT_MAX = 1 << 16
};

static const char *const ROLES[] = {[VGPU_HANDOVER_TRY] = "try",
                                    [VGPU_HANDOVER_ADOPT] = "adopt",
                                    [VGPU_HANDOVER_RESUME] = "resume"};

static struct {
    char **words;
    enum vgpu_handover_role role;
    int snapshot, old_program;
    struct vgpu_error reason;
} handover;

void vgpu_handover_init(char **words)
{
    handover.words = words;
    char *text = getenv(VARIABLE);
    for (size_t role = VGPU_HANDOVER_TRY; text && role < VGPU_COUNT(ROLES); role++) {
        if (strncmp(text, ROLES[role], strlen(ROLES[role])) != 0)
            continue;
        handover.role = (enum vgpu_handover_role)role;
        handover.snapshot = (int)strtol(text + strlen(ROLES[role]), &text, 10);
        handover.old_program = (int)strtol(text, &text, 10);
        vgpu_explain(&handover.reason, "%s", text + (*text == ' '));
        prctl(PR_SET_NAME, "vgpu-host"); /* it was started by a descriptor's number */
        break;
    }
    unsetenv(VARIABLE);
}

/* The environment with the variable first, since setenv would race with other threads. */
struct launch {
    char variable[64 + sizeof(struct vgpu_error)];
    char **environment;
};

static bool launch_init(struct launch *launch, enum vgpu_handover_role role, int snapshot,
                        int old_program, const char *reason)
{
    snprintf(launch->variable, sizeof launch->variable, VARIABLE "=%s %d %d %s", ROLES[role],
             snapshot, old_program, reason);
    size_t count = 0;
    while (environ[count])
        count++;
    launch->environment = calloc(count + 2, sizeof(char *));
    if (!launch->environment)
        return false;
    launch->environment[0] = launch->variable;
    memcpy(launch->environment + 1, environ, count * sizeof(char *));
    return true;
}

static void set_flags(int fd, int flags)
{
    fcntl(fd, F_SETFD, flags);
}

/* It holds sessions' secrets, so it is never in a file system. */
static int store(const json_t *snapshot)
{
    int fd = snapshot ? memfd_create("vgpu-snapshot", MFD_CLOEXEC) : -1;
    char *text = fd >= 0 ? json_dumps(snapshot, JSON_COMPACT) : NULL;
    if (!text || dprintf(fd, "%s", text) < 0)
        vgpu_close(&fd);
    free(text);
    return fd;
}

/* A trial that hangs must not keep clients connected, nor workers from seeing their end. */
static void lend(int fd, int stand_in)
{
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode))
        dup2(stand_in, fd);
    set_flags(fd, 0);
}

/* Only system calls, since another thread may have held any lock at the fork. */
static _Noreturn void run_trial(int program, json_t *snapshot, int stored, int output,
                                const struct launch *launch)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    set_flags(stored, 0);
    vgpu_snapshot_visit_descriptors(snapshot, lend, eventfd(0, EFD_CLOEXEC));
    fexecve(program, handover.words, launch->environment);
    static const char TEXT[] = "it is not a program that this machine can run\n";
    _exit(write(output, TEXT, sizeof TEXT - 1) < 0 ? 127 : 126);
}

vgpu_status vgpu_handover_try(int program, json_t *snapshot, pid_t *pid, int *output,
                              struct vgpu_error *error)
{
    struct launch launch = {0};
    int stored = store(snapshot);
    *output = memfd_create("vgpu-trial", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    bool is_ready = stored >= 0 && ftruncate(*output, OUTPUT_MAX) == 0 &&
                    fcntl(*output, F_ADD_SEALS, F_SEAL_GROW) == 0 &&
                    launch_init(&launch, VGPU_HANDOVER_TRY, stored, 0, "");
    /* The child shares the pipe by which handlers wake the daemon's loop. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    *pid = is_ready ? fork() : -1;
    if (*pid == 0 && is_ready)
        run_trial(program, snapshot, stored, *output, &launch);
    int cause = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(launch.environment);
    vgpu_close(&stored);
    if (*pid > 0)
        return VGPU_OK;
    *pid = 0;
    vgpu_close(output);
    return vgpu_fail(error, VGPU_SYSTEM, "the host cannot try it: %s",
                     vgpu_cause_of(cause, NULL).text);
}

vgpu_status vgpu_handover_judge(int wait_status, int output, struct vgpu_error *error)
{
    char text[2 * sizeof error->text] = "";
    off_t end = lseek(output, 0, SEEK_CUR), size = VGPU_MIN(end, (off_t)sizeof text - 1);
    if (size > 0 && pread(output, text, (size_t)size, end - size) != size)
        *text = '\0';
    if (wait_status == 0 && strstr(text, READY))
        return VGPU_OK;
    for (size_t length = strlen(text); length && text[length - 1] == '\n';)
        text[--length] = '\0';
    const char *last = strrchr(text, '\n') ? strrchr(text, '\n') + 1 : text;
    char fate[96];
    vgpu_worker_describe_exit(wait_status, fate, sizeof fate);
    if (WIFEXITED(wait_status) && wait_status && *last)
        return vgpu_fail(error, VGPU_DENIED, "%s", last);
    return vgpu_fail(error, VGPU_DENIED, "it %s, without saying that it can take over", fate);
}

void vgpu_handover_exec(int program, json_t *snapshot, struct vgpu_error *error)
{
    struct launch launch = {0};
    int own = open("/proc/self/exe", O_PATH), stored = own >= 0 ? store(snapshot) : -1;
    if (stored >= 0 && launch_init(&launch, VGPU_HANDOVER_ADOPT, stored, own, "")) {
        set_flags(stored, 0);
        vgpu_snapshot_visit_descriptors(snapshot, set_flags, 0);
        fexecve(program, handover.words, launch.environment);
    }
    vgpu_explain(error, "the host cannot run it: %s", vgpu_cause_of(errno, NULL).text);
    vgpu_snapshot_visit_descriptors(snapshot, set_flags, FD_CLOEXEC);
    free(launch.environment);
    vgpu_close(&stored);
    vgpu_close(&own);
}

enum vgpu_handover_role vgpu_handover_role(void)
{
    return handover.role;
}

const char *vgpu_handover_reason(void)
{
    return handover.reason.text;
}

/* json_loadfd would read it a byte at a time. */
json_t *vgpu_handover_read(void)
{
    off_t size = lseek(handover.snapshot, 0, SEEK_END);
    char *text = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, handover.snapshot, 0);
    if (text == MAP_FAILED)
        return NULL;
    json_t *snapshot = json_loadb(text, (size_t)size, 0, NULL);
    munmap(text, (size_t)size);
    return snapshot;
}

void vgpu_handover_succeed(json_t *snapshot)
{
    if (handover.role == VGPU_HANDOVER_TRY)
        _exit(dprintf(STDOUT_FILENO, READY) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    vgpu_snapshot_visit_descriptors(snapshot, set_flags, FD_CLOEXEC);
    close(handover.snapshot);
    if (handover.role == VGPU_HANDOVER_ADOPT)
        close(handover.old_program);
    handover.role = VGPU_HANDOVER_NONE;
}

void vgpu_handover_fail(const struct vgpu_error *error)
{
    if (handover.role == VGPU_HANDOVER_TRY) {
        dprintf(STDERR_FILENO, "%s\n", error->text);
        _exit(EXIT_FAILURE);
    }
    struct launch launch;
    if (handover.role != VGPU_HANDOVER_ADOPT ||
        !launch_init(&launch, VGPU_HANDOVER_RESUME, handover.snapshot, 0, error->text))
        return;
    set_flags(handover.old_program, FD_CLOEXEC);
    fexecve(handover.old_program, handover.words, launch.environment);
    free(launch.environment);
}
