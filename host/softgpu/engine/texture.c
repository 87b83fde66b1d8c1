/* Textures and surfaces, as the programming guide's "Texture Fetching" defines them. */
#include <inttypes.h>
#include <math.h>

#include "host/softgpu/engine/atomic.h"
#include "host/softgpu/engine/machine.h"
#include "host/softgpu/engine/real.h"

enum {
    CHANNELS = 4,
    WEIGHT_STEPS = 256, /* a filter's weights have 8 fractional bits */
    OUTSIDE = -1,
};

#define COORDINATE_MAX 0x1p40

/* One lane's access. */
struct fetch {
    const struct soft_step *step;
    uint32_t lane;
    const struct soft_texels *texels;
    const struct soft_level *level;
    unsigned axes;
    uint32_t coordinates[3];
    uint32_t layer;
    bool normalized;
};

static const struct soft_texels *find_texels(const struct soft_step *step, uint32_t lane,
                                             uint64_t object)
{
    struct soft_engine *engine = step->engine;
    bool is_surface = step->insn->op != PTX_TEX;
    if (object != engine->viewed)
        engine->viewed =
            engine->launch->services->view(engine->launch->context, object, &engine->texels)
                ? object
                : 0;
    if (engine->viewed && engine->texels.is_surface == is_surface)
        return &engine->texels;
    soft_fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
               "0x%" PRIx64 " is no %s object of this context, nor a bound reference", object,
               is_surface ? "surface" : "texture");
    return NULL;
}

static bool is_signed(CUarray_format format)
{
    return format >= CU_AD_FORMAT_SIGNED_INT8 && format <= CU_AD_FORMAT_SIGNED_INT32;
}

static bool reads_as_float(const struct soft_texels *texels)
{
    return texels->format >= CU_AD_FORMAT_HALF ||
           (!(texels->sampling.flags & CU_TRSF_READ_AS_INTEGER) &&
            texels->element / texels->channels < sizeof(uint32_t));
}

/* A channel as its register gets it. */
static uint32_t promote(const struct soft_texels *texels, uint32_t stored, unsigned bits)
{
    if (texels->format == CU_AD_FORMAT_HALF)
        return (uint32_t)soft_float_bits((float)soft_unpack(PTX_F16, stored, 0));
    if (bits == 32)
        return stored;
    int32_t value = is_signed(texels->format) ? (int32_t)(stored << (32 - bits)) >> (32 - bits)
                                              : (int32_t)stored;
    if (!reads_as_float(texels))
        return (uint32_t)value;
    float greatest = (float)((1 << (bits - is_signed(texels->format))) - 1);
    return (uint32_t)soft_float_bits(fmaxf((float)value / greatest, -1));
}

/* Wrapping and mirroring need normalized coordinates, and are clamping without them. */
static int64_t confine(const struct fetch *fetch, unsigned axis, int64_t index)
{
    int64_t size = fetch->level->size[axis];
    CUaddress_mode mode = fetch->texels->sampling.addressMode[axis];
    if (index >= 0 && index < size)
        return index;
    if (mode == CU_TR_ADDRESS_MODE_BORDER)
        return OUTSIDE;
    if (mode == CU_TR_ADDRESS_MODE_CLAMP || !fetch->normalized)
        return index < 0 ? 0 : size - 1;
    int64_t period = mode == CU_TR_ADDRESS_MODE_WRAP ? size : 2 * size;
    index = (index % period + period) % period;
    return index < size ? index : period - 1 - index;
}

static void read_texel(const struct fetch *fetch, const int64_t index[3], uint32_t values[CHANNELS])
{
    const struct soft_texels *texels = fetch->texels;
    const struct soft_level *level = fetch->level;
    const size_t strides[3] = {texels->element, level->pitch, level->slice};
    uint64_t address = level->base + fetch->layer * level->slice;
    unsigned bytes = texels->element / texels->channels;
    for (unsigned axis = 0; axis < fetch->axes; axis++) {
        int64_t at = confine(fetch, axis, index[axis]);
        if (at == OUTSIDE) {
            memcpy(values, texels->sampling.borderColor, sizeof texels->sampling.borderColor);
            return;
        }
        address += (uint64_t)at * strides[axis];
    }
    const uint8_t *texel = soft_locate(fetch->step, fetch->lane, address, texels->element, false);
    memset(values, 0, CHANNELS * sizeof *values);
    for (size_t i = 0; texel && i < texels->channels; i++)
        values[i] = promote(texels, (uint32_t)soft_load(texel + i * bytes, bytes), 8 * bytes);
}

static void blend(const struct fetch *fetch, const int64_t first[3], const double fractions[3],
                  uint32_t values[CHANNELS])
{
    double sums[CHANNELS] = {0};
    for (unsigned corner = 0; corner < 1U << fetch->axes; corner++) {
        int64_t index[3];
        double weight = 1;
        for (unsigned axis = 0; axis < 3; axis++) {
            bool far = corner >> axis & 1;
            index[axis] = first[axis] + far;
            weight *= far ? fractions[axis] : 1 - fractions[axis];
        }
        if (weight == 0)
            continue;
        read_texel(fetch, index, values);
        for (int i = 0; i < CHANNELS; i++)
            sums[i] += weight * soft_as_float(values[i]);
    }
    for (int i = 0; i < CHANNELS; i++)
        values[i] = (uint32_t)soft_float_bits((float)sums[i]);
}

static void sample(const struct fetch *fetch, uint32_t values[CHANNELS])
{
    const struct soft_texels *texels = fetch->texels;
    bool exact = fetch->step->insn->source_type == PTX_S32;
    bool filters =
        !exact && texels->sampling.filterMode == CU_TR_FILTER_MODE_LINEAR && reads_as_float(texels);
    int64_t index[3] = {0};
    double fractions[3] = {0};
    for (unsigned axis = 0; axis < 3 && axis < fetch->axes; axis++) {
        double at = exact ? (double)(int32_t)fetch->coordinates[axis]
                          : soft_as_float(fetch->coordinates[axis]);
        if (!exact && fetch->normalized)
            at = (float)(at * fetch->level->size[axis]);
        at = isnan(at) ? 0 : fmin(fmax(at - (filters ? 0.5 : 0), -COORDINATE_MAX), COORDINATE_MAX);
        index[axis] = (int64_t)floor(at);
        fractions[axis] = round((at - floor(at)) * WEIGHT_STEPS) / WEIGHT_STEPS;
    }
    if (filters)
        blend(fetch, index, fractions, values);
    else
        read_texel(fetch, index, values);
}

/* Turns a direction into a place on one of a cube's faces, and returns the face. */
static uint32_t project(struct fetch *fetch)
{
    float x = soft_as_float(fetch->coordinates[0]), y = soft_as_float(fetch->coordinates[1]),
          z = soft_as_float(fetch->coordinates[2]);
    const float majors[] = {x, y, z};
    const float places[SOFT_CUBE_FACES][2] = {{-z, -y}, {z, -y}, {x, z},
                                              {x, -z},  {x, -y}, {-x, -y}};
    unsigned axis = fabsf(x) > fabsf(y) && fabsf(x) > fabsf(z) ? 0 : fabsf(y) > fabsf(z) ? 1 : 2;
    uint32_t face = 2 * axis + (majors[axis] < 0);
    for (int i = 0; i < 2; i++)
        fetch->coordinates[i] =
            (uint32_t)soft_float_bits((places[face][i] / fabsf(majors[axis]) + 1) / 2);
    fetch->normalized = true;
    return face;
}

static void sample_at_level(struct fetch *fetch, uint32_t given, uint32_t values[CHANNELS])
{
    const struct soft_texels *texels = fetch->texels;
    const CUDA_TEXTURE_DESC *sampling = &texels->sampling;
    double level =
        fetch->step->insn->source_type == PTX_S32 ? (double)(int32_t)given : soft_as_float(given);
    level = fmin(fmax(level + sampling->mipmapLevelBias, sampling->minMipmapLevelClamp),
                 sampling->maxMipmapLevelClamp);
    level = fmin(fmax(level, 0), texels->level_count - 1);
    if (sampling->mipmapFilterMode != CU_TR_FILTER_MODE_LINEAR || !reads_as_float(texels))
        level = round(level);
    double weight = round((level - floor(level)) * WEIGHT_STEPS) / WEIGHT_STEPS;
    fetch->level = &texels->levels[(unsigned)level];
    sample(fetch, values);
    if (weight == 0)
        return;
    uint32_t coarser[CHANNELS];
    fetch->level++;
    sample(fetch, coarser);
    for (int i = 0; i < CHANNELS; i++)
        values[i] = (uint32_t)soft_float_bits(
            (float)((1 - weight) * soft_as_float(values[i]) + weight * soft_as_float(coarser[i])));
}

static void read_texture(struct fetch *fetch, uint32_t level, uint32_t values[CHANNELS])
{
    const struct ptx_insn *insn = fetch->step->insn;
    const struct soft_texels *texels = fetch->texels;
    uint32_t layers = texels->axes < 3 ? fetch->level->size[2] : 1;
    uint32_t faces = insn->mode == PTX_M_CUBE || insn->mode == PTX_M_ACUBE ? SOFT_CUBE_FACES : 1;
    uint32_t face = faces > 1 ? project(fetch) : 0, last = (layers - 1) / faces;
    fetch->layer = (fetch->layer < last ? fetch->layer : last) * faces + face;
    fetch->axes = fetch->axes < texels->axes ? fetch->axes : texels->axes;
    if (insn->flags & PTX_LEVEL)
        sample_at_level(fetch, level, values);
    else
        sample(fetch, values);
}

/* The first coordinate counts bytes. Null if the access is dropped or faults. */
static uint8_t *locate_in_surface(const struct fetch *fetch, unsigned bytes)
{
    const struct soft_level *level = fetch->level;
    const struct ptx_insn *insn = fetch->step->insn;
    const size_t strides[3] = {1, level->pitch, level->slice};
    int64_t at[3] = {(int32_t)fetch->coordinates[0], (int32_t)fetch->coordinates[1],
                     fetch->layer ? (int64_t)fetch->layer : (int32_t)fetch->coordinates[2]};
    const int64_t last[3] = {((int64_t)(level->pitch / bytes) - 1) * bytes, level->size[1] - 1,
                             level->size[2] - 1};
    uint64_t address = level->base;
    for (int axis = 0; axis < 3; axis++) {
        bool inside = at[axis] >= 0 && at[axis] <= last[axis];
        if (!inside && insn->flags & PTX_TRAPS)
            soft_fault(fetch->step, fetch->lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                       "surface coordinate %" PRId64 " is out of bounds", at[axis]);
        if (!inside && (!(insn->flags & PTX_CLAMP) || last[axis] < 0))
            return NULL;
        address += (uint64_t)(inside ? at[axis] : at[axis] < 0 ? 0 : last[axis]) * strides[axis];
    }
    return soft_locate(fetch->step, fetch->lane, address, bytes, insn->op == PTX_SUST);
}

/* `values` are the instruction's results, or what it stores. They start as its level. */
static void run_lane(struct fetch *fetch, struct soft_lanes *values)
{
    const struct ptx_insn *insn = fetch->step->insn;
    if (insn->op == PTX_TEX) {
        uint32_t channels[CHANNELS];
        read_texture(fetch, (uint32_t)values->lane[fetch->lane], channels);
        for (int i = 0; i < CHANNELS; i++)
            values[i].lane[fetch->lane] = channels[i];
        return;
    }
    size_t bytes = ptx_type_bits(insn->type) / 8;
    uint8_t *where = locate_in_surface(fetch, (unsigned)bytes * insn->vector);
    for (size_t i = 0; where && i < insn->vector; i++) {
        if (insn->op == PTX_SUST)
            soft_store(where + i * bytes, (unsigned)bytes, values[i].lane[fetch->lane]);
        else
            values[i].lane[fetch->lane] = soft_load(where + i * bytes, (unsigned)bytes);
    }
}

void soft_texture(const struct soft_step *step)
{
    const struct ptx_insn *insn = step->insn;
    bool layered = insn->mode >= PTX_M_A1D;
    static const uint8_t AXES[] = {
        [PTX_M_1D] = 1,  [PTX_M_2D] = 2,  [PTX_M_3D] = 3,   [PTX_M_CUBE] = 3,
        [PTX_M_A1D] = 1, [PTX_M_A2D] = 2, [PTX_M_ACUBE] = 3};
    unsigned axes = AXES[insn->mode];
    struct soft_lanes inputs[1 + PTX_COORDINATES + CHANNELS] = {0},
                                                   *values = &inputs[1 + PTX_COORDINATES];
    for (unsigned i = 0; i < insn->inputs; i++)
        memmove(&inputs[i], soft_read(step, soft_input(step, i), &inputs[i]), sizeof *inputs);
    SOFT_EACH_LANE (lane, step->mask) {
        struct fetch fetch = {.step = step,
                              .lane = lane,
                              .texels = find_texels(step, lane, inputs[0].lane[lane]),
                              .axes = axes,
                              .layer = layered ? (uint32_t)inputs[1].lane[lane] : 0};
        if (!fetch.texels)
            return;
        fetch.level = fetch.texels->levels;
        fetch.normalized = fetch.texels->sampling.flags & CU_TRSF_NORMALIZED_COORDINATES;
        for (unsigned axis = 0; axis < axes; axis++)
            fetch.coordinates[axis] = (uint32_t)inputs[1 + layered + axis].lane[lane];
        run_lane(&fetch, values);
    }
    for (unsigned i = 0; i < insn->outputs; i++)
        soft_write(step, soft_output(step, i), values[i].lane);
}
