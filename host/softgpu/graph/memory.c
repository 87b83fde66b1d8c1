/* The memory of allocation nodes. While it is allocated, that counts as one more hold on it. */
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/graph/graph.h"

static struct soft_usage usages[SOFT_DEVICES_MAX];
/* To a program, graphs use all that is reserved for them, until it is trimmed. */
static uint64_t held_highs[SOFT_DEVICES_MAX];

struct change {
    struct soft_region *region;
    bool dormant;
};

static void hold(struct soft_region *region)
{
    region->references++;
    region->holders++;
}

void soft_graph_memory_drop(struct soft_region *region)
{
    if (region && --region->holders == 0)
        soft_region_remove(region->base, region->id);
    soft_region_drop(region);
}

CUresult soft_graph_memory_create(const CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params,
                                  struct soft_region **region)
{
    SOFT_REQUIRE(params->bytesize && !params->poolProps.handleTypes);
    SOFT_TRY(soft_pool_check_properties(&params->poolProps));
    CUdevice device = params->poolProps.location.id;
    unsigned access = 0;
    SOFT_TRY(soft_apply_access(&access, params->accessDescs, params->accessDescCount));
    struct soft_region wanted = {
        .size = params->bytesize,
        .kind = SOFT_OF_GRAPH,
        .owner.device = device,
        .access = soft_access_with(access, device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE),
        .holders = 1,
        .dormant = true,
        .freed = true};
    SOFT_TRY(soft_region_add(&wanted, false));
    *region = soft_region_find(wanted.base);
    return CUDA_SUCCESS;
}

CUresult soft_graph_memory_find(uint64_t address, struct soft_region **region)
{
    SOFT_WITH_REGION(found, address);
    SOFT_REQUIRE(found && found->kind == SOFT_OF_GRAPH && found->base == address);
    unsigned holders = found->holders;
    while (holders && !atomic_compare_exchange_weak(&found->holders, &holders, holders + 1))
        continue;
    SOFT_REQUIRE(holders);
    found->references++;
    *region = found;
    return CUDA_SUCCESS;
}

static void run_change(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    const struct change *change = data;
    change->region->dormant = change->dormant;
}

static void finish_change(const void *data)
{
    soft_graph_memory_drop(((const struct change *)data)->region);
}

/* Takes over a hold. */
static CUresult submit(struct change change, struct soft_stream *stream)
{
    struct soft_work work = {
        .run = run_change, .finish = finish_change, .data = &change, .data_size = sizeof change};
    if (stream)
        return soft_submit(stream, &work, NULL);
    run_change(&change, NULL, NULL);
    finish_change(&change);
    return CUDA_SUCCESS;
}

/* If it is allocated already, it stays so: that is a free and a new allocation in one. */
CUresult soft_graph_memory_allocate(struct soft_region *region, struct soft_stream *stream)
{
    CUdevice device = region->owner.device;
    if (region->freed) {
        SOFT_TRY(soft_usage_take(&usages[device], device, region->size, UINT64_MAX));
        if (held_highs[device] < usages[device].reserved)
            held_highs[device] = usages[device].reserved;
        region->freed = false;
        hold(region);
    }
    hold(region);
    return submit((struct change){region, false}, stream);
}

CUresult soft_graph_memory_free(struct soft_region *region, struct soft_stream *stream)
{
    SOFT_REQUIRE(!region->freed);
    region->freed = true;
    usages[region->owner.device].used -= region->size;
    return submit((struct change){region, true}, stream);
}

/* Follows a launch, in the bytes that each device would have in use. */
static CUresult rehearse(const struct soft_graph *graph, uint64_t *used)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->order[i];
        const struct soft_region *region = node->action->memory;
        if (soft_node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH)
            SOFT_TRY(rehearse(node->child, used));
        if (!region)
            continue;
        CUdevice device = region->owner.device;
        if (soft_node_type(node) == CU_GRAPH_NODE_TYPE_MEM_FREE)
            used[device] -= used[device] < region->size ? used[device] : region->size;
        else if (region->freed)
            used[device] += region->size;
        SOFT_TRY(soft_usage_reserve(&usages[device], device, used[device], UINT64_MAX));
    }
    return CUDA_SUCCESS;
}

CUresult soft_graph_memory_reserve(const struct soft_graph *graph)
{
    uint64_t used[SOFT_DEVICES_MAX];
    for (size_t i = 0; i < SOFT_DEVICES_MAX; i++)
        used[i] = usages[i].used;
    return rehearse(graph, used);
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(device));
    soft_usage_trim(&usages[device], device, 0);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(device));
    const struct soft_usage *usage = &usages[device];
    const uint64_t amounts[] = {usage->reserved, held_highs[device], usage->reserved,
                                usage->reserved_high};
    SOFT_REQUIRE(value && attr < VGPU_COUNT(amounts));
    *(uint64_t *)value = amounts[attr];
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(device));
    SOFT_REQUIRE(value && *(uint64_t *)value == 0);
    if (attr == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)
        held_highs[device] = usages[device].reserved;
    else if (attr == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
        usages[device].reserved_high = usages[device].reserved;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}
