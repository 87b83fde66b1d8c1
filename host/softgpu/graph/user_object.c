/* User objects, whose destructors run on the callback thread. */
#include <limits.h>
#include <stdlib.h>

#include "host/softgpu/driver/callback.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/graph/graph.h"

struct soft_user_object {
    struct soft_callback callback;
    CUuserObject handle;
    CUhostFn destroy;
    void *data;
    atomic_uint_least64_t references;
    uint64_t of_program; /* those of them that no graph holds */
};

static void call_destructor(struct soft_callback *callback)
{
    struct soft_user_object *object = VGPU_OWNER(callback, struct soft_user_object, callback);
    soft_lock();
    soft_handle_close(SOFT_USER_OBJECT, object->handle);
    soft_unlock();
    object->destroy(object->data);
    free(object);
}

static void release(struct soft_user_object *object, uint64_t count)
{
    if (count && atomic_fetch_sub(&object->references, count) == count)
        soft_callback_post(&object->callback);
}

/* False once its destructor is on the way. */
static bool retain(struct soft_user_object *object, uint64_t count)
{
    uint64_t seen = object->references;
    while (seen && !atomic_compare_exchange_weak(&object->references, &seen, seen + count))
        continue;
    return seen != 0;
}

bool soft_holdings_copy(struct soft_holdings *to, const struct soft_holdings *from)
{
    for (size_t i = 0; i < from->count; i++) {
        if (!SOFT_APPEND(to->items, to->count, from->items[i]))
            return false;
        retain(from->items[i].object, from->items[i].count);
    }
    return true;
}

void soft_holdings_release(struct soft_holdings *holdings)
{
    for (size_t i = 0; i < holdings->count; i++)
        release(holdings->items[i].object, holdings->items[i].count);
    free(holdings->items);
    *holdings = (struct soft_holdings){0};
}

static CUresult find(CUuserObject handle, unsigned count, struct soft_user_object **object)
{
    *object = soft_handle_find(SOFT_USER_OBJECT, handle);
    SOFT_REQUIRE(*object && count && count <= INT_MAX);
    return CUDA_SUCCESS;
}

static struct soft_holding *holding_of(const struct soft_graph *graph,
                                       const struct soft_user_object *object)
{
    for (size_t i = 0; i < graph->objects.count; i++)
        if (graph->objects.items[i].object == object)
            return &graph->objects.items[i];
    return NULL;
}

CUresult cuUserObjectCreate(CUuserObject *object_out, void *ptr, CUhostFn destroy,
                            unsigned int initialRefcount, unsigned int flags)
{
    SOFT_ENTER();
    SOFT_REQUIRE(object_out && destroy && initialRefcount && initialRefcount <= INT_MAX &&
                 flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    SOFT_TRY(soft_callbacks_start());
    struct soft_user_object *object = malloc(sizeof *object);
    CUuserObject handle = soft_handle_open(SOFT_USER_OBJECT, object);
    if (!object || !handle) {
        free(object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *object = (struct soft_user_object){{.run = call_destructor}, handle,         destroy, ptr,
                                        initialRefcount,          initialRefcount};
    *object_out = handle;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRetain(CUuserObject object, unsigned int count)
{
    SOFT_ENTER();
    struct soft_user_object *found;
    SOFT_TRY(find(object, count, &found));
    SOFT_REQUIRE(retain(found, count));
    found->of_program += count;
    return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned int count)
{
    SOFT_ENTER();
    struct soft_user_object *found;
    SOFT_TRY(find(object, count, &found));
    SOFT_REQUIRE(count <= found->of_program);
    found->of_program -= count;
    release(found, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned int count,
                                 unsigned int flags)
{
    SOFT_ENTER_GRAPH(holder, graph);
    struct soft_user_object *found;
    SOFT_TRY(find(object, count, &found));
    bool moves = flags == CU_GRAPH_USER_OBJECT_MOVE;
    SOFT_REQUIRE(moves ? count <= found->of_program : flags == 0);
    struct soft_holdings *holdings = &holder->objects;
    SOFT_NEED_MEMORY(soft_make_room(&holdings->items, holdings->count, sizeof *holdings->items));
    SOFT_REQUIRE(moves || retain(found, count));
    found->of_program -= moves ? count : 0;
    struct soft_holding *holding = holding_of(holder, found);
    if (holding)
        holding->count += count;
    else
        holdings->items[holdings->count++] = (struct soft_holding){found, count};
    return CUDA_SUCCESS;
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned int count)
{
    SOFT_ENTER_GRAPH(holder, graph);
    struct soft_user_object *found;
    SOFT_TRY(find(object, count, &found));
    struct soft_holding *holding = holding_of(holder, found);
    SOFT_REQUIRE(holding && count <= holding->count);
    holding->count -= count;
    if (!holding->count)
        *holding = holder->objects.items[--holder->objects.count];
    release(found, count);
    return CUDA_SUCCESS;
}
