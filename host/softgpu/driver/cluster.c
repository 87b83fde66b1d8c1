#include "host/softgpu/driver/cluster.h"

#include <limits.h>
#include <string.h>

#include "host/softgpu/driver/stream.h"

enum {
    PORTABLE_BLOCKS = 8,
    MOST_BLOCKS = 16,
};

#define misconfigured(...) soft_refuse(CUDA_ERROR_INVALID_CLUSTER_SIZE, __VA_ARGS__)

#define ABSENT "the %s has no clusters; set VGPU_SOFT_MODEL to h100 or b200"

static CUresult check_supported(void)
{
    if (soft_has_clusters(&soft_settings.model))
        return CUDA_SUCCESS;
    return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, ABSENT, soft_settings.model.name);
}

/* More than MOST_BLOCKS if it is large, so that it can't overflow. */
static unsigned blocks_in(const uint32_t dims[3])
{
    unsigned blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        blocks *= dims[axis] <= MOST_BLOCKS ? dims[axis] : MOST_BLOCKS + 1;
    return blocks;
}

static bool is_given(const uint32_t dims[3])
{
    return dims[0] || dims[1] || dims[2];
}

static bool divides(const uint32_t part[3], const uint32_t whole[3])
{
    return blocks_in(part) && !(whole[0] % part[0] || whole[1] % part[1] || whole[2] % part[2]);
}

CUresult soft_cluster_set(struct soft_cluster *cluster, CUlaunchAttributeID id,
                          const CUlaunchAttributeValue *value)
{
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE) {
        cluster->policy = value->clusterSchedulingPolicyPreference;
        SOFT_REQUIRE(cluster->policy <= CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
    } else if (id == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION) {
        memcpy(cluster->preferred, &value->preferredClusterDim, sizeof cluster->preferred);
    } else {
        uint32_t *dims = memcpy(cluster->dims, &value->clusterDim, sizeof cluster->dims);
        /* All zeros is no cluster, which is how cuBLAS launches plain kernels on a B200. */
        if (is_given(dims) && !blocks_in(dims))
            return misconfigured("a cluster of %u x %u x %u blocks is empty; make each at least 1",
                                 dims[0], dims[1], dims[2]);
    }
    return CUDA_SUCCESS;
}

CUresult soft_cluster_check_attribute(const struct soft_view *view, CUfunction_attribute attribute,
                                      int value)
{
    if (attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH &&
        is_given(view->function->required_cluster))
        return soft_refuse(CUDA_ERROR_NOT_PERMITTED, "kernel %.200s was built for one cluster size",
                           view->function->name);
    SOFT_REQUIRE(value >= 0);
    SOFT_REQUIRE(attribute != CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE ||
                 value <= CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING);
    return value ? check_supported() : CUDA_SUCCESS;
}

static void read_required(const struct soft_view *view, uint32_t dims[3])
{
    for (unsigned axis = 0; axis < 3; axis++)
        dims[axis] = soft_attribute(view, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis);
}

static unsigned within_bounds(const struct soft_view *view, unsigned blocks)
{
    unsigned bound = view->function->max_cluster_blocks;
    return bound && bound < blocks ? bound : blocks;
}

static unsigned most_blocks(const struct soft_view *view)
{
    bool is_large = soft_attribute(view, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    return within_bounds(view, is_large ? MOST_BLOCKS : PORTABLE_BLOCKS);
}

/* Settles the size from the function's and the launch's. It is zeros if neither has one. */
static CUresult resolve(const struct soft_view *view, const struct soft_cluster *cluster,
                        unsigned most, struct vgpu_error *error, uint32_t dims[3])
{
    const struct soft_model *model = &soft_settings.model;
    const char *name = view->function->name;
    CUresult bad = CUDA_ERROR_INVALID_CLUSTER_SIZE;
    read_required(view, dims);
    if (!is_given(dims))
        memcpy(dims, cluster->dims, sizeof cluster->dims);
    else if (is_given(cluster->dims) && memcmp(dims, cluster->dims, sizeof cluster->dims) != 0)
        return vgpu_fail(error, bad, "kernel %.200s needs clusters of %u x %u x %u blocks", name,
                         dims[0], dims[1], dims[2]);
    if (!is_given(dims) && view->function->needs_cluster)
        return vgpu_fail(error, bad, "kernel %.200s needs a cluster size; give it one", name);
    if (blocks_in(dims) > 1 && !soft_has_clusters(model))
        return vgpu_fail(error, model->setting ? bad : CUDA_ERROR_NOT_SUPPORTED, ABSENT,
                         model->name);
    if (is_given(dims) && (!blocks_in(dims) || blocks_in(dims) > most))
        return vgpu_fail(error, bad,
                         "kernel %.200s takes clusters of 1 to %u blocks, not %u x %u x %u", name,
                         most, dims[0], dims[1], dims[2]);
    return CUDA_SUCCESS;
}

static unsigned resident_clusters(const struct soft_view *view, const struct soft_shape *shape,
                                  unsigned blocks)
{
    uint64_t threads = (uint64_t)shape->block[0] * shape->block[1] * shape->block[2];
    unsigned clusters = 0;
    if (!threads || threads > SOFT_THREADS_PER_BLOCK || blocks > MOST_BLOCKS)
        return 0;
    unsigned each = (unsigned)soft_resident_blocks(view, (uint32_t)threads, shape->dynamic_shared);
    for (int gpc = 0; gpc < SOFT_GPCS_MAX; gpc++)
        clusters += soft_settings.model.gpcs[gpc] * each / blocks;
    return clusters;
}

CUresult soft_cluster_check(const struct soft_view *view, const struct soft_shape *shape,
                            const struct soft_cluster *cluster, bool cooperative)
{
    uint32_t dims[3];
    const uint32_t *grid = shape->grid, *preferred = cluster->preferred;
    struct vgpu_error error;
    CUresult result = resolve(view, cluster, most_blocks(view), &error, dims);
    if (result != CUDA_SUCCESS)
        return soft_refuse(result, "%s", error.text);
    if (!is_given(dims))
        return CUDA_SUCCESS;
    if (!divides(dims, grid))
        return misconfigured("a grid of %u x %u x %u is no multiple of its cluster, %u x %u x %u",
                             grid[0], grid[1], grid[2], dims[0], dims[1], dims[2]);
    if (is_given(preferred) && (!divides(dims, preferred) || !divides(preferred, grid) ||
                                blocks_in(preferred) > within_bounds(view, MOST_BLOCKS)))
        return misconfigured("a preferred cluster must be a multiple of the regular one, divide "
                             "the grid, and have at most %u blocks",
                             within_bounds(view, MOST_BLOCKS));
    unsigned blocks = blocks_in(dims);
    if (blocks > 1 && view->function->kernel->waits_for_cluster && !soft_settings.is_dry_run)
        return soft_refuse(
            CUDA_ERROR_NOT_SUPPORTED,
            "%.200s has a barrier across the blocks of a cluster; it needs a real GPU",
            view->function->name);
    bool fits =
        !cooperative || blocks == 1 ||
        (uint64_t)grid[0] * grid[1] * grid[2] / blocks <= resident_clusters(view, shape, blocks);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
}

static CUresult enter_query(const int *out, CUfunction handle, const CUlaunchConfig *config,
                            struct soft_view *view)
{
    struct soft_stream *stream;
    struct soft_function *function;
    SOFT_REQUIRE(out && config && (config->attrs || !config->numAttrs));
    SOFT_TRY(soft_stream_find(config->hStream, &stream));
    SOFT_TRY(soft_function_or_kernel(handle, stream->context, &function));
    SOFT_TRY(check_supported());
    return soft_view_function(function, view);
}

/* cuBLAS 13.11 fails unless it gets an answer for no function. Only the shape limits it then. */
static CUresult count_for_shape(int *clusters, const CUlaunchConfig *config)
{
    const struct soft_model *model = &soft_settings.model;
    struct soft_stream *stream;
    struct soft_cluster cluster = {0};
    SOFT_REQUIRE(clusters && config && (config->attrs || !config->numAttrs));
    SOFT_TRY(soft_stream_find(config->hStream, &stream));
    SOFT_TRY(check_supported());
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            SOFT_TRY(soft_cluster_set(&cluster, config->attrs[i].id, &config->attrs[i].value));
    uint64_t blocks = blocks_in(cluster.dims), bytes = config->sharedMemBytes;
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    SOFT_REQUIRE(blocks && threads && threads <= SOFT_THREADS_PER_BLOCK);
    uint64_t each = VGPU_MIN(model->blocks, model->threads / ptx_align(threads, PTX_WARP_SIZE));
    if (bytes)
        each = VGPU_MIN(each, model->shared_bytes / (bytes + model->reserved_shared));
    *clusters = 0;
    for (int gpc = 0; gpc < SOFT_GPCS_MAX && blocks <= MOST_BLOCKS; gpc++)
        *clusters += (int)(model->gpcs[gpc] * each / blocks);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int *numClusters, CUfunction func,
                                      const CUlaunchConfig *config)
{
    SOFT_ENTER();
    if (!func)
        return count_for_shape(numClusters, config);
    struct soft_view view;
    struct soft_cluster cluster = {0};
    uint32_t dims[3];
    SOFT_TRY(enter_query(numClusters, func, config, &view));
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            SOFT_TRY(soft_cluster_set(&cluster, config->attrs[i].id, &config->attrs[i].value));
    /* cuBLAS and cuDNN try sizes up to 32, and cuDNN crashes unless it is told that none fit. */
    unsigned most = most_blocks(&view) < MOST_BLOCKS ? most_blocks(&view) : UINT_MAX;
    SOFT_TRY(resolve(&view, &cluster, most, NULL, dims));
    if (!blocks_in(dims))
        return misconfigured("cuOccupancyMaxActiveClusters needs a cluster size; give it one");
    struct soft_shape shape = soft_shape_of(config);
    *numClusters = (int)resident_clusters(&view, &shape, blocks_in(dims));
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *clusterSize, CUfunction func,
                                            const CUlaunchConfig *config)
{
    SOFT_ENTER();
    struct soft_view view;
    uint32_t dims[3];
    SOFT_TRY(enter_query(clusterSize, func, config, &view));
    read_required(&view, dims);
    unsigned blocks = blocks_in(dims) ? blocks_in(dims) : most_blocks(&view);
    struct soft_shape shape = soft_shape_of(config);
    *clusterSize = resident_clusters(&view, &shape, blocks) ? (int)blocks : 0;
    return CUDA_SUCCESS;
}
