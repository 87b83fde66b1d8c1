#include "codec/wire/objects.h"

#include <criterion/criterion.h>

static size_t finished;

static bool stub_picks(enum vgpu_kind kind)
{
    return kind < VGPU_WORKER_PICKS;
}

static void count(struct vgpu_objects *objects, struct vgpu_object *object)
{
    (void)objects, (void)object;
    finished++;
}

static struct vgpu_objects objects = {
    .object_size = sizeof(struct vgpu_object), .picks = stub_picks, .fini = count};

static void fini(void)
{
    vgpu_objects_fini(&objects);
}

TestSuite(objects, .fini = fini);

static uint64_t pick(enum vgpu_kind kind, uint64_t parent, uint64_t context)
{
    struct vgpu_object *object = vgpu_objects_pick(&objects, 0, kind, parent, context);
    return object ? object->id : 0;
}

static uint64_t adopt(enum vgpu_kind kind, uint32_t slot, uint64_t parent, uint64_t context)
{
    struct vgpu_object *object =
        vgpu_objects_adopt(&objects, vgpu_id(0, kind, 0, slot), parent, context);
    return object ? object->id : 0;
}

static bool lives(uint64_t id)
{
    return vgpu_objects_find(&objects, id) != NULL;
}

Test(objects, only_the_very_id_finds_an_object)
{
    uint64_t old = pick(VGPU_STREAM, 0, 0);
    vgpu_objects_remove(&objects, old);
    uint64_t id = pick(VGPU_STREAM, 0, 0);
    cr_assert(lives(id) && !lives(old) && !lives(0));
    cr_assert_eq(id % 16, 0);
    for (int bit = 0; bit < 64; bit++)
        cr_assert(!lives(id ^ UINT64_C(1) << bit), "bit %d does not count", bit);
}

Test(objects, an_object_dies_with_its_parent_and_with_its_context)
{
    uint64_t first = pick(VGPU_CONTEXT, 0, 0), second = pick(VGPU_CONTEXT, 0, first);
    uint64_t library = pick(VGPU_LIBRARY, 0, first), kernel = pick(VGPU_KERNEL, library, first);
    uint64_t in_first = adopt(VGPU_FUNCTION, 2, kernel, first);
    uint64_t in_second = adopt(VGPU_FUNCTION, 1, kernel, second);
    uint64_t module = adopt(VGPU_MODULE, 0, in_second, first),
             stream = pick(VGPU_STREAM, 0, second);

    vgpu_objects_remove_owned(&objects, first);
    cr_assert(!lives(in_first) && finished == 1);
    vgpu_objects_remove(&objects, library);
    cr_assert(!lives(kernel) && !lives(in_second) && !lives(module) && finished == 5);
    vgpu_objects_remove(&objects, second);
    cr_assert(!lives(stream) && lives(first) && finished == 7);
}

Test(objects, the_limits_hold)
{
    cr_assert(adopt(VGPU_MODULE, VGPU_OBJECT_MAX - 1, 0, 0));
    cr_assert(!adopt(VGPU_MODULE, VGPU_OBJECT_MAX, 0, 0));
    cr_assert(!adopt(VGPU_STREAM, 0, 0, 0), "the peer picked an id that is this side's to pick");
    uint64_t last = 0;
    for (size_t i = 0; i < VGPU_OBJECT_MAX; i++)
        last = pick(VGPU_EVENT, 0, 0);
    cr_assert(last && !pick(VGPU_EVENT, 0, 0));
    vgpu_objects_remove(&objects, last);
    cr_assert(pick(VGPU_EVENT, 0, 0));
}

Test(objects, no_id_comes_round)
{
    uint64_t first = pick(VGPU_STREAM, 0, 0), id = first;
    for (uint32_t i = 0; i < 2 * VGPU_GENERATIONS; i++) {
        vgpu_objects_remove(&objects, id);
        id = pick(VGPU_STREAM, 0, 0);
        if (!id || id == first)
            cr_assert_fail("the id after %u is %#lx", i, id);
    }
    cr_assert_eq(objects.tables[0].used, 3);
}

/* It would fault if it looked at the others. */
Test(objects, removing_one_touches_only_what_it_owns)
{
    uint64_t graph = adopt(VGPU_GRAPH, 0, 0, 0), node = adopt(VGPU_NODE, 1, graph, 0);
    for (size_t i = 0; i < VGPU_OBJECTS_PER_PAGE; i++)
        pick(VGPU_EVENT, 0, 0);
    char *others = atomic_exchange(&objects.tables[0].pages[0], (char *)8);
    vgpu_objects_remove(&objects, graph);
    objects.tables[0].pages[0] = others;
    cr_assert_not(lives(node));
    cr_assert_eq(finished, 2);
}
