/* Advice, prefetching and attachment of managed memory. All processors share one copy of it, so
 * nothing ever moves: what the program says is checked, and kept for its queries. */
#include <stdlib.h>

#include "host/softgpu/driver/copy.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/stream.h"

/* A place is a device's ordinal plus FIRST_DEVICE, or one of these. */
enum {
    NOWHERE,
    ON_HOST,
    ON_NUMA_NODE,
    FIRST_DEVICE
};

struct soft_advice {
    uint32_t accessed_by; /* a bit for each place */
    uint8_t preferred, prefetched;
    bool read_mostly;
};

/* Valid until the driver's lock is let go. */
struct pages {
    struct soft_region *region;
    struct soft_advice *first, *end;
};

static void pages_fini(struct pages *pages)
{
    soft_region_drop(pages->region);
}

#define WITH_PAGES(name, address, size)                                                            \
    __attribute__((cleanup(pages_fini))) struct pages name = {0};                                  \
    SOFT_TRY(find_pages((address), (size), &(name)))

static CUresult find_pages(uint64_t address, size_t size, struct pages *pages)
{
    struct soft_region *region = pages->region = soft_region_find(address);
    SOFT_REQUIRE(size && region && region->kind == SOFT_MANAGED &&
                 soft_region_allows(region, address, size, false));
    uint64_t page = soft_page_size(), offset = address - region->base;
    if (!region->advice)
        region->advice = calloc(ptx_align(region->size, page) / page, sizeof *region->advice);
    if (!region->advice)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pages->first = region->advice + offset / page;
    pages->end = region->advice + (offset + size - 1) / page + 1;
    return CUDA_SUCCESS;
}

/* The host counts as one NUMA node. */
static CUresult place_of(CUmemLocation location, uint8_t *place)
{
    if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
        *place = (uint8_t)(FIRST_DEVICE + (unsigned)location.id);
        return soft_check_device(location.id);
    }
    *place = location.type == CU_MEM_LOCATION_TYPE_HOST ? ON_HOST : ON_NUMA_NODE;
    SOFT_REQUIRE(location.type == CU_MEM_LOCATION_TYPE_HOST ||
                 location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT ||
                 (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location.id == 0));
    return CUDA_SUCCESS;
}

CUresult cuMemAdvise(CUdeviceptr devPtr, size_t count, CUmem_advise advice, CUmemLocation location)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY &&
                 advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY);
    WITH_PAGES(pages, devPtr, count);
    uint8_t place = NOWHERE;
    if (advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION || advice >= CU_MEM_ADVISE_SET_ACCESSED_BY)
        SOFT_TRY(place_of(location, &place));
    SOFT_REQUIRE(advice < CU_MEM_ADVISE_SET_ACCESSED_BY || place != ON_NUMA_NODE);
    for (struct soft_advice *page = pages.first; page < pages.end; page++) {
        if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY)
            page->read_mostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
        else if (advice <= CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION)
            page->preferred = place;
        else if (advice == CU_MEM_ADVISE_SET_ACCESSED_BY)
            page->accessed_by |= 1U << place;
        else
            page->accessed_by &= ~(1U << place);
    }
    return CUDA_SUCCESS;
}

/* Only checks if `location` is null. */
static CUresult prefetch(uint64_t address, size_t size, const CUmemLocation *location)
{
    WITH_PAGES(pages, address, size);
    uint8_t place;
    if (!location)
        return CUDA_SUCCESS;
    SOFT_TRY(place_of(*location, &place));
    for (struct soft_advice *page = pages.first; page < pages.end; page++)
        page->prefetched = place;
    soft_residency_prefetch(pages.region->residency, address, size, place >= FIRST_DEVICE);
    return CUDA_SUCCESS;
}

/* The call still takes its turn in the stream, which orders the legacy stream's neighbours. */
static CUresult take_turn(struct soft_stream *stream)
{
    return soft_submit(stream, &(struct soft_work){.manner = SOFT_INSTANT}, NULL);
}

CUresult cuMemPrefetchAsync(CUdeviceptr devPtr, size_t count, CUmemLocation location,
                            unsigned int flags, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(flags == 0);
    SOFT_TRY(prefetch(devPtr, count, &location));
    return take_turn(stream);
}

static CUresult check_batch(const struct soft_stream *stream, const CUdeviceptr *addresses,
                            const size_t *sizes, size_t count, unsigned long long flags)
{
    SOFT_REQUIRE(stream != stream->context->legacy && addresses && sizes && count && flags == 0);
    for (size_t i = 0; i < count; i++)
        SOFT_TRY(prefetch(addresses[i], sizes[i], NULL));
    return CUDA_SUCCESS;
}

static CUresult prefetch_batch(const CUdeviceptr *addresses, const size_t *sizes, size_t count,
                               const CUmemLocation *locations, const size_t *starts,
                               size_t location_count)
{
    SOFT_REQUIRE(locations && soft_runs_are_valid(starts, location_count, count));
    for (size_t i = 0; i < location_count; i++)
        SOFT_TRY(place_of(locations[i], &(uint8_t){0}));
    for (size_t i = 0, run = 0; i < count; i++) {
        run += run + 1 < location_count && starts[run + 1] == i;
        SOFT_TRY(prefetch(addresses[i], sizes[i], &locations[run]));
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPrefetchBatchAsync(CUdeviceptr *dptrs, size_t *sizes, size_t count,
                                 CUmemLocation *prefetchLocs, size_t *prefetchLocIdxs,
                                 size_t numPrefetchLocs, unsigned long long flags, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_TRY(check_batch(stream, dptrs, sizes, count, flags));
    SOFT_TRY(prefetch_batch(dptrs, sizes, count, prefetchLocs, prefetchLocIdxs, numPrefetchLocs));
    return take_turn(stream);
}

/* Discarded memory may hold anything, so it may as well keep what it has. */
CUresult cuMemDiscardBatchAsync(CUdeviceptr *dptrs, size_t *sizes, size_t count,
                                unsigned long long flags, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_TRY(check_batch(stream, dptrs, sizes, count, flags));
    return take_turn(stream);
}

CUresult cuMemDiscardAndPrefetchBatchAsync(CUdeviceptr *dptrs, size_t *sizes, size_t count,
                                           CUmemLocation *prefetchLocs, size_t *prefetchLocIdxs,
                                           size_t numPrefetchLocs, unsigned long long flags,
                                           CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_TRY(check_batch(stream, dptrs, sizes, count, flags));
    SOFT_TRY(prefetch_batch(dptrs, sizes, count, prefetchLocs, prefetchLocIdxs, numPrefetchLocs));
    return take_turn(stream);
}

static CUresult check_whole(uint64_t address, size_t size)
{
    WITH_PAGES(pages, address, 1);
    SOFT_REQUIRE(address == pages.region->base &&
                 (!size || size == pages.region->size - pages.region->padding));
    return CUDA_SUCCESS;
}

CUresult cuStreamAttachMemAsync(CUstream hStream, CUdeviceptr dptr, size_t length,
                                unsigned int flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
                 (flags == CU_MEM_ATTACH_SINGLE && stream != stream->context->legacy));
    SOFT_TRY(check_whole(dptr, length));
    return take_turn(stream);
}

/* What is true of every page. */
static struct soft_advice common_to(const struct pages *pages)
{
    struct soft_advice all = *pages->first;
    for (const struct soft_advice *page = pages->first; page < pages->end; page++) {
        all.accessed_by &= page->accessed_by;
        all.read_mostly &= page->read_mostly;
        all.preferred = page->preferred == all.preferred ? all.preferred : NOWHERE;
        all.prefetched = page->prefetched == all.prefetched ? all.prefetched : NOWHERE;
    }
    return all;
}

static int device_at(int place)
{
    return place >= FIRST_DEVICE ? place - FIRST_DEVICE
           : place == NOWHERE    ? CU_DEVICE_INVALID
                                 : CU_DEVICE_CPU;
}

static int describe_place(CUmem_range_attribute attribute, int place)
{
    static const int TYPES[] = {CU_MEM_LOCATION_TYPE_INVALID, CU_MEM_LOCATION_TYPE_HOST,
                                CU_MEM_LOCATION_TYPE_HOST_NUMA};
    if (attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE ||
        attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE)
        return place < FIRST_DEVICE ? TYPES[place] : CU_MEM_LOCATION_TYPE_DEVICE;
    bool is_id = attribute > CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;
    return is_id && place == ON_NUMA_NODE ? 0 : device_at(place);
}

static CUresult answer(int *data, size_t size, CUmem_range_attribute attribute,
                       struct soft_advice all)
{
    SOFT_REQUIRE(data && size && size % sizeof *data == 0);
    if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
        for (size_t i = 0; i < size / sizeof *data; i++) {
            /* Devices come before the host. */
            uint32_t devices = all.accessed_by >> FIRST_DEVICE << FIRST_DEVICE;
            int place =
                all.accessed_by ? __builtin_ctz(devices ? devices : all.accessed_by) : NOWHERE;
            data[i] = device_at(place);
            all.accessed_by &= ~(1U << place);
        }
        return CUDA_SUCCESS;
    }
    SOFT_REQUIRE(size == sizeof *data && attribute >= CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY &&
                 attribute <= CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID);
    bool of_prefetch = attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION ||
                       attribute >= CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE;
    *data = attribute == CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY
                ? all.read_mostly
                : describe_place(attribute, of_prefetch ? all.prefetched : all.preferred);
    return CUDA_SUCCESS;
}

CUresult cuMemRangeGetAttribute(void *data, size_t dataSize, CUmem_range_attribute attribute,
                                CUdeviceptr devPtr, size_t count)
{
    SOFT_ENTER_CONTEXT(context);
    WITH_PAGES(pages, devPtr, count);
    return answer(data, dataSize, attribute, common_to(&pages));
}

CUresult cuMemRangeGetAttributes(void **data, size_t *dataSizes, CUmem_range_attribute *attributes,
                                 size_t numAttributes, CUdeviceptr devPtr, size_t count)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(data && dataSizes && attributes && numAttributes);
    WITH_PAGES(pages, devPtr, count);
    for (size_t i = 0; i < numAttributes; i++)
        SOFT_TRY(answer(data[i], dataSizes[i], attributes[i], common_to(&pages)));
    return CUDA_SUCCESS;
}
