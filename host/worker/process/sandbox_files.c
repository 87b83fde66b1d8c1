/* Landlock: the files that a driver needs, and no others. It also keeps a worker from the memory
 * and descriptors of any process outside itself. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/landlock.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "host/common/worker_ipc.h"
#include "host/worker/process/sandbox.h"

/* Debian 12's headers end at Landlock's second version. */
#define ACCESS_TRUNCATE (1ULL << 14)
#define ACCESS_TCP 3ULL /* bind and connect */
#define SCOPE_SIGNAL 2ULL

struct ruleset_attributes {
    uint64_t files, network, scopes;
};

#define READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define CHANGE (READ | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define WRITE                                                                                      \
    (CHANGE | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |                          \
     LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REFER)

static const struct {
    const char *pattern;
    uint64_t access;
    bool is_for_ucx;
} NEEDS[] = {
    {"/{,usr/,usr/local/}lib{,64}", READ, false},
    {"/usr/share/{nvidia,zoneinfo}", READ, false},
    {"/etc/{ld.so.cache,localtime,nvidia,ssl/openssl.cnf}", READ, false},
    {"/{proc,sys}", READ, false},
    {"/dev/{random,urandom}", READ, false},
    {"/dev/{null,zero,dxg,nvidia*}", CHANGE, false},
    {"/etc/libibverbs.d", READ, true},
    {"/dev/infiniband/uverbs*", CHANGE, true},
};

struct ruleset {
    int fd;
    uint64_t handled;
    bool has_failed;
};

static void allow_open(struct ruleset *rules, int fd, uint64_t access)
{
    struct stat found;
    if (fstat(fd, &found) == 0 && !S_ISDIR(found.st_mode))
        access &= CHANGE & ~LANDLOCK_ACCESS_FS_READ_DIR;
    struct landlock_path_beneath_attr rule = {access & rules->handled, fd};
    rules->has_failed |=
        syscall(SYS_landlock_add_rule, rules->fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) != 0;
}

/* What is not there is not needed. */
static void allow(struct ruleset *rules, const char *path, uint64_t access)
{
    int fd = open(path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return;
    allow_open(rules, fd, access);
    close(fd);
}

static void allow_needs(struct ruleset *rules, bool has_ucx)
{
    for (size_t i = 0; i < VGPU_COUNT(NEEDS); i++) {
        if (NEEDS[i].is_for_ucx && !has_ucx)
            continue;
        glob_t found = {0};
        if (glob(NEEDS[i].pattern, GLOB_BRACE | GLOB_NOSORT, NULL, &found) == 0) {
            for (size_t j = 0; j < found.gl_pathc; j++)
                allow(rules, found.gl_pathv[j], NEEDS[i].access);
        }
        globfree(&found);
    }
    /* The driver names its threads. A rule binds to an inode, which in /proc lasts only while it is
     * in use, so this stays open. */
    int threads = open("/proc/self/task", O_PATH | O_CLOEXEC);
    if (threads >= 0)
        allow_open(rules, threads, CHANGE);
}

/* The driver loads further libraries later, from beside itself or from the library path. */
static void allow_libraries(struct ruleset *rules, const char *library)
{
    char path[PATH_MAX];
    if (realpath(library, path)) {
        vgpu_path_parent(path, path);
        allow(rules, path, READ);
    }
    allow(rules, "/proc/self/exe", READ);
    const char *list = getenv("LD_LIBRARY_PATH");
    for (size_t size; list && *list; list += size + (list[size] != '\0')) {
        size = strcspn(list, ":;");
        if (*list == '/' && size < sizeof path) {
            memcpy(path, list, size);
            path[size] = '\0';
            allow(rules, path, READ);
        }
    }
}

vgpu_status vgpu_sandbox_list_files(const Vgpu__Sandbox *sandbox, const char *library, int *ruleset)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return VGPU_NOT_FOUND;
    struct ruleset_attributes attributes = {
        .files = (LANDLOCK_ACCESS_FS_REFER - 1) | (version >= 2 ? LANDLOCK_ACCESS_FS_REFER : 0) |
                 (version >= 3 ? ACCESS_TRUNCATE : 0),
        .network = version >= 4 && !sandbox->ucx ? ACCESS_TCP : 0,
        .scopes = version >= 6 ? SCOPE_SIGNAL : 0};
    struct ruleset rules = {.handled = attributes.files};
    rules.fd = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof attributes, 0);
    if (rules.fd < 0)
        return VGPU_SYSTEM;
    allow_needs(&rules, sandbox->ucx);
    /* For interprocess events. The first will be hidden if the second is mounted on it. */
    allow(&rules, "/dev/shm", WRITE & ~LANDLOCK_ACCESS_FS_READ_DIR);
    allow(&rules, sandbox->shm, WRITE);
    allow_libraries(&rules, library);
    allow_open(&rules, VGPU_CACHE_FD, WRITE);
    for (size_t i = 0; i < sandbox->n_readable; i++)
        allow(&rules, sandbox->readable[i], READ);
    for (size_t i = 0; i < sandbox->n_writable; i++)
        allow(&rules, sandbox->writable[i], WRITE);
    *ruleset = rules.fd;
    return rules.has_failed ? VGPU_SYSTEM : VGPU_OK;
}

vgpu_status vgpu_sandbox_limit_files(int ruleset)
{
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) != 0)
        return VGPU_SYSTEM;
    close(ruleset);
    return VGPU_OK;
}
