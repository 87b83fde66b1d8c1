/* What NVIDIA's headers make of their features for recent GPUs. One block of 128 threads runs each.
 */
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;

#pragma nv_diag_suppress static_var_with_dynamic_init

/* Reverses 128 words twice over: through a barrier, and then through a pipeline. */
extern "C" __global__ void stage(int *data)
{
    __shared__ alignas(16) int staged[128];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    cg::thread_block block = cg::this_thread_block();
    if (threadIdx.x == 0)
        init(&barrier, blockDim.x);
    block.sync();
    cuda::memcpy_async(block, staged, data, cuda::aligned_size_t<16>(sizeof staged), barrier);
    barrier.arrive_and_wait();
    data[128 + threadIdx.x] = staged[127 - threadIdx.x];
    barrier.arrive_and_wait();

    cuda::pipeline<cuda::thread_scope_thread> pipeline = cuda::make_pipeline();
    cuda::memcpy_async(&staged[threadIdx.x], &data[128 + threadIdx.x], sizeof(int), pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    block.sync();
    data[256 + threadIdx.x] = staged[127 - threadIdx.x];
}

/* Tiles of more than a warp meet in reserved shared memory. */
extern "C" __global__ void sum_wide_tiles(int *data)
{
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    data[threadIdx.x] = cg::reduce(tile, (int)threadIdx.x, cg::plus<int>());
}
