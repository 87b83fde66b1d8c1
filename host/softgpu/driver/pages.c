#include "host/softgpu/driver/pages.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/softgpu/engine/engine.h"

enum {
    TILE_BYTES = 8 << 20,
    EAGER_MAX = 8 * TILE_BYTES,
    SPARSE_BYTES = 1 << 20,
};

uint64_t soft_page_size(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

/* One spare page keeps the next region away, so that a small overrun faults. */
static uint64_t mapped_size(uint64_t size)
{
    return ptx_align(size, soft_page_size()) + soft_page_size();
}

/* Covers whole tiles with private views of one patterned file, which cost nothing until they are
 * written. Returns the bytes covered. */
static uint64_t lay_tiles(uint8_t *base, uint64_t size)
{
    int fd = memfd_create("vgpu-soft-pattern", MFD_CLOEXEC);
    if (fd < 0)
        return 0;
    uint64_t covered = 0;
    void *tile = ftruncate(fd, TILE_BYTES) == 0
                     ? mmap(NULL, TILE_BYTES, PROT_WRITE, MAP_SHARED, fd, 0)
                     : MAP_FAILED;
    if (tile != MAP_FAILED) {
        memset(tile, SOFT_PATTERN, TILE_BYTES);
        munmap(tile, TILE_BYTES);
        while (size - covered >= TILE_BYTES &&
               mmap(base + covered, TILE_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, 0) != MAP_FAILED)
            covered += TILE_BYTES;
    }
    close(fd);
    return covered;
}

uint64_t soft_pages_map(uint64_t hint, uint64_t size, bool patterned)
{
    uint8_t *base = mmap(soft_pointer(hint), mapped_size(size), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return 0;
    if (patterned) {
        uint64_t covered = size > EAGER_MAX ? lay_tiles(base, size) : 0;
        memset(base + covered, SOFT_PATTERN, size - covered);
    }
    return (uintptr_t)base;
}

void soft_pages_unmap(uint64_t base, uint64_t size)
{
    munmap(soft_pointer(base), mapped_size(size));
}

static bool discard(void *pages, uint64_t size, bool is_shared)
{
    if (is_shared)
        return madvise(pages, size, MADV_REMOVE) == 0;
    return mmap(pages, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void soft_pages_clear(uint64_t base, uint64_t size, bool is_shared)
{
    uint64_t first = ptx_align(base, soft_page_size()), end = base + size;
    uint64_t last = end - end % soft_page_size();
    if (size <= EAGER_MAX || !discard(soft_pointer(first), last - first, is_shared))
        first = last = end;
    memset(soft_pointer(base), 0, first - base);
    memset(soft_pointer(last), 0, end - last);
}

/* Into fresh pages. Zeros are skipped, so that untouched memory goes on costing nothing. */
static void copy_sparse(uint8_t *target, const uint8_t *source, uint64_t size)
{
    for (uint64_t done = 0, step; done < size; done += step) {
        step = VGPU_MIN(size - done, SPARSE_BYTES);
        if (source[done] || memcmp(source + done, source + done + 1, step - 1) != 0)
            memcpy(target + done, source + done, step);
    }
}

void *soft_pages_save(uint64_t base, uint64_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *saved = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (saved == MAP_FAILED)
        return NULL;
    copy_sparse(saved, soft_pointer(base), size);
    if (mmap(soft_pointer(base), size, PROT_NONE, flags | MAP_FIXED, -1, 0) != MAP_FAILED)
        return saved;
    munmap(saved, size);
    return NULL;
}

void soft_pages_restore(uint64_t base, uint64_t size, void *saved)
{
    mprotect(soft_pointer(base), size, PROT_READ | PROT_WRITE);
    copy_sparse(soft_pointer(base), saved, size);
    munmap(saved, size);
}

bool soft_pages_exist(uint64_t base, uint64_t size)
{
    uint64_t before = base % soft_page_size();
    return base + size >= base && msync(soft_pointer(base - before), before + size, MS_ASYNC) == 0;
}

bool soft_pages_touch(uint64_t base, uint64_t size, bool for_writing)
{
    int advice = for_writing ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    uint64_t before = base % soft_page_size();
    bool kernel_can = madvise(NULL, 0, advice) == 0;
    return soft_pages_exist(base, size) &&
           (!kernel_can || madvise(soft_pointer(base - before), before + size, advice) == 0);
}
