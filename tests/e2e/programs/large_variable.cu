/* More than the quota of quota.h, in an image of a few hundred bytes. */
__device__ float table[25][1 << 20];

extern "C" __global__ void touch(unsigned row)
{
    table[row][threadIdx.x]++;
}
