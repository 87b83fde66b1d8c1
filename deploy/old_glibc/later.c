/* Where the running glibc has a better one, these call it. */
#include "later.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/random.h>

enum {
    SECOND = 1000000000,
    MARGIN = 64
};

pid_t gettid(void)
{
    return (pid_t)syscall(SYS_gettid);
}

static _Thread_local struct walk {
    void (*visit)(const void *node, VISIT which, void *argument);
    void *argument;
} walk;

static void visit_node(const void *node, VISIT which, int depth)
{
    (void)depth;
    walk.visit(node, which, walk.argument);
}

void twalk_r(const void *root, void (*visit)(const void *node, VISIT which, void *argument),
             void *argument)
{
    struct walk outer = walk;
    walk = (struct walk){visit, argument};
    twalk(root, visit_node);
    walk = outer;
}

/* Returns the first error. It allocates nothing, so a child may call it after a fork. */
static int for_each_descriptor(int first, int (*visit)(int fd, void *argument), void *argument)
{
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC), cause = 0;
    if (folder < 0)
        return errno;
    alignas(struct dirent64) char entries[1024];
    long size = 0;
    while (!cause && (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        const struct dirent64 *entry;
        for (long at = 0; !cause && at < size; at += entry->d_reclen) {
            entry = (const struct dirent64 *)(entries + at);
            int fd = (int)strtol(entry->d_name, NULL, 10);
            if (*entry->d_name != '.' && fd >= first && fd != folder)
                cause = visit(fd, argument);
        }
    }
    cause = size < 0 ? errno : cause;
    close(folder);
    return cause;
}

static int close_now(int fd, void *unused)
{
    (void)unused;
    close(fd);
    return 0;
}

void closefrom(int first)
{
    if (syscall(SYS_close_range, first, ~0U, 0) == 0 ||
        for_each_descriptor(first, close_now, NULL) == 0)
        return;
    for (long fd = first, end = sysconf(_SC_OPEN_MAX); fd < end; fd++)
        close((int)fd);
}

static int note_highest(int fd, void *highest)
{
    *(int *)highest = fd > *(int *)highest ? fd : *(int *)highest;
    return 0;
}

/* Before 2.34 each number needs an action. The margin is for those that earlier actions make, and
 * that other threads open meanwhile. */
int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *actions, int first)
{
    __typeof__(posix_spawn_file_actions_addclosefrom_np) *own = dlsym(RTLD_NEXT, __func__);
    if (own)
        return own(actions, first);
    int highest = first, cause = for_each_descriptor(first, note_highest, &highest);
    long end = sysconf(_SC_OPEN_MAX);
    for (int fd = first; !cause && fd <= highest + MARGIN && fd < end; fd++)
        cause = posix_spawn_file_actions_addclose(actions, fd);
    return cause;
}

static __typeof__(pthread_cond_clockwait) *own_clockwait;

static void find_clockwait(void)
{
    own_clockwait = dlsym(RTLD_NEXT, "pthread_cond_clockwait");
}

static int64_t nanoseconds(const struct timespec *time)
{
    return time->tv_sec * SECOND + time->tv_nsec;
}

/* Before 2.30, setting the date moves the end of a wait. The condition has the default clock. */
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                           const struct timespec *due)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_clockwait);
    if (own_clockwait)
        return own_clockwait(condition, lock, clock, due);
    struct timespec now, date;
    clock_gettime(clock, &now);
    clock_gettime(CLOCK_REALTIME, &date);
    int64_t ahead = nanoseconds(&date) - nanoseconds(&now), part = due->tv_nsec + ahead % SECOND;
    date = (struct timespec){due->tv_sec + ahead / SECOND + part / SECOND, part % SECOND};
    return pthread_cond_timedwait(condition, lock, &date);
}

void arc4random_buf(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t step = getrandom((char *)bytes + done, size - done, 0);
        if (step < 0 && errno != EINTR)
            abort();
        done += step > 0 ? (size_t)step : 0;
    }
}

uint32_t arc4random(void)
{
    uint32_t value;
    arc4random_buf(&value, sizeof value);
    return value;
}
