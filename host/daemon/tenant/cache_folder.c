#include "host/daemon/tenant/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "host/common/file_cache.h"

enum {
    FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC
};

struct name {
    char text[VGPU_SUBJECT_BYTES + 24];
};

/* Whoever has the name after a revocation gets another folder, so as not to learn what was loaded
 * before. No tenant's name has a plus sign. */
static struct name name_of(const struct vgpu_tenant *tenant)
{
    struct name name;
    long long revoked = tenant->settings.revoked.through;
    snprintf(name.text, sizeof name.text, revoked ? "%s+%lld" : "%s", tenant->name, revoked);
    return name;
}

static vgpu_status find_path(const struct vgpu_tenant *tenant, char path[PATH_MAX],
                             struct vgpu_error *error)
{
    return vgpu_path_join(path, tenant->machine->config->image_cache, name_of(tenant).text, error);
}

int vgpu_cache_folder_open(const struct vgpu_tenant *tenant)
{
    const struct vgpu_machine *machine = tenant->machine;
    if (!machine->config->image_cache_size && !tenant->settings.upload_cache)
        return -1;
    char path[PATH_MAX];
    struct vgpu_error error;
    if (find_path(tenant, path, &error) == VGPU_OK &&
        vgpu_folder_make(path, 0700, &error) == VGPU_OK) {
        const Vgpu__Sandbox *sandbox = &machine->recipe.sandbox;
        int fd = open(path, FOLDER_FLAGS);
        /* Where this fails, the worker can't become that user either. */
        if (fd >= 0 && sandbox->user && fchown(fd, sandbox->user, sandbox->group) != 0)
            vgpu_log(VGPU_LOG_TRACE, "cannot give %s to the workers' user", path);
        return fd;
    }
    if (!tenant->all->has_warned_of_cache)
        vgpu_log(VGPU_LOG_WARN,
                 "module images and uploads are not kept: %s; set image_cache to a folder that "
                 "can be written, or image_cache_size to 0",
                 error.text);
    tenant->all->has_warned_of_cache = true;
    return -1;
}

static int open_uploads(int base, const char *path)
{
    int folder = openat(base, path, FOLDER_FLAGS);
    int uploads = vgpu_file_cache_open_uploads(folder, false);
    vgpu_close(&folder);
    return uploads;
}

uint64_t vgpu_cache_folder_uploads(const struct vgpu_tenant *tenant)
{
    char path[PATH_MAX];
    int uploads = find_path(tenant, path, NULL) == VGPU_OK ? open_uploads(AT_FDCWD, path) : -1;
    uint64_t size = vgpu_file_cache_size(uploads);
    vgpu_close(&uploads);
    return size;
}

/* A tenant whose file has never been good keeps what it has. */
static uint64_t limit_for(const struct vgpu_tenants *tenants, const char *folder)
{
    const struct vgpu_tenant *tenant;
    size_t length = strcspn(folder, "+");
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (!tenant->has_file || strlen(tenant->name) != length ||
            memcmp(tenant->name, folder, length) != 0)
            continue;
        if (!tenant->has_settings)
            return VGPU_UNLIMITED;
        return strcmp(name_of(tenant).text, folder) == 0 ? tenant->settings.upload_cache : 0;
    }
    return 0;
}

/* Workers can write there, so this has no more rights than they have. */
static void trim_as_worker(const struct vgpu_tenants *tenants, int uploads, uint64_t limit)
{
    uid_t own = geteuid(), worker = tenants->machine->recipe.sandbox.user;
    bool has_changed = worker && seteuid(worker) == 0;
    vgpu_file_cache_trim(uploads, limit);
    if (has_changed && seteuid(own) != 0)
        _exit(1);
}

/* Returns how many upload caches there are. */
static size_t visit_all(const struct vgpu_tenants *tenants, bool trims)
{
    size_t count = 0;
    DIR *all = opendir(tenants->machine->config->image_cache);
    for (const struct dirent *found; all && (found = readdir(all));) {
        int uploads = found->d_name[0] != '.' ? open_uploads(dirfd(all), found->d_name) : -1;
        count += uploads >= 0;
        if (uploads >= 0 && trims)
            trim_as_worker(tenants, uploads, limit_for(tenants, found->d_name));
        vgpu_close(&uploads);
    }
    if (all)
        closedir(all);
    return count;
}

bool vgpu_cache_folders_sweep(const struct vgpu_tenants *tenants)
{
    if (!visit_all(tenants, false))
        return true;
    pid_t pid = fork();
    if (pid != 0)
        return pid > 0;
    /* It must hold none of the daemon's connections, pipes or locks, even if it outlives it. */
    closefrom(0);
    prctl(PR_SET_NAME, "vgpu-sweep");
    signal(SIGTERM, SIG_DFL);
    signal(SIGINT, SIG_DFL);
    signal(SIGHUP, SIG_IGN);
    visit_all(tenants, true);
    _exit(0);
}
