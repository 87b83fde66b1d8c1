/* A green context has a share of the multiprocessors, its own streams, and the primary context's
 * memory and modules. */
#include "tests/cuda/support/graphs.h"

static CUdevResource whole_device(void)
{
    CUdevResource whole;
    CHECK(cuDeviceGetDevResource(gpu.device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    return whole;
}

static CUgreenCtx green_from(CUdevResource *resources, unsigned count)
{
    CUdevResourceDesc description;
    CUgreenCtx green;
    CHECK(cuDevResourceGenerateDesc(&description, resources, count));
    CHECK(cuGreenCtxCreate(&green, description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM));
    return green;
}

static CUgreenCtx smallest_green(void)
{
    CUdevResource whole = whole_device(), part;
    CHECK(cuDevSmResourceSplitByCount(&part, &(unsigned){1}, &whole, NULL, 0, 1));
    return green_from(&part, 1);
}

static CUcontext context_of(CUgreenCtx green)
{
    CUcontext context;
    CHECK(cuCtxFromGreenCtx(&context, green));
    return context;
}

static CUstream stream_of(CUgreenCtx green)
{
    CUstream stream;
    CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    return stream;
}

static void a_split_accounts_for_every_multiprocessor(void)
{
    CUdevResource whole = whole_device(), rest, found;
    unsigned count = 0;
    SAME(whole.sm.smCount, device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
    CHECK(cuCtxGetDevResource(gpu.context, &found, CU_DEV_RESOURCE_TYPE_SM));
    SAME(found.sm.smCount, whole.sm.smCount);
    CHECK(cuDevSmResourceSplitByCount(NULL, &count, &whole, NULL, 0, 1));
    unsigned room = count + 1;
    CUdevResource *parts = calloc(room, sizeof *parts);
    CHECK(cuDevSmResourceSplitByCount(parts, &room, &whole, &rest, 0, 1));
    SAME(room, count);
    SAME(count * parts[0].sm.smCount + (rest.type ? rest.sm.smCount : 0), whole.sm.smCount);
    FAILS(cuDevSmResourceSplitByCount(&found, &(unsigned){1}, parts, NULL, 0, 1),
          CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    for (unsigned used = 1; used <= count && used <= 2; used++) {
        CUgreenCtx green = green_from(parts, used);
        CHECK(cuGreenCtxGetDevResource(green, &found, CU_DEV_RESOURCE_TYPE_SM));
        SAME(found.sm.smCount, used * parts[0].sm.smCount);
        CHECK(cuCtxGetDevResource(context_of(green), &found, CU_DEV_RESOURCE_TYPE_SM));
        SAME(found.sm.smCount, used * parts[0].sm.smCount);
        CHECK(cuDevSmResourceSplitByCount(&rest, &(unsigned){1}, &found, NULL, 0, 1));
        CHECK(cuGreenCtxDestroy(green));
    }
    free(parts);
}

static void check_owner(CUstream stream, CUgreenCtx green)
{
    CUgreenCtx found;
    CUcontext context;
    CUdevice device = -1;
    CHECK(cuStreamGetGreenCtx(stream, &found));
    SAME(found, green);
    CHECK(cuStreamGetCtx_v2(stream, &context, &found));
    SAME(context, gpu.context);
    SAME(found, green);
    CHECK(cuStreamGetCtx(stream, &context));
    SAME(context, green ? context_of(green) : gpu.context);
    CHECK(cuStreamGetDevice(stream, &device));
    SAME(device, gpu.device);
}

static void streams_know_their_green_context(void)
{
    CUgreenCtx green = smallest_green();
    CUstream direct = stream_of(green), plain = new_stream(0), refused;
    unsigned flags;
    FAILS(cuGreenCtxStreamCreate(&refused, green, 0, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuStreamGetFlags(direct, &flags));
    SAME(flags, CU_STREAM_NON_BLOCKING);
    check_owner(direct, green);
    check_owner(NULL, NULL);
    CHECK(cuCtxPushCurrent(context_of(green)));
    CUstream made_while_current = new_stream(0);
    check_owner(made_while_current, green);
    check_owner(NULL, green);
    check_owner(plain, NULL);
    FAILS(cuStreamGetCtx_v2(CU_STREAM_PER_THREAD, &(CUcontext){0}, &(CUgreenCtx){0}),
          CUDA_ERROR_INVALID_HANDLE);
    CHECK(cuCtxPopCurrent(NULL));
    gpu_stream_destroy(direct);
    gpu_stream_destroy(made_while_current);
    CHECK(cuGreenCtxDestroy(green));
}

static void each_has_its_own_id(void)
{
    CUgreenCtx first = smallest_green(), second = smallest_green();
    unsigned long long ids[3];
    CHECK(cuGreenCtxGetId(first, &ids[0]));
    CHECK(cuGreenCtxGetId(second, &ids[1]));
    EXPECT(ids[0] != ids[1], "both have the id %llu", ids[0]);
    for (int i = 0; i < 2; i++) {
        CHECK(cuCtxPushCurrent(context_of(i ? second : first)));
        CHECK(cuGreenCtxGetId(NULL, &ids[2]));
        SAME(ids[2], ids[i]);
        CHECK(cuCtxPopCurrent(NULL));
    }
    CHECK(cuGreenCtxDestroy(first));
    CHECK(cuGreenCtxDestroy(second));
}

static void its_stream_runs_the_primary_contexts_kernels(void)
{
    CUgreenCtx green = smallest_green();
    CUstream stream = stream_of(green);
    unsigned *device = zeroed_words(1), *host = gpu_allocate_pinned(sizeof *host), pageable = 3;
    gpu_upload_async(device, &pageable, sizeof pageable, stream);
    launch_add(device, 1, stream);
    gpu_download_async(host, device, sizeof *host, stream);
    CHECK(cuLaunchHostFunc(stream, times_ten, host));
    launch_add(host, 2, stream);
    gpu_stream_synchronize(stream);
    SAME(*host, 42);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_add(host, 100, stream);
    CUgraphExec executable = finish_capture(stream);
    run(executable, stream);
    SAME(*host, 142);
    CHECK(cuGraphExecDestroy(executable));
    gpu_stream_destroy(stream);
    CHECK(cuGreenCtxDestroy(green));
}

static void what_is_made_while_it_is_current_is_the_primary_contexts(void)
{
    CUgreenCtx green = smallest_green();
    CUcontext context = context_of(green), found;
    CUdevice device = -1;
    SAME(context_of(green), context);
    CHECK(cuCtxPushCurrent(context));
    CHECK(cuCtxGetDevice(&device));
    SAME(device, gpu.device);
    unsigned *word = zeroed_words(1), *host = gpu_allocate_pinned(sizeof *host);
    launch_add(word, 5, NULL);
    gpu_download_async(host, word, sizeof *host, NULL);
    gpu_synchronize();
    SAME(*host, 5);
    CHECK(cuCtxPopCurrent(&found));
    SAME(found, context);
    CHECK(cuGreenCtxDestroy(green));
    launch_add(word, 1, NULL);
    gpu_download(host, word, sizeof *host);
    SAME(*host, 6);
    gpu_free(word);
    gpu_free_pinned(host);
}

static void events_stand_for_all_of_its_streams(void)
{
    CUgreenCtx first = smallest_green(), second = smallest_green();
    CUstream streams[] = {stream_of(first), stream_of(first), stream_of(second)};
    unsigned *device = zeroed_words(2), *host = gpu_allocate_pinned(2 * sizeof *host);
    CUevent event = new_event();
    launch_add(device, 1, streams[0]);
    launch_add(device + 1, 2, streams[1]);
    CHECK(cuGreenCtxRecordEvent(first, event));
    CHECK(cuGreenCtxWaitEvent(second, event));
    gpu_download_async(host, device, 2 * sizeof *host, streams[2]);
    CHECK(cuGreenCtxRecordEvent(second, event));
    gpu_event_synchronize(event);
    SAME(host[0] * 10 + host[1], 12);

    launch_add(device, 6, streams[0]);
    gpu_event_record(event, streams[0]);
    gpu_stream_wait(NULL, event);
    SAME(word_at(device), 7);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        gpu_stream_destroy(streams[i]);
    CHECK(cuGreenCtxDestroy(first));
    CHECK(cuGreenCtxDestroy(second));
}

static void synchronizing_the_primary_context_covers_it(void)
{
    CUgreenCtx green = smallest_green();
    CUstream stream = stream_of(green);
    unsigned *device = zeroed_words(1), *host = gpu_allocate_pinned(sizeof *host);
    launch_add(device, 9, stream);
    gpu_download_async(host, device, sizeof *host, stream);
    gpu_synchronize();
    SAME(*host, 9);
    gpu_stream_destroy(stream);
    CHECK(cuGreenCtxDestroy(green));
}

static void it_holds_the_primary_context(void)
{
    int count, active;
    CUdevice other;
    CHECK(cuDeviceGetCount(&count));
    if (count < 2) {
        puts("SKIPPED: it needs two devices");
        return;
    }
    CUdevResource whole;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CHECK(cuDeviceGet(&other, 1));
    CHECK(cuDeviceGetDevResource(other, &whole, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevResourceGenerateDesc(&description, &whole, 1));
    FAILS(cuGreenCtxCreate(&green, description, other, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuGreenCtxCreate(&green, description, other, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuDevicePrimaryCtxGetState(other, &(unsigned){0}, &active));
    SAME(active, 1);
    CHECK(cuCtxPushCurrent(context_of(green)));
    SAME(word_at(zeroed_words(1)), 0);
    CHECK(cuCtxPopCurrent(NULL));
    CHECK(cuGreenCtxDestroy(green));
    CHECK(cuDevicePrimaryCtxGetState(other, &(unsigned){0}, &active));
    SAME(active, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_split_accounts_for_every_multiprocessor),
        CASE(streams_know_their_green_context),
        CASE(each_has_its_own_id),
        CASE(its_stream_runs_the_primary_contexts_kernels),
        CASE(what_is_made_while_it_is_current_is_the_primary_contexts),
        CASE(events_stand_for_all_of_its_streams),
        CASE(synchronizing_the_primary_context_covers_it),
        CASE(it_holds_the_primary_context),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
