#include "stub/cuda/api/kernel_table.h"

#include <search.h>
#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/core/context_state.h"

/* A guess at how many kernels a driver loads during a round trip to a far host. */
enum {
    LOADS_PER_ROUND_TRIP = 128
};

struct kernel_name {
    const char *name;
    uint64_t id;
    char text[];
};

static int by_name(const void *left, const void *right)
{
    const struct kernel_name *a = left, *b = right;
    return strcmp(a->name, b->name);
}

static struct vgpu_kernel_table *table_of(struct vgpu_item *owner)
{
    return vgpu_id_is(owner->base.id, VGPU_LIBRARY) ? &owner->library.kernels : &owner->functions;
}

/* A function goes with whatever first named it, which may be a graph's node. */
static uint64_t look_up(struct vgpu_item *owner, const char *name)
{
    pthread_mutex_lock(&vgpu_items.lock);
    struct kernel_name **node =
        tfind(&(struct kernel_name){.name = name}, &table_of(owner)->by_name, by_name);
    uint64_t id = node && vgpu_item_find(VGPU_FUNCTION, (*node)->id) ? (*node)->id : 0;
    pthread_mutex_unlock(&vgpu_items.lock);
    return id;
}

uint64_t vgpu_kernel_table_add(struct vgpu_item *owner, const char *name, uint64_t id,
                               unsigned total)
{
    size_t size = strlen(name) + 1;
    struct kernel_name *entry = malloc(sizeof *entry + size);
    if (!entry)
        return 0;
    *entry = (struct kernel_name){entry->text, id};
    memcpy(entry->text, name, size);
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_kernel_table *table = table_of(owner);
    struct kernel_name **node = tsearch(entry, &table->by_name, by_name);
    bool is_kept = node && *node == entry;
    if (node && !vgpu_item_find(VGPU_FUNCTION, (*node)->id))
        (*node)->id = id;
    id = node ? (*node)->id : 0;
    if (total && !table->misses++)
        table->total = total;
    pthread_mutex_unlock(&vgpu_items.lock);
    if (!is_kept)
        free(entry);
    return id;
}

struct vgpu_item *vgpu_kernel_create(struct vgpu_call *call, const struct vgpu_item *library,
                                     const char *name)
{
    struct vgpu_item *kernel = vgpu_item_create(call, VGPU_KERNEL, library->base.id);
    if (!kernel)
        return NULL;
    kernel->code.hosts = 1U << vgpu_call_host(call)->index;
    kernel->code.name = strdup(name);
    if (kernel->code.name)
        return kernel;
    vgpu_item_destroy(kernel->base.id);
    return NULL;
}

CUresult vgpu_kernel_table_name(struct vgpu_call *call, struct vgpu_item *library, const char *name,
                                const vgpuKernelInfo *described, uint32_t mark, uint64_t *id)
{
    *id = look_up(library, name);
    if (*id)
        return CUDA_SUCCESS;
    struct vgpu_item *kernel = vgpu_kernel_create(call, library, name);
    if (!kernel)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUkernel made;
    VGPU_CUDA_TRY(vgpu_item_created(kernel, &made,
                                    vgpu_post_vgpuNameKernel(call, kernel->base.id,
                                                             vgpu_handle_for(library->base.id),
                                                             name, described != NULL)));
    if (described)
        vgpu_kernel_info_adopt(call, made, described, mark);
    *id = vgpu_kernel_table_add(library, name, kernel->base.id, 0);
    return *id ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static void add_function(struct vgpu_call *call, struct vgpu_item *module,
                         const vgpuNamedKernel *found, uint32_t mark)
{
    call->message.parent = module->base.id;
    void *function = vgpu_unpack_handle(&call->coder, VGPU_FUNCTION, found->info.function);
    vgpu_kernel_info_adopt(call, function, &found->info, mark);
    if (function)
        vgpu_kernel_table_add(module, found->name, vgpu_id_of(function), 0);
}

/* What fails here is left to the program's own lookup. */
static void describe_all(struct vgpu_call *call, struct vgpu_item *owner)
{
    bool is_library = vgpu_id_is(owner->base.id, VGPU_LIBRARY);
    void *handle = vgpu_handle_for(owner->base.id);
    const vgpuNamedKernel *all = NULL;
    unsigned count = 0;
    uint32_t mark = vgpu_kernel_info_mark(vgpu_call_host(call));
    if (vgpu_wait_vgpuDescribeKernels(call, is_library ? handle : NULL, is_library ? NULL : handle,
                                      &all, &count) != CUDA_SUCCESS)
        return;
    for (unsigned i = 0; all && i < count && all[i].name; i++) {
        if (is_library)
            vgpu_kernel_table_name(call, owner, all[i].name, &all[i].info, mark, &(uint64_t){0});
        else
            add_function(call, owner, &all[i], mark);
    }
}

/* It says so only once. */
static bool is_worth_describing(struct vgpu_kernel_table *table)
{
    pthread_mutex_lock(&vgpu_items.lock);
    bool is_worth = table->total && table->total <= (uint64_t)table->misses * LOADS_PER_ROUND_TRIP;
    if (is_worth)
        table->total = 0;
    pthread_mutex_unlock(&vgpu_items.lock);
    return is_worth;
}

uint64_t vgpu_kernel_table_find(struct vgpu_call *call, struct vgpu_item *owner, const char *name)
{
    uint64_t id = look_up(owner, name);
    if (id || vgpu_process.settings.sync || !vgpu_context_is_sound(call->thread->current) ||
        !is_worth_describing(table_of(owner)))
        return id;
    describe_all(call, owner);
    return look_up(owner, name);
}

void vgpu_kernel_table_fini(struct vgpu_kernel_table *table)
{
    tdestroy(table->by_name, free);
}
