#include "codec/transport/ucx_loader.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/transport/ucx.h"

/* UCX reads some of these in its constructors, and from nowhere but the environment and its own
 * files. A variable that the user has set wins. docs/transports.md has the same list. */
static const char *const DEFAULTS[] = {
    "UCX_ERROR_SIGNALS=",
    "UCX_DEBUG_SIGNO=0",
    "UCX_HANDLE_ERRORS=none", /* or it would still replace the thread's signal stack */
    "UCX_MEM_EVENTS=no",
    /* Its cuda modules would call the stub from within cuInit, and cma lets anybody trace us. */
    "UCX_MODULES=ib,mlx5,efa",
    "UCX_LOG_FILE=stderr",
    "UCX_WARN_UNUSED_ENV_VARS=n",
    "UCX_MM_ERROR_HANDLING=y",
    /* posix opens the peer's descriptors in /proc, which the worker's sandbox forbids. */
    "UCX_TLS=^posix",
    /* Or a port that a firewall hides would hold us for minutes, past any deadline. */
    "UCX_TCP_CONN_NB=y",
    /* A chunk and its headers then leave in one system call. */
    "UCX_TCP_RX_SEG_SIZE=257k",
    /* Fewer and larger, in as much memory. UCX loses bytes in segments of 64k or more. */
    "UCX_SYSV_SEG_SIZE=33k",
    "UCX_SYSV_RX_BUFS_GROW=128",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct vgpu_ucx_plugin *plugin;

/* The program's environment, and the one that stands in for it while UCX reads its settings. That
 * is never freed, since another thread may be in getenv. */
static char **own_variables, **lent_variables;
static size_t lent_capacity;

/* setenv could free the array under another thread, and the program's children would inherit. */
static bool lend_defaults(void)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    if (count + VGPU_COUNT(DEFAULTS) >= lent_capacity) {
        size_t capacity = 2 * (count + VGPU_COUNT(DEFAULTS));
        char **larger = calloc(capacity, sizeof *larger);
        if (!larger)
            return false;
        lent_variables = larger;
        lent_capacity = capacity;
    }
    for (size_t i = 0; i < count; i++)
        lent_variables[i] = environ[i];
    for (size_t i = 0; i < VGPU_COUNT(DEFAULTS); i++)
        lent_variables[count + i] = (char *)DEFAULTS[i]; /* getenv takes the first of a name */
    lent_variables[count + VGPU_COUNT(DEFAULTS)] = NULL;
    own_variables = environ;
    environ = lent_variables;
    return true;
}

static bool is_default(const char *variable)
{
    for (size_t i = 0; i < VGPU_COUNT(DEFAULTS); i++) {
        if (variable == DEFAULTS[i])
            return true;
    }
    return false;
}

/* If anything called setenv meanwhile, as UCX does for some adapters, its changes must stay, and
 * the program's own array may be gone. Otherwise this writes that array as it was. */
static void take_back_defaults(void)
{
    char **from = environ, **to = from == lent_variables ? own_variables : from;
    if (from && to) {
        size_t count = 0;
        for (; *from; from++) {
            if (!is_default(*from))
                to[count++] = *from;
        }
        to[count] = NULL;
    }
    environ = to;
}

/* The folder of a library, or else of the program. */
static bool find_folder(struct link_map *self, char folder[PATH_MAX])
{
    if (!self || !*self->l_name)
        return vgpu_path_program_folder(folder);
    /* The name may be relative to a folder that the program has since left. */
    char path[PATH_MAX];
    const char *slash = strrchr(self->l_name, '/');
    if (dlinfo(self, RTLD_DI_ORIGIN, path) != 0 ||
        vgpu_path_join(path, path, slash ? slash + 1 : self->l_name, NULL) != VGPU_OK ||
        !realpath(path, folder))
        return false;
    vgpu_path_parent(folder, folder);
    return true;
}

static bool is_in(const char *folder, const char *name, char path[PATH_MAX])
{
    return vgpu_path_join(path, folder, name, NULL) == VGPU_OK && access(path, F_OK) == 0;
}

/* In a container, the stub may have been opened where it alone is mounted. */
static bool is_beside_trampoline(char path[PATH_MAX])
{
    void *preloaded = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!preloaded)
        return false;
    struct link_map *found;
    bool is_there = dlinfo(preloaded, RTLD_DI_LINKMAP, &found) == 0 && find_folder(found, path) &&
                    is_in(path, VGPU_UCX_PLUGIN, path);
    dlclose(preloaded);
    return is_there;
}

static vgpu_status find_plugin(char path[PATH_MAX], struct vgpu_error *error)
{
    char folder[PATH_MAX];
    struct link_map *self = NULL;
    dladdr1(DEFAULTS, &(Dl_info){0}, (void **)&self, RTLD_DL_LINKMAP);
    if (!find_folder(self, folder))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot find where vgpu is installed; mount /proc");
    if (!is_in(folder, VGPU_UCX_PLUGIN, path) &&
        !is_in(folder, "../lib/vgpu/" VGPU_UCX_PLUGIN, path) && !is_beside_trampoline(path))
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "there is no " VGPU_UCX_PLUGIN
                         " for %.300s; install vgpu-ucx, or build vgpu with "
                         "UCX's headers (libucx-dev)",
                         folder);
    return VGPU_OK;
}

static vgpu_status load(const char *path, struct vgpu_error *error)
{
    char installed[PATH_MAX];
    if (!path) {
        VGPU_TRY(find_plugin(installed, error));
        path = installed;
    }
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct vgpu_ucx_plugin *found = library ? dlsym(library, "vgpu_ucx_plugin") : NULL;
    if (!found)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "cannot load " VGPU_UCX_PLUGIN ": %s; install UCX 1.13 or later (libucx0)",
                         dlerror());
    if (strcmp(found->release, VGPU_VERSION) != 0)
        return vgpu_fail(error, VGPU_INVALID,
                         "%.300s is of release %.32s; install that of release " VGPU_VERSION, path,
                         found->release);
    plugin = found;
    return VGPU_OK;
}

vgpu_status vgpu_ucx_enter(const char *path, struct vgpu_ucx_opening *opening,
                           const struct vgpu_ucx_plugin **out, struct vgpu_error *error)
{
    /* UCX starts a thread, which inherits this mask, and so takes none of the program's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_mutex_lock(&lock);
    vgpu_status status;
    if (lend_defaults()) {
        status = plugin ? VGPU_OK : load(path, error);
        if (status == VGPU_OK && opening)
            status = plugin->open(opening, error);
        take_back_defaults();
    } else {
        status = vgpu_fail(error, VGPU_NO_MEMORY, "out of memory while loading UCX");
    }
    *out = plugin;
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}
