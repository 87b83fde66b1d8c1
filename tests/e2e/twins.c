/* What is sent of the program's own memory, and when. */
#include "codec/wire/objects.h"
#include "proto/cuda.pb-c.h"
#include "tests/e2e/harness/channel.h"

SANDBOXED_SUITE(twins);

#define CALL(name, request) channel_call(VGPU__CUDA__METHOD__METHOD_##name, &(request).base)

Test(twins, changes_arrive_and_nothing_else_does)
{
    const char *const *transports = WORDS("VGPU_TRANSPORT=shm", "VGPU_TRANSPORT=tls");
    const char *path = scratch("stats.json");
    struct host *host = host_start(NULL);
    for (; *transports; transports++) {
        assert_passes(client_start(host, WORDS(cuda_program("twins")), WORDS(*transports)));
        assert_passes(
            client_start(host,
                         WORDS(cuda_program("twins"), "only_a_launched_graphs_memory_is_sent",
                               "a_capture_ends_with_its_stream"),
                         WORDS(*transports, text("VGPU_STATS=%s", path))));
        json_t *stats = parse_json(read_text(path));
        cr_assert_lt(json_number(stats, "bytes_sent"), 100000);
        cr_assert_lt(json_number(stats, "round_trips"), 100);
    }
    host_stop(host);
}

#define PULLED "managed pages off the device"

/* Returns the host's log. */
static const char *run_managed(const char *setting)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--check-driver", "no"),
               WORDS("VGPU_SOFT_STRICT=residency", "VGPU_LOG=info", setting));
    for (const char *const *transport = tested_transports(); *transport; transport++)
        assert_passes(client_start(host, WORDS(cuda_program("managed")),
                                   WORDS(text("VGPU_TRANSPORT=%s", *transport))));
    host_stop(host);
    return host_log(host);
}

Test(twins, the_worker_pulls_no_managed_page_off_the_device)
{
    const char *log = run_managed("VGPU_SOFT_MODE=async");
    if (IS_SANITIZED)
        SKIP("the results are right, but so slow a device has the worker's CPU step in");
    cr_assert_eq(count_occurrences(log, PULLED), 0, "it logged:\n%s", log);
}

Test(twins, managed_memory_is_right_without_the_workers_kernels)
{
    const char *log = run_managed("VGPU_SOFT_FAIL=cuFuncLoad:1:CUDA_ERROR_JIT_COMPILER_NOT_FOUND");
    ASSERT_CONTAINS(log, "managed memory will be slow");
    ASSERT_CONTAINS(log, PULLED);
}

Test(twins, a_managed_array_crosses_only_when_it_has_changed)
{
    const char *path = scratch("stats.json");
    struct host *host = host_start(NULL);
    assert_passes(client_start(host, WORDS(cuda_program("managed"), "an_array_is_changed_once"),
                               WORDS("VGPU_TRANSPORT=tls", text("VGPU_STATS=%s", path))));
    json_t *stats = parse_json(read_text(path));
    const double array = 9 << 16;
    cr_assert_lt(json_number(stats, "bytes_sent"), array / 10);
    cr_assert_gt(json_number(stats, "bytes_received"), array);
    cr_assert_lt(json_number(stats, "bytes_received"), 2 * array);
    host_stop(host);
}

static void assert_fails_aloud(const char *name, const char *line)
{
    struct host *host = host_start(NULL);
    const struct process *client = assert_passes(
        client_start(host, WORDS(cuda_program("twins"), name), WORDS("VGPU_TRANSPORT=tls")));
    cr_assert_eq(count_occurrences(client->err, line), 1, "it logged:\n%s", client->err);
    host_stop(host);
}

Test(twins, a_kernel_faults_on_a_copy_only_twin_and_the_log_has_the_remedy)
{
    assert_fails_aloud("a_missed_pointer_faults", "call cuMemHostGetDevicePointer on the buffer");
}

Test(twins, a_word_that_both_sides_change_at_once_fails_aloud)
{
    assert_fails_aloud("a_lost_write_is_an_error", "changed the same bytes of host memory at once");
}

/* Sends a waited call, and returns a bit for each ticket that was written back before its reply. */
static uint64_t tickets_before_reply(struct vgpu_channel *channel, struct vgpu_outgoing call)
{
    call.flags = VGPU_FRAME_WAITED;
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    uint64_t tickets = 0;
    for (struct vgpu_frame frame = {0}; !(frame.flags & VGPU_FRAME_REPLY);) {
        const void *message;
        cr_assert(!vgpu_channel_peek(channel, &frame) && !vgpu_channel_take(channel, &message));
        if (frame.method != VGPU__CUDA__METHOD__METHOD_vgpuWriteBack)
            continue;
        Vgpu__Cuda__VgpuWriteBackRequest *piece =
            vgpu__cuda__vgpu_write_back_request__unpack(NULL, frame.message_size, message);
        tickets |= UINT64_C(1) << piece->ticket;
        protobuf_c_message_free_unpacked(&piece->base, NULL);
    }
    return tickets;
}

/* The stub would soon turn on the exchange, which sends all downloads, so this is without one. */
Test(twins, a_reply_waits_for_no_other_streams_download, .timeout = 300)
{
    struct host *host = host_start(NULL);
    struct vgpu_channel *channel = channel_start(host, VGPU__TRANSPORT__TRANSPORT_TLS);
    channel_enter_context(channel, 0);
    Vgpu__Cuda__VgpuTwinAllocateRequest twin = VGPU__CUDA__VGPU_TWIN_ALLOCATE_REQUEST__INIT;
    twin.size = 2;
    struct vgpu_outgoing call = CALL(vgpuTwinAllocate, twin);
    call.flags = VGPU_FRAME_WAITED;
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    uint64_t address = ((const Vgpu__Cuda__VgpuTwinAllocateReply *)channel_reply(channel))->address;

    Vgpu__Cuda__CuStreamSynchronizeRequest waits[2];
    for (uint32_t i = 0; i < 2; i++) {
        Vgpu__Cuda__CuStreamCreateWithPriorityRequest stream =
            VGPU__CUDA__CU_STREAM_CREATE_WITH_PRIORITY_REQUEST__INIT;
        stream.flags = CU_STREAM_NON_BLOCKING;
        stream.new_id = vgpu_id(0, VGPU_STREAM, 1, 100 + i);
        cr_assert_eq(channel_wait(channel, CALL(cuStreamCreateWithPriority, stream)), CUDA_SUCCESS);
        Vgpu__Cuda__VgpuTwinWriteBackRequest rows = VGPU__CUDA__VGPU_TWIN_WRITE_BACK_REQUEST__INIT;
        rows.address = address + i;
        rows.width = rows.height = 1;
        rows.stream = stream.new_id;
        rows.ticket = i + 1;
        cr_assert_eq(tickets_before_reply(channel, CALL(vgpuTwinWriteBack, rows)), 0);
        vgpu__cuda__cu_stream_synchronize_request__init(&waits[i]);
        waits[i].h_stream = stream.new_id;
    }
    cr_assert_eq(tickets_before_reply(channel, CALL(cuStreamSynchronize, waits[1])), 1 << 2);
    for (int i = 0; i < 100; i++)
        cr_assert_eq(tickets_before_reply(channel, CALL(cuStreamSynchronize, waits[1])), 0);
    cr_assert_eq(tickets_before_reply(channel, CALL(cuStreamSynchronize, waits[0])), 1 << 1);
    host_stop(host);
}
