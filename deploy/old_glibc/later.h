/* What vgpu uses and glibc 2.28 lacks. `./dev package` includes this in every file. */
#ifndef VGPU_OLD_GLIBC_LATER_H
#define VGPU_OLD_GLIBC_LATER_H

#include <pthread.h>
#include <spawn.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h> /* which a later signal.h includes */

#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define SYS_close_range __NR_close_range
#define SYS_landlock_add_rule __NR_landlock_add_rule
#define SYS_landlock_create_ruleset __NR_landlock_create_ruleset
#define SYS_landlock_restrict_self __NR_landlock_restrict_self

uint32_t arc4random(void);
void arc4random_buf(void *bytes, size_t size);
pid_t gettid(void);
void closefrom(int first);
/* `which` is a VISIT. search.h has names that some files use for their own. */
void twalk_r(const void *root, void (*visit)(const void *node, unsigned which, void *argument),
             void *argument);
int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *actions, int first);
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                           const struct timespec *due);

#endif
