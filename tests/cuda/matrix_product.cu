/* Multiplies two matrices by tiles in static shared memory, on a grid of two dimensions. */
#include "tests/cuda/support/gpu.h"

/* No side is a multiple of the tile's, and all differ. */
enum {
    TILE = 16,
    ROWS = 70,
    INNER = 90,
    COLUMNS = 50
};

#ifdef __CUDACC__
extern "C" __global__ void multiply(const float *a, const float *b, float *product, int rows,
                                    int inner, int columns)
{
    __shared__ float tile_a[TILE][TILE], tile_b[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int base = 0; base < inner; base += TILE) {
        tile_a[y][x] = row < rows && base + x < inner ? a[row * inner + base + x] : 0;
        tile_b[y][x] = base + y < inner && column < columns ? b[(base + y) * columns + column] : 0;
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += tile_a[y][k] * tile_b[k][x];
        __syncthreads();
    }
    if (row < rows && column < columns)
        product[row * columns + column] = sum;
}
#endif

static float a[ROWS][INNER], b[INNER][COLUMNS], product[ROWS][COLUMNS];

/* Small multiples of 1/8, so that every sum is exact, fused or not and in any order. */
static float small_number(uint32_t *seed)
{
    return (float)(next_random(seed) % 129) / 8 - 8;
}

static void check_product(void)
{
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            float expected = 0;
            for (int k = 0; k < INNER; k++)
                expected += a[row][k] * b[k][column];
            EXPECT(product[row][column] == expected, "element %d, %d is %g, not %g", row, column,
                   product[row][column], expected);
        }
    }
}

int main(void)
{
    gpu_start();
    uint32_t seed = 3;
    for (int k = 0; k < INNER; k++) {
        for (int row = 0; row < ROWS; row++)
            a[row][k] = small_number(&seed);
        for (int column = 0; column < COLUMNS; column++)
            b[k][column] = small_number(&seed);
    }
    float *device_a = (float *)gpu_copy_of(a, sizeof a);
    float *device_b = (float *)gpu_copy_of(b, sizeof b);
    float *device_product = (float *)gpu_allocate(sizeof product);

    int rows = ROWS, inner = INNER, columns = COLUMNS;
    struct shape shape = {
        (COLUMNS + TILE - 1) / TILE, (ROWS + TILE - 1) / TILE, TILE, TILE, 0, NULL};
    LAUNCH(multiply, shape, device_a, device_b, device_product, rows, inner, columns);
    gpu_synchronize();
    gpu_download(product, device_product, sizeof product);

    check_product();
    gpu_free(device_a);
    gpu_free(device_b);
    gpu_free(device_product);
    return gpu_passed();
}
