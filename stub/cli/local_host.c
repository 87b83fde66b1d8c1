#include "stub/cli/local_host.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"

enum {
    READY_FD = 3,
    WALK_DESCRIPTORS = 8,
};

enum output {
    OUTPUT_ALL,
    OUTPUT_ERRORS,
    OUTPUT_NONE,
};

struct supervisor {
    char program[PATH_MAX]; /* vgpu-host */
    char folder[PATH_MAX];
    struct local_host *host;
    pid_t daemon;
};

static bool same_file(const char *one, const char *other)
{
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Takes the entries that are `unwanted` out of a variable's list of paths. */
static void remove_entries(const char *variable, const char *separators, const char *unwanted)
{
    const char *value = getenv(variable);
    char *entries = value ? strdup(value) : NULL, *rest = entries;
    char *kept = value ? calloc(1, strlen(value) + 2) : NULL, *end = kept;
    if (entries && kept) {
        for (char *entry; (entry = strsep(&rest, separators));) {
            if (!same_file(entry, unwanted))
                end += sprintf(end, "%s%s", end == kept ? "" : ":", entry);
        }
        setenv(variable, kept, 1);
    }
    free(kept);
    free(entries);
}

/* The host must never take a vgpu stub for NVIDIA's driver. Ours leaves the library path, and any
 * other that the loader finds is given a host that can't exist. */
static void hide_stubs(const char *stub_folder)
{
    char stub[PATH_MAX];
    if (vgpu_path_join(stub, stub_folder, "libcuda.so.1", NULL) == VGPU_OK)
        remove_entries("LD_PRELOAD", ": ", stub);
    if (vgpu_path_join(stub, stub_folder, "libnvidia-ml.so.1", NULL) == VGPU_OK)
        remove_entries("LD_PRELOAD", ": ", stub);
    remove_entries("LD_LIBRARY_PATH", ":;", stub_folder);
    setenv("VGPU_HOST", "unix:/dev/null/none", 1);
    unsetenv("VGPU_POOL");
    unsetenv("VGPU_STATS");
    unsetenv("CUDA_VISIBLE_DEVICES"); /* the stub applies it, and twice would pick others */
}

static pid_t start(const char *const *words, enum output output, int ready)
{
    pid_t parent = getpid(), pid = fork();
    if (pid != 0)
        return pid;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, STDIN_FILENO);
    if (output != OUTPUT_ALL)
        dup2(null, STDOUT_FILENO);
    if (output == OUTPUT_NONE)
        dup2(null, STDERR_FILENO);
    if (ready >= 0 && dup2(ready, READY_FD) == READY_FD)
        fcntl(READY_FD, F_SETFD, 0);
    closefrom(READY_FD + (ready >= 0));
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent)
        execv(words[0], (char *const *)words);
    vgpu_log(VGPU_LOG_ERROR, "cannot run %s: %s", words[0], strerror(errno));
    _exit(EXIT_FAILURE);
}

static bool succeeds(const char *const *words, enum output output)
{
    int wait_status;
    pid_t pid = start(words, output, -1);
    return pid > 0 && waitpid(pid, &wait_status, 0) == pid && wait_status == 0;
}

/* A GPU that fails the checks stops `serve`, which says why, and is not passed over in silence.
 * Null if there is none, and the software device won't do. */
static const char *choose_driver(const struct supervisor *supervisor)
{
    if (succeeds((const char *[]){supervisor->program, "probe", "--driver", "nvidia",
                                  "--check-driver", "no", NULL},
                 OUTPUT_NONE))
        return "nvidia";
    supervisor->host->is_software = true;
    if (supervisor->host->needs_gpu)
        return NULL;
    vgpu_log(VGPU_LOG_WARN, "no NVIDIA GPU is usable here (`vgpu-host probe` says why), so the "
                            "software device runs the kernels on the CPU");
    /* The host shares the command's standard error, where the stub says why a kernel fails. */
    setenv("VGPU_SOFT_QUIET", "1", 0);
    return "soft";
}

static bool serve(struct supervisor *supervisor)
{
    const char *driver = choose_driver(supervisor);
    if (!driver)
        return true; /* the caller is told so */
    int ready[2];
    if (pipe2(ready, O_CLOEXEC) != 0)
        return false;
    supervisor->daemon =
        start((const char *[]){supervisor->program, "serve", "--dir", supervisor->folder,
                               "--listen", "127.0.0.1:0", "--log", "warn", "--driver", driver,
                               "--image-cache-size", "0", "--ready-fd", "3", NULL},
              OUTPUT_ALL, ready[1]);
    close(ready[1]);
    char *address = supervisor->host->address;
    ssize_t size = read(ready[0], address, sizeof supervisor->host->address);
    close(ready[0]);
    if (size <= 0)
        return false;
    address[size - 1] = '\0';
    return true;
}

/* pip installs the client apart from any host. */
static vgpu_status find_host_program(char path[PATH_MAX], struct vgpu_error *error)
{
    if (vgpu_path_installed(path, "bin/vgpu-host", NULL) == VGPU_OK)
        return VGPU_OK;
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        int size = (int)strcspn(at, ":");
        if (*at == '/' && snprintf(path, PATH_MAX, "%.*s/vgpu-host", size, at) < PATH_MAX &&
            access(path, X_OK) == 0)
            return VGPU_OK;
        at += size;
    }
    return vgpu_fail(
        error, VGPU_NOT_FOUND,
        "--local needs vgpu-host, which is neither beside vgpu nor on PATH; install the "
        "host's package or the tarball");
}

static bool set_up(struct supervisor *supervisor)
{
    const char *folder = supervisor->folder, *credentials = supervisor->host->credentials;
    return vgpu_path_join(supervisor->host->credentials, folder, "local.pem", NULL) == VGPU_OK &&
           succeeds((const char *[]){supervisor->program, "init", "--dir", folder, NULL},
                    OUTPUT_ERRORS) &&
           succeeds((const char *[]){supervisor->program, "tenant", "add", "local", "--dir", folder,
                                     "--out", credentials, NULL},
                    OUTPUT_ERRORS) &&
           serve(supervisor);
}

static vgpu_status make_folder(char folder[PATH_MAX], struct vgpu_error *error)
{
    const char *base = getenv("TMPDIR");
    if (!base || !*base)
        base = "/tmp";
    /* Absolute, since the command may change its working folder. */
    if (!realpath(base, folder) || vgpu_path_join(folder, folder, "vgpu-local-XXXXXX", NULL) ||
        !mkdtemp(folder))
        return vgpu_fail(error, VGPU_SYSTEM,
                         "cannot make a folder in %s: %s; set TMPDIR to a writable one", base,
                         strerror(errno));
    return VGPU_OK;
}

static int remove_entry(const char *path, const struct stat *found, int kind, struct FTW *place)
{
    (void)found, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* Its own session keeps from it the signals that a terminal or `timeout` sends to the command. */
static void supervise(struct local_host *host, int liveness_socket, const char *stub_folder)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    hide_stubs(stub_folder);
    struct supervisor supervisor = {.host = host};
    struct vgpu_error error;
    if (find_host_program(supervisor.program, &error) != VGPU_OK ||
        make_folder(supervisor.folder, &error) != VGPU_OK) {
        vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
        return;
    }
    char byte;
    if (set_up(&supervisor) &&
        vgpu_socket_send(liveness_socket, host, sizeof *host, VGPU_NEVER) == VGPU_OK)
        recv(liveness_socket, &byte, 1, 0);
    if (supervisor.daemon > 0) {
        kill(supervisor.daemon, SIGTERM);
        waitpid(supervisor.daemon, NULL, 0);
    }
    nftw(supervisor.folder, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

vgpu_status local_host_init(struct local_host *host, const char *stub_folder, bool needs_gpu)
{
    *host = (struct local_host){.needs_gpu = needs_gpu};
    int ends[2] = {-1, -1};
    pid_t supervisor =
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (supervisor == 0) {
        close(ends[0]);
        supervise(host, ends[1], stub_folder);
        _exit(EXIT_SUCCESS);
    }
    if (supervisor < 0)
        vgpu_log(VGPU_LOG_ERROR, "cannot start a process: %s", strerror(errno));
    vgpu_close(&ends[1]);
    bool serving = supervisor > 0 && recv(ends[0], host, sizeof *host, 0) == sizeof *host;
    host->supervisor = supervisor;
    host->liveness_socket = ends[0];
    if (serving && *host->address)
        return VGPU_OK;
    local_host_fini(host);
    return serving ? VGPU_NOT_FOUND : VGPU_SYSTEM;
}

void local_host_fini(struct local_host *host)
{
    vgpu_close(&host->liveness_socket);
    if (host->supervisor > 0)
        waitpid(host->supervisor, NULL, 0);
}
