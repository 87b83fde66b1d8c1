#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "stub/cli/destination.h"
#include "stub/cli/topology.h"
#include "stub/cli/verbs.h"
#include "stub/client/trace_file.h"
#include "stub/environment/environment.h"

/* As env(1) and the shells have them. */
enum {
    EXIT_SET_UP_FAILED = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

static const int PASSED_ON[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};

static vgpu_status find_stub_folder(char folder[PATH_MAX], struct vgpu_error *error)
{
    VGPU_TRY(vgpu_path_installed(folder, STUB_PATH, error));
    vgpu_path_parent(folder, folder);
    if (strpbrk(folder, ":;"))
        return vgpu_fail(error, VGPU_INVALID,
                         "LD_LIBRARY_PATH cannot hold %s; move vgpu to a path without : or ;",
                         folder);
    return VGPU_OK;
}

static void warn_of_missing_files(const char *stub_folder)
{
    for (const struct vgpu_variable *variable = VGPU_ENVIRONMENT; variable->name; variable++) {
        const char *file = vgpu_variable_file(variable);
        char path[PATH_MAX];
        if (file && vgpu_path_join(path, stub_folder, file, NULL) == VGPU_OK &&
            access(path, R_OK) != 0)
            vgpu_log(VGPU_LOG_WARN, "cannot read %s, which %s names: %s; install vgpu again", path,
                     variable->name, strerror(errno));
    }
}

/* Returns only if the command could not be run. */
static int become(char **command, const char *stub_folder)
{
    const char *others = getenv("LD_LIBRARY_PATH");
    char *path;
    /* An empty entry would mean the working folder. */
    if (asprintf(&path, "%s%s%s", stub_folder, others && *others ? ":" : "", others ? others : "") <
        0)
        return EXIT_SET_UP_FAILED;
    setenv("LD_LIBRARY_PATH", path, 1);
    free(path);
    warn_of_missing_files(stub_folder);
    topology_forget();
    if (!vgpu_environment_apply(stub_folder, topology_for_command))
        return EXIT_SET_UP_FAILED;
    destination_begin_command();
    execvp(command[0], command);
    int cause = errno;
    bool here = cause == ENOENT && !strchr(command[0], '/') && access(command[0], F_OK) == 0;
    vgpu_log(VGPU_LOG_ERROR, "cannot run %s: %s%s", command[0], strerror(cause),
             here ? "; put ./ before the name of a program in this folder" : "");
    return cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int await_command(pid_t pid, const sigset_t *signals)
{
    int wait_status = 0;
    while (waitpid(pid, &wait_status, WNOHANG) == 0) {
        siginfo_t signal;
        if (sigwaitinfo(signals, &signal) < 0 || signal.si_signo == SIGCHLD)
            continue;
        /* The terminal's keys reach the command by themselves. */
        if (signal.si_code != SI_KERNEL || signal.si_signo == SIGHUP)
            kill(pid, signal.si_signo);
    }
    return wait_status;
}

/* Ends this process in the way that the command ended. */
static int end_like(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        return WEXITSTATUS(wait_status);
    int number = WTERMSIG(wait_status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); /* ours would replace the command's */
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    return EXIT_SIGNAL_BASE + number;
}

static int run_locally(char **command, const char *stub_folder)
{
    signal(SIGCHLD, SIG_DFL);
    struct local_host host;
    /* Beside real GPUs, nobody wants the software device. */
    vgpu_status status = local_host_init(&host, stub_folder, destination_has_others());
    if (status == VGPU_NOT_FOUND)
        vgpu_log(VGPU_LOG_WARN,
                 "no NVIDIA GPU is usable here (`vgpu-host probe` says why), so only "
                 "the other hosts are used");
    else if (status != VGPU_OK)
        return EXIT_SET_UP_FAILED;
    if (!destination_use_local(status == VGPU_OK ? &host : NULL)) {
        if (status == VGPU_OK)
            local_host_fini(&host);
        return become(command, stub_folder);
    }
    /* Whatever the device, CuPy otherwise makes only machine code, which the CPU can't run. */
    if (host.is_software)
        setenv("CUPY_COMPILE_WITH_PTX", "1", 0);

    sigset_t signals, before;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (size_t i = 0; i < VGPU_COUNT(PASSED_ON); i++)
        sigaddset(&signals, PASSED_ON[i]);
    sigprocmask(SIG_BLOCK, &signals, &before);
    pid_t parent = getpid(), pid = fork();
    if (pid == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        /* SIGKILL is the one signal that we can't pass on ourselves. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(getppid() == parent ? become(command, stub_folder) : EXIT_SET_UP_FAILED);
    }
    if (pid < 0)
        vgpu_log(VGPU_LOG_ERROR, "cannot start a process: %s", strerror(errno));
    int wait_status = pid < 0 ? W_EXITCODE(EXIT_SET_UP_FAILED, 0) : await_command(pid, &signals);
    local_host_fini(&host);
    return end_like(wait_status);
}

/* The command's processes may each be in another folder. */
static vgpu_status start_trace(const char *wanted, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_trace_file_create(wanted, error));
    if (!realpath(wanted, path) || setenv("VGPU_TRACE", path, 1) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot find %s: %s", wanted, strerror(errno));
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    if (vgpu_arguments_get(arguments, "stats"))
        setenv("VGPU_SUMMARY", "1", 1);
    struct vgpu_error error;
    char stub_folder[PATH_MAX];
    bool wants_local;
    const char *trace = vgpu_arguments_get(arguments, "trace");
    if (find_stub_folder(stub_folder, &error) != VGPU_OK ||
        destination_take_flags(arguments, &wants_local, &error) != VGPU_OK ||
        (trace && start_trace(trace, &error) != VGPU_OK)) {
        report_failure(&error);
        return EXIT_SET_UP_FAILED;
    }
    return wants_local ? run_locally(arguments->command, stub_folder)
                       : become(arguments->command, stub_folder);
}

static const struct vgpu_setting FLAGS[] = {{.flag = "host", .argument = "HOST,..."},
                                            {.flag = "pool", .argument = "HOST,..."},
                                            {.flag = "gpus", .argument = "N|all"},
                                            {.flag = "memory", .argument = "SIZE"},
                                            {.flag = "model", .argument = "WORDS,..."},
                                            {.flag = "local"},
                                            {.flag = "stats"},
                                            {.flag = "trace", .argument = "FILE"},
                                            {.flag = "wait", .argument = "TIME"},
                                            {0}};

const struct verb verb_run = {
    .name = "run",
    .usage = " [OPTION]... -- COMMAND [ARGUMENT]...",
    .summary = "Run a command with vgpu's CUDA and NVML libraries first on its library path",
    .details =
        "  --host HOST,...    Use the devices of all these hosts.\n"
        "  --pool HOST,...    Pick one of these hosts, for all of the command's processes.\n"
        "  --gpus N|all       How many of its devices to take. From a pool, the default is 1.\n"
        "  --memory SIZE      Take only devices that have this much free.\n"
        "  --model WORDS,...  Take only devices with one of these in their names.\n"
        "  --local            Use this machine's GPUs, through a throw-away host. They come "
        "before\n"
        "                     any --host or --pool. With neither, and no GPU, it uses the "
        "software\n"
        "                     device.\n"
        "  --wait TIME        If the hosts are full or draining, wait up to TIME, such as 10min.\n"
        "  --stats            As each process that used CUDA exits, show which calls waited.\n"
        "  --trace FILE       Write a timeline of calls, waits and kernels, for "
        "ui.perfetto.dev.\n\n"
        "The exit status is the command's, or 125 if vgpu itself fails.\n\n"
        "Examples:\n  vgpu run --local -- ./a.out\n"
        "  vgpu run --pool gpu1,gpu2 --gpus 2 -- torchrun --nproc-per-node 2 train.py\n",
    .syntax = {.flags = FLAGS, .takes_command = true},
    .run = run,
};
