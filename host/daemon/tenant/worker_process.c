#include "host/daemon/tenant/worker_process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "codec/transport/ucx.h"
#include "host/common/worker_ipc.h"

#define NVML "libnvidia-ml.so.1"

enum {
    NOBODY = 65534,
    GIVEN_FDS = VGPU_FIRST_FREE_FD - VGPU_WORKER_IPC_FD,
};

/* NVML comes with a driver, so for one that is given by its path it is looked for beside that. */
static vgpu_status find_libraries(struct vgpu_worker_recipe *recipe, struct vgpu_error *error)
{
    const char *driver = recipe->config->driver;
    if (strcmp(driver, "nvidia") == 0) {
        snprintf(recipe->driver, sizeof recipe->driver, "libcuda.so.1");
        snprintf(recipe->nvml, sizeof recipe->nvml, NVML);
        return VGPU_OK;
    }
    if (strcmp(driver, "soft") == 0)
        VGPU_TRY(vgpu_path_installed(recipe->driver, "lib/vgpu/soft/libcuda.so.1", error));
    else
        snprintf(recipe->driver, sizeof recipe->driver, "%s", driver);
    vgpu_path_parent(recipe->nvml, recipe->driver);
    return vgpu_path_join(recipe->nvml, recipe->nvml, NVML, error);
}

/* Its groups count, since one of them may be what opens the GPU's device nodes. */
static vgpu_status find_user(struct vgpu_worker_recipe *recipe, struct vgpu_error *error)
{
    Vgpu__Sandbox *sandbox = &recipe->sandbox;
    const char *name = recipe->config->worker_user;
    unsigned number = NOBODY;
    bool is_number = vgpu_text_number(name, 0, INT_MAX, &number);
    const struct passwd *user = is_number ? getpwuid(number) : getpwnam(name);
    if (!user && !is_number && strcmp(name, "nobody") != 0)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "there is no user \"%s\"; set worker_user to a user's name or number",
                         name);
    sandbox->user = user ? user->pw_uid : number;
    sandbox->group = user ? user->pw_gid : number;
    int count = user ? VGPU_WORKER_GROUP_MAX : 0;
    if (user && getgrouplist(user->pw_name, user->pw_gid, recipe->groups, &count) < 0)
        count = VGPU_WORKER_GROUP_MAX;
    sandbox->groups = recipe->groups;
    sandbox->n_groups = (size_t)count;
    return VGPU_OK;
}

static vgpu_status split_paths(struct vgpu_path_list *list, const char *text, size_t *count,
                               struct vgpu_error *error)
{
    snprintf(list->text, sizeof list->text, "%s", text);
    char *rest = NULL;
    for (char *path = strtok_r(list->text, ":", &rest); path; path = strtok_r(NULL, ":", &rest)) {
        if (*count == VGPU_SANDBOX_PATH_MAX)
            return vgpu_fail(error, VGPU_INVALID,
                             "the sandbox takes up to %d paths in a list; name a folder above them",
                             VGPU_SANDBOX_PATH_MAX);
        list->each[(*count)++] = path;
    }
    return VGPU_OK;
}

vgpu_status vgpu_worker_recipe_init_sandbox(struct vgpu_worker_recipe *recipe,
                                            const struct vgpu_host_config *config,
                                            struct vgpu_error *error)
{
    *recipe = (struct vgpu_worker_recipe){.config = config,
                                          .sandbox = VGPU__SANDBOX__INIT,
                                          .board = -1,
                                          .program_fd = -1,
                                          .ucx_plugin_fd = -1};
    Vgpu__Sandbox *sandbox = &recipe->sandbox;
    sandbox->confine = config->sandbox;
    sandbox->readable = recipe->readable.each;
    sandbox->writable = recipe->writable.each;
    VGPU_TRY(split_paths(&recipe->readable, config->sandbox_read, &sandbox->n_readable, error));
    VGPU_TRY(split_paths(&recipe->writable, config->sandbox_write, &sandbox->n_writable, error));
    return geteuid() == 0 ? find_user(recipe, error) : VGPU_OK;
}

vgpu_status vgpu_worker_recipe_init(struct vgpu_worker_recipe *recipe,
                                    const struct vgpu_host_config *config, struct vgpu_error *error)
{
    VGPU_TRY(vgpu_worker_recipe_init_sandbox(recipe, config, error));
    VGPU_TRY(vgpu_path_installed(recipe->program, "lib/vgpu/vgpu-worker", error));
    recipe->program_fd = open(recipe->program, O_PATH | O_CLOEXEC);
    if (recipe->program_fd < 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot open %s: %s", recipe->program,
                         vgpu_cause_of(errno, NULL).text);
    char plugin[PATH_MAX];
    if (vgpu_path_installed(plugin, "lib/vgpu/" VGPU_UCX_PLUGIN, NULL) == VGPU_OK)
        recipe->ucx_plugin_fd = open(plugin, O_PATH | O_CLOEXEC);
    VGPU_TRY(find_libraries(recipe, error));
    if (strcmp(config->driver, "soft") != 0)
        return VGPU_OK;
    recipe->board = memfd_create("vgpu-soft-board", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (recipe->board < 0 || fcntl(recipe->board, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot make a file in memory: %s",
                         vgpu_cause_of(errno, NULL).text);
    char number[16];
    snprintf(number, sizeof number, "%d", VGPU_BOARD_FD);
    setenv("VGPU_SOFT_BOARD", number, 1);
    return VGPU_OK;
}

void vgpu_worker_recipe_fini(struct vgpu_worker_recipe *recipe)
{
    if (!recipe->config)
        return;
    vgpu_close(&recipe->board);
    vgpu_close(&recipe->program_fd);
    vgpu_close(&recipe->ucx_plugin_fd);
}

void vgpu_spawn_arguments_init(struct vgpu_spawn_arguments *arguments,
                               struct vgpu_worker_recipe *recipe)
{
    *arguments = (struct vgpu_spawn_arguments){VGPU__CONTROL_METHOD__CONTROL_WORKER_START,
                                               VGPU__WORKER_START__INIT, -1, -1};
    arguments->start.driver = recipe->driver;
    arguments->start.nvml = recipe->nvml;
    arguments->start.sandbox = &recipe->sandbox;
    arguments->start.zero_memory = recipe->config->zero_memory;
    arguments->start.samples_time = *recipe->config->usage_file != '\0';
    arguments->start.logs_json = recipe->config->logs_json;
}

/* By way of numbers above them all, so that none is overwritten before it has moved. */
static int arrange(posix_spawn_file_actions_t *files, const int fds[GIVEN_FDS])
{
    int above = VGPU_FIRST_FREE_FD, cause = 0;
    for (int i = 0; i < GIVEN_FDS; i++)
        above = fds[i] >= above ? fds[i] + 1 : above;
    for (int i = 0; i < GIVEN_FDS && !cause; i++)
        cause = fds[i] >= 0
                    ? posix_spawn_file_actions_adddup2(files, fds[i], above + i)
                    : posix_spawn_file_actions_addopen(files, above + i, "/dev/null", O_RDONLY, 0);
    for (int i = 0; i < GIVEN_FDS && !cause; i++)
        cause = posix_spawn_file_actions_adddup2(files, above + i, VGPU_WORKER_IPC_FD + i);
    if (!cause)
        cause = posix_spawn_file_actions_addopen(files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    return cause ? cause : posix_spawn_file_actions_addclosefrom_np(files, VGPU_FIRST_FREE_FD);
}

/* A process group of its own keeps a terminal's Ctrl-C for the daemon, which stops workers in
 * good order. Returns an errno value. */
static int spawn(const struct vgpu_worker_recipe *recipe, const int fds[GIVEN_FDS], pid_t *pid)
{
    /* The child has closed its own copy by then. /proc may count in another namespace than getpid.
     */
    char own[16] = "", path[64];
    if (readlink("/proc/self", own, sizeof own - 1) < 0)
        return errno;
    snprintf(path, sizeof path, "/proc/%s/fd/%d", own, recipe->program_fd);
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
    int cause = arrange(&files, fds);
    if (cause == EBADF) /* a number past the limit */
        cause = EMFILE;
    if (!cause)
        cause = posix_spawn(pid, path, &files, &attributes,
                            (char *[]){(char *)recipe->program, NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return cause;
}

vgpu_status vgpu_worker_spawn(const struct vgpu_worker_recipe *recipe,
                              const struct vgpu_spawn_arguments *arguments, pid_t *pid, int *ipc,
                              struct vgpu_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start a worker: %s",
                         vgpu_cause_of(errno, NULL).text);
    /* The message waits in the socket, so nothing can fail once there is a process to reap. */
    int cause = ENOBUFS;
    if (vgpu_worker_ipc_send(ends[0], arguments->method, &arguments->start.base, -1, 0) == VGPU_OK)
        cause = spawn(recipe,
                      (int[]){ends[1], arguments->account, arguments->cache, recipe->board,
                              recipe->ucx_plugin_fd},
                      pid);
    close(ends[1]);
    if (cause) {
        close(ends[0]);
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start %s: %s", recipe->program,
                         vgpu_cause_of(cause, NULL).text);
    }
    *ipc = ends[0];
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
