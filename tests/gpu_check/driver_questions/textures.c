/* Textures and arrays. */
#include "tests/gpu_check/driver_questions/question.h"

#define READING(declaration, object)                                                               \
    PREAMBLE declaration ".visible .entry k(.param .u64 word, .param .u64 object) {\n"             \
                         ".reg .u64 a, o; .reg .u32 r<4>; .reg .f32 x; mov.f32 x, 0f3f000000;\n"   \
                         "ld.param.u64 a, [word]; ld.param.u64 o, [object];\n"                     \
                         "tex.2d.v4.u32.f32 {r0, r1, r2, r3}, [" object ", {x, x}];\n"             \
                         "st.u32 [a], r0; ret; }\n"

static CUarray filled(CUarray array, uint32_t value)
{
    CUDA_ARRAY_DESCRIPTOR shape;
    NEED(cuArrayGetDescriptor(&shape, array));
    uint32_t *values = ordinary(4 * shape.Width * shape.Height);
    for (size_t i = 0; i < shape.Width * shape.Height; i++)
        values[i] = value;
    NEED(cuMemcpy2D(&(CUDA_MEMCPY2D){.srcMemoryType = CU_MEMORYTYPE_HOST,
                                     .srcHost = values,
                                     .srcPitch = 4 * shape.Width,
                                     .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                                     .dstArray = array,
                                     .WidthInBytes = 4 * shape.Width,
                                     .Height = shape.Height}));
    return array;
}

QUESTION(textures, level, "Which level does a plain read use, with a bias and a clamp of 1?")
{
    CUDA_ARRAY3D_DESCRIPTOR shape = {8, 8, 0, CU_AD_FORMAT_UNSIGNED_INT32, 1, 0};
    CUDA_RESOURCE_DESC resource = {.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY};
    CUDA_TEXTURE_DESC sampling = {.flags = CU_TRSF_READ_AS_INTEGER | CU_TRSF_NORMALIZED_COORDINATES,
                                  .mipmapLevelBias = 1,
                                  .minMipmapLevelClamp = 1,
                                  .maxMipmapLevelClamp = 2};
    CUtexObject texture;
    uint32_t *word = pinned(4);
    NEED(cuMipmappedArrayCreate(&resource.res.mipmap.hMipmappedArray, &shape, 3));
    for (unsigned level = 0; level < 3; level++) {
        CUarray array;
        NEED(cuMipmappedArrayGetLevel(&array, resource.res.mipmap.hMipmappedArray, level));
        filled(array, level);
    }
    NEED(cuTexObjectCreate(&texture, &resource, &sampling, NULL));
    NEED(cuLaunchKernel(compile(READING("", "o")), 1, 1, 1, 1, 1, 1, 0, NULL,
                        (void *[]){&word, &texture}, NULL));
    NEED(cuCtxSynchronize());
    say("level %u", *word);
}

QUESTION(textures, reference_in_a_graph, "Does a graph read what was bound then, or is bound now?")
{
    CUfunction kernel = compile(READING(".global .texref t;\n", "t"));
    CUstream stream = new_stream();
    CUmodule module;
    CUtexref reference;
    CUgraph graph;
    CUgraphExec exec;
    uint32_t *word = pinned(4);
    NEED(cuFuncGetModule(&module, kernel));
    NEED(cuModuleGetTexRef(&reference, module, "t"));
    NEED(cuTexRefSetFlags(reference, CU_TRSF_READ_AS_INTEGER));
    NEED(cuTexRefSetArray(reference, filled(new_array(0), 1), CU_TRSA_OVERRIDE_FORMAT));
    NEED(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NEED(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &word}, NULL));
    NEED(cuStreamEndCapture(stream, &graph));
    NEED(cuGraphInstantiate(&exec, graph, 0));
    NEED(cuTexRefSetArray(reference, filled(new_array(0), 2), CU_TRSA_OVERRIDE_FORMAT));
    NEED(cuGraphLaunch(exec, stream));
    NEED(cuStreamSynchronize(stream));
    say("%s", *word == 1 ? "then" : *word == 2 ? "now" : "neither");
}

QUESTION_WITH(ALONE, textures, tiles,
              "Does mapping wait for its stream, and do mapped tiles count?")
{
    CUarray array = new_array(CUDA_ARRAY3D_DEFERRED_MAPPING);
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
    CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_DEVICE,
                                .allocFlags.usage = CU_MEM_CREATE_USAGE_TILE_POOL};
    CUarrayMapInfo mapping = {.resourceType = CU_RESOURCE_TYPE_ARRAY,
                              .resource.array = array,
                              .memOperationType = CU_MEM_OPERATION_TYPE_MAP,
                              .deviceBitMask = 1};
    CUstream stream = new_stream();
    size_t before, after, all;
    NEED(cuArrayGetMemoryRequirements(&needs, array, 0));
    NEED(cuMemCreate(&mapping.memHandle.memHandle, (needs.size / (32 * MIB) + 1) * 32 * MIB, &kind,
                     0));
    hold(stream, BY_HOST_FUNCTION);
    say_if_waited(cuMemMapArrayAsync(&mapping, 1, stream));
    release();
    NEED(cuStreamSynchronize(stream));
    NEED(cuMemGetInfo(&before, &all));
    NEED(cuMemRelease(mapping.memHandle.memHandle));
    NEED(cuMemGetInfo(&after, &all));
    say("a released pool counts: %s", yes_or_no(after < before + 16 * MIB));
}
