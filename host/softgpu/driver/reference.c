#include "host/softgpu/driver/reference.h"

#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/function.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/driver/texture.h"

enum {
    FLAGS = CU_TRSF_READ_AS_INTEGER | CU_TRSF_NORMALIZED_COORDINATES |
            CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION,
};

struct reference {
    void *handle;
    enum soft_kind kind;
    struct soft_owner owner;
    CUmodule module;              /* this and the next are null if the program created it */
    struct soft_texels *variable; /* with no levels until it is bound */
    bool is_bound;
    CUDA_RESOURCE_DESC resource;
    CUDA_TEXTURE_DESC sampling;
    CUarray_format format;
    unsigned channels;
};

/* Declares `reference`, to read. */
#define ENTER_REFERENCE(kind, handle)                                                              \
    SOFT_ENTER_CONTEXT(context);                                                                   \
    struct reference *reference = soft_handle_find((kind), (handle));                              \
    SOFT_REQUIRE(reference)

/* Declares `draft`, to change and then commit. */
#define ENTER_DRAFT(kind, handle)                                                                  \
    SOFT_ENTER_CONTEXT(context);                                                                   \
    struct reference draft;                                                                        \
    SOFT_TRY(begin((kind), (handle), &draft))

bool soft_reference_view(uint64_t context_id, uint64_t address, struct soft_texels *texels)
{
    SOFT_WITH_REGION(region, address);
    if (!region || !region->is_reference || region->base != address ||
        region->owner.id != context_id)
        return false;
    memcpy(texels, soft_pointer(address), sizeof *texels);
    return texels->level_count;
}

static void destroy(struct reference *reference)
{
    soft_handle_close(reference->kind, reference->handle);
    free(reference);
}

/* No context has the id 0. */
static void destroy_those_of(CUmodule module, uint64_t context_id)
{
    for (enum soft_kind kind = SOFT_TEXTURE_REFERENCE; kind <= SOFT_SURFACE_REFERENCE; kind++) {
        uint32_t cursor = 0;
        for (struct reference *each; (each = soft_handle_next(kind, &cursor));)
            if ((module && each->module == module) || each->owner.id == context_id)
                destroy(each);
    }
}

void soft_references_unload(CUmodule module)
{
    destroy_those_of(module, 0);
}

void soft_references_forget(uint64_t context_id)
{
    destroy_those_of(NULL, context_id);
}

/* `handle` is the address of a CUtexref or a CUsurfref. */
static CUresult create(struct reference made, void *handle)
{
    struct reference *reference = malloc(sizeof *reference);
    made.handle = soft_handle_open(made.kind, reference);
    if (!reference || !made.handle) {
        free(reference);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    made.format = CU_AD_FORMAT_FLOAT;
    made.channels = 1;
    *reference = made;
    memcpy(handle, &made.handle, sizeof made.handle);
    return CUDA_SUCCESS;
}

static CUresult get(enum soft_kind kind, CUmodule of, const char *name, void *handle)
{
    const struct soft_module *module = soft_handle_find(SOFT_MODULE, of);
    SOFT_TRY(module ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE);
    SOFT_REQUIRE(handle && name);
    uint32_t index, cursor = 0;
    if (!ptx_find_variable(module->program, name,
                           kind == SOFT_TEXTURE_REFERENCE ? PTX_TEXREF : PTX_SURFREF, &index))
        return CUDA_ERROR_NOT_FOUND;
    struct soft_texels *variable = soft_pointer(module->addresses[index]);
    for (const struct reference *known; (known = soft_handle_next(kind, &cursor));) {
        if (known->variable == variable) {
            memcpy(handle, &known->handle, sizeof known->handle);
            return CUDA_SUCCESS;
        }
    }
    return create(
        (struct reference){
            .kind = kind, .owner = module->owner, .module = of, .variable = variable},
        handle);
}

/* Kernels that were launched before must see it as it was, so this waits for them. */
static CUresult begin(enum soft_kind kind, const void *handle, struct reference *draft)
{
    const struct reference *reference = soft_handle_find(kind, handle);
    if (reference && reference->variable && reference->is_bound)
        SOFT_TRY(
            soft_synchronize_implicitly(soft_handle_find(SOFT_CONTEXT, reference->owner.handle)));
    reference = soft_handle_find(kind, handle);
    SOFT_REQUIRE(reference);
    *draft = *reference;
    return CUDA_SUCCESS;
}

static CUresult describe(const struct reference *reference, struct soft_texels *texels)
{
    return soft_texels_describe(
        &reference->resource,
        reference->kind == SOFT_TEXTURE_REFERENCE ? &reference->sampling : NULL, texels);
}

/* What it was bound to may have been freed, which leaves it unbound. */
static CUresult commit(struct reference *draft)
{
    struct soft_texels texels = {0};
    if (draft->is_bound && describe(draft, &texels) != CUDA_SUCCESS) {
        draft->is_bound = false;
        texels.level_count = 0;
    }
    if (draft->variable)
        *draft->variable = texels;
    *(struct reference *)soft_handle_find(draft->kind, draft->handle) = *draft;
    return CUDA_SUCCESS;
}

static CUresult bind_to(struct reference *draft, CUDA_RESOURCE_DESC resource)
{
    struct soft_texels texels;
    draft->resource = resource;
    SOFT_TRY(describe(draft, &texels));
    draft->is_bound = true;
    draft->format = texels.format;
    draft->channels = texels.channels;
    return commit(draft);
}

static bool is_bound_to(const struct reference *reference, CUresourcetype type)
{
    return reference->is_bound && reference->resource.resType == type;
}

CUresult cuModuleGetTexRef(CUtexref *pTexRef, CUmodule hmod, const char *name)
{
    SOFT_ENTER();
    return get(SOFT_TEXTURE_REFERENCE, hmod, name, pTexRef);
}

CUresult cuModuleGetSurfRef(CUsurfref *pSurfRef, CUmodule hmod, const char *name)
{
    SOFT_ENTER();
    return get(SOFT_SURFACE_REFERENCE, hmod, name, pSurfRef);
}

CUresult cuTexRefCreate(CUtexref *pTexRef)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pTexRef);
    return create((struct reference){.kind = SOFT_TEXTURE_REFERENCE, .owner = context->owner},
                  pTexRef);
}

CUresult cuTexRefDestroy(CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(!reference->module);
    destroy(reference);
    return CUDA_SUCCESS;
}

/* A kernel can use all of its module's references anyway. */
CUresult cuParamSetTexRef(CUfunction hfunc, int texunit, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_TRY(soft_function_find(hfunc, &(struct soft_function *){0}));
    SOFT_REQUIRE(texunit == CU_PARAM_TR_DEFAULT && reference->module);
    return CUDA_SUCCESS;
}

CUresult cuSurfRefSetArray(CUsurfref hSurfRef, CUarray hArray, unsigned int Flags)
{
    ENTER_DRAFT(SOFT_SURFACE_REFERENCE, hSurfRef);
    SOFT_REQUIRE(Flags == 0);
    return bind_to(&draft, (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_ARRAY, {.array = {hArray}}, 0});
}

CUresult cuSurfRefGetArray(CUarray *phArray, CUsurfref hSurfRef)
{
    ENTER_REFERENCE(SOFT_SURFACE_REFERENCE, hSurfRef);
    SOFT_REQUIRE(phArray && reference->is_bound);
    *phArray = reference->resource.res.array.hArray;
    return CUDA_SUCCESS;
}

CUresult cuTexRefSetArray(CUtexref hTexRef, CUarray hArray, unsigned int Flags)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(Flags == CU_TRSA_OVERRIDE_FORMAT);
    return bind_to(&draft, (CUDA_RESOURCE_DESC){CU_RESOURCE_TYPE_ARRAY, {.array = {hArray}}, 0});
}

CUresult cuTexRefSetMipmappedArray(CUtexref hTexRef, CUmipmappedArray hMipmappedArray,
                                   unsigned int Flags)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(Flags == CU_TRSA_OVERRIDE_FORMAT);
    return bind_to(&draft, (CUDA_RESOURCE_DESC){
                               CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, {.mipmap = {hMipmappedArray}}, 0});
}

CUresult cuTexRefSetAddress(size_t *ByteOffset, CUtexref hTexRef, CUdeviceptr dptr, size_t bytes)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    size_t offset = dptr % SOFT_PITCH_ALIGN;
    SOFT_REQUIRE((ByteOffset || !offset) && bytes + offset >= bytes);
    CUDA_RESOURCE_DESC resource = {
        CU_RESOURCE_TYPE_LINEAR,
        {.linear = {dptr - offset, draft.format, draft.channels, bytes + offset}},
        0};
    SOFT_TRY(bind_to(&draft, resource));
    if (ByteOffset)
        *ByteOffset = offset;
    return CUDA_SUCCESS;
}

CUresult cuTexRefSetAddress2D(CUtexref hTexRef, const CUDA_ARRAY_DESCRIPTOR *desc, CUdeviceptr dptr,
                              size_t Pitch)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(desc);
    CUDA_RESOURCE_DESC resource = {
        CU_RESOURCE_TYPE_PITCH2D,
        {.pitch2D = {dptr, desc->Format, desc->NumChannels, desc->Width, desc->Height, Pitch}},
        0};
    return bind_to(&draft, resource);
}

/* An array keeps its own format. */
CUresult cuTexRefSetFormat(CUtexref hTexRef, CUarray_format fmt, int NumPackedComponents)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(!is_bound_to(&draft, CU_RESOURCE_TYPE_PITCH2D));
    draft.format = fmt;
    draft.channels = (unsigned)NumPackedComponents;
    SOFT_TRY(soft_element_size(fmt, draft.channels, &(size_t){0}));
    if (is_bound_to(&draft, CU_RESOURCE_TYPE_LINEAR)) {
        draft.resource.res.linear.format = fmt;
        draft.resource.res.linear.numChannels = draft.channels;
    }
    return commit(&draft);
}

CUresult cuTexRefSetAddressMode(CUtexref hTexRef, int dim, CUaddress_mode am)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(dim >= 0 && dim < 3 && am <= CU_TR_ADDRESS_MODE_BORDER);
    draft.sampling.addressMode[dim] = am;
    return commit(&draft);
}

CUresult cuTexRefSetFilterMode(CUtexref hTexRef, CUfilter_mode fm)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(fm <= CU_TR_FILTER_MODE_LINEAR);
    draft.sampling.filterMode = fm;
    return commit(&draft);
}

CUresult cuTexRefSetMipmapFilterMode(CUtexref hTexRef, CUfilter_mode fm)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(fm <= CU_TR_FILTER_MODE_LINEAR);
    draft.sampling.mipmapFilterMode = fm;
    return commit(&draft);
}

CUresult cuTexRefSetMipmapLevelBias(CUtexref hTexRef, float bias)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    draft.sampling.mipmapLevelBias = bias;
    return commit(&draft);
}

CUresult cuTexRefSetMipmapLevelClamp(CUtexref hTexRef, float minMipmapLevelClamp,
                                     float maxMipmapLevelClamp)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    draft.sampling.minMipmapLevelClamp = minMipmapLevelClamp;
    draft.sampling.maxMipmapLevelClamp = maxMipmapLevelClamp;
    return commit(&draft);
}

CUresult cuTexRefSetMaxAnisotropy(CUtexref hTexRef, unsigned int maxAniso)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    draft.sampling.maxAnisotropy = maxAniso;
    return commit(&draft);
}

CUresult cuTexRefSetBorderColor(CUtexref hTexRef, float *pBorderColor)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pBorderColor);
    memcpy(draft.sampling.borderColor, pBorderColor, sizeof draft.sampling.borderColor);
    return commit(&draft);
}

CUresult cuTexRefSetFlags(CUtexref hTexRef, unsigned int Flags)
{
    ENTER_DRAFT(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(!(Flags & ~(unsigned)FLAGS));
    draft.sampling.flags = Flags;
    return commit(&draft);
}

CUresult cuTexRefGetAddress(CUdeviceptr *pdptr, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    bool is_linear = is_bound_to(reference, CU_RESOURCE_TYPE_LINEAR);
    SOFT_REQUIRE(pdptr && (is_linear || is_bound_to(reference, CU_RESOURCE_TYPE_PITCH2D)));
    *pdptr =
        is_linear ? reference->resource.res.linear.devPtr : reference->resource.res.pitch2D.devPtr;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetArray(CUarray *phArray, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(phArray && is_bound_to(reference, CU_RESOURCE_TYPE_ARRAY));
    *phArray = reference->resource.res.array.hArray;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetMipmappedArray(CUmipmappedArray *phMipmappedArray, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(phMipmappedArray && is_bound_to(reference, CU_RESOURCE_TYPE_MIPMAPPED_ARRAY));
    *phMipmappedArray = reference->resource.res.mipmap.hMipmappedArray;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetAddressMode(CUaddress_mode *pam, CUtexref hTexRef, int dim)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pam && dim >= 0 && dim < 3);
    *pam = reference->sampling.addressMode[dim];
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetFormat(CUarray_format *pFormat, int *pNumChannels, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    if (pFormat)
        *pFormat = reference->format;
    if (pNumChannels)
        *pNumChannels = (int)reference->channels;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetFilterMode(CUfilter_mode *pfm, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pfm);
    *pfm = reference->sampling.filterMode;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetMipmapFilterMode(CUfilter_mode *pfm, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pfm);
    *pfm = reference->sampling.mipmapFilterMode;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetMipmapLevelBias(float *pbias, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pbias);
    *pbias = reference->sampling.mipmapLevelBias;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetMaxAnisotropy(int *pmaxAniso, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pmaxAniso);
    *pmaxAniso = (int)reference->sampling.maxAnisotropy;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetFlags(unsigned int *pFlags, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pFlags);
    *pFlags = reference->sampling.flags;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetMipmapLevelClamp(float *pminMipmapLevelClamp, float *pmaxMipmapLevelClamp,
                                     CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pminMipmapLevelClamp && pmaxMipmapLevelClamp);
    *pminMipmapLevelClamp = reference->sampling.minMipmapLevelClamp;
    *pmaxMipmapLevelClamp = reference->sampling.maxMipmapLevelClamp;
    return CUDA_SUCCESS;
}

CUresult cuTexRefGetBorderColor(float *pBorderColor, CUtexref hTexRef)
{
    ENTER_REFERENCE(SOFT_TEXTURE_REFERENCE, hTexRef);
    SOFT_REQUIRE(pBorderColor);
    memcpy(pBorderColor, reference->sampling.borderColor, sizeof reference->sampling.borderColor);
    return CUDA_SUCCESS;
}
