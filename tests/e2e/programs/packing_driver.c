/* The software device, but small allocations are packed into blocks of 2 MiB, as NVIDIA's driver
 * packs them. For one thread, and one block that has room. */
#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))
#define NEXT(symbol) ((__typeof__(symbol) *)dlsym(RTLD_NEXT, #symbol))

enum {
    BLOCK_BYTES = 2 << 20,
    PIECES = 4,
    PIECE_BYTES = BLOCK_BYTES / PIECES,
    BLOCK_MAX = 16,
};

static struct block {
    CUdeviceptr base;
    unsigned given, live;
} blocks[BLOCK_MAX];
static size_t block_count;

EXPORTED CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    if (bytesize > PIECE_BYTES || block_count == BLOCK_MAX)
        return NEXT(cuMemAlloc_v2)(dptr, bytesize);
    struct block *block = block_count ? &blocks[block_count - 1] : NULL;
    if (!block || !block->live || block->given == PIECES) {
        block = &blocks[block_count++];
        CUresult result = NEXT(cuMemAlloc_v2)(&block->base, BLOCK_BYTES);
        if (result != CUDA_SUCCESS)
            return result;
    }
    *dptr = block->base + (size_t)PIECE_BYTES * block->given++;
    block->live++;
    return CUDA_SUCCESS;
}

EXPORTED CUresult cuMemFree(CUdeviceptr dptr)
{
    for (struct block *block = blocks; block < blocks + block_count; block++) {
        if (block->live && dptr - block->base < BLOCK_BYTES)
            return --block->live ? CUDA_SUCCESS : NEXT(cuMemFree_v2)(block->base);
    }
    return NEXT(cuMemFree_v2)(dptr);
}
