/* Preloaded, it gives a process the rules of a kernel with pages of 64 KiB, as some Arm machines
 * have. glibc's own mappings keep their small pages. */
#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum {
    PAGE = 64 << 10,
    SMALL_PAGE = 4 << 10
};

static size_t whole(size_t size)
{
    return size > SIZE_MAX - PAGE ? size : (size + PAGE - 1) / PAGE * PAGE;
}

static bool is_aligned(uintptr_t address)
{
    if (address % PAGE)
        errno = EINVAL;
    return address % PAGE == 0;
}

EXPORTED long sysconf(int name)
{
    return name == _SC_PAGESIZE ? PAGE : NEXT(sysconf)(name);
}

EXPORTED void *mmap(void *at, size_t size, int access, int flags, int fd, off_t offset)
{
    if (!is_aligned((uintptr_t)offset) || !is_aligned((uintptr_t)at))
        return MAP_FAILED;
    if (!at) {
        size_t room = whole(size) + PAGE;
        void *found = NEXT(mmap)(NULL, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (found == MAP_FAILED)
            return MAP_FAILED;
        at = (void *)whole((uintptr_t)found);
        flags |= MAP_FIXED;
    }
    return NEXT(mmap)(at, whole(size), access, flags, fd, offset);
}

EXPORTED int munmap(void *at, size_t size)
{
    return is_aligned((uintptr_t)at) ? NEXT(munmap)(at, whole(size)) : -1;
}

EXPORTED int mprotect(void *at, size_t size, int access)
{
    return is_aligned((uintptr_t)at) ? NEXT(mprotect)(at, whole(size), access) : -1;
}

/* A page counts as mapped if any part of it is. */
EXPORTED int msync(void *at, size_t size, int flags)
{
    if (!is_aligned((uintptr_t)at))
        return -1;
    for (size_t page = 0; page < size; page += PAGE) {
        size_t part = 0;
        while (part < PAGE && NEXT(msync)((char *)at + page + part, SMALL_PAGE, flags) != 0)
            part += SMALL_PAGE;
        if (part == PAGE)
            return -1;
    }
    return 0;
}

EXPORTED long syscall(long number, ...)
{
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (size_t i = 0; i < 6; i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_mmap || number == SYS_munmap) {
        if (!is_aligned((uintptr_t)words[0]))
            return -1;
        words[1] = (long)whole((size_t)words[1]);
    }
    return NEXT(syscall)(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}
