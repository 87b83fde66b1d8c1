/* One step past each limit of docs/security.md that no other suite passes, and slow readers. */
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/arena.h"
#include "codec/base/http.h"
#include "codec/cuda/image.h"
#include "codec/wire/objects.h"
#include "proto/cuda.pb-c.h"
#include "proto/nvml.pb-c.h"
#include "tests/e2e/harness/channel.h"

SANDBOXED_SUITE(limits);

#define METHOD(name) VGPU__CUDA__METHOD__METHOD_##name

/* `said` has a part of each line that the program must log. */
static void check_in_stub(const char *const *cases, const char *const *said)
{
    struct host *host = host_start(NULL);
    const char *log =
        assert_passes(client_start(host, join_words(WORDS(cuda_program("limits")), cases), NULL))
            ->err;
    size_t count = 0;
    for (; said[count]; count++)
        ASSERT_CONTAINS(log, said[count]);
    cr_assert_eq(count_occurrences(log, "\n"), count, "it logged:\n%s", log);
    host_stop(host);
}

Test(limits, the_stub_refuses_what_is_too_large_or_too_deep)
{
    check_in_stub(WORDS("nested_contexts", "an_image", "a_message", "arguments"),
                  WORDS("at most 65536 contexts", "over the limit of 2 GiB", "more than 4 MiB"));
}

Test(limits, the_stub_refuses_one_handle_or_thread_too_many)
{
    if (IS_SANITIZED)
        SKIP("so many threads and objects are too slow under a sanitizer");
    check_in_stub(WORDS("handles", "threads"),
                  WORDS("at most 1048576 objects", "at most 4096 live threads"));
}

static CUresult create_event(struct vgpu_channel *channel, uint32_t slot)
{
    Vgpu__Cuda__CuEventCreateRequest request = VGPU__CUDA__CU_EVENT_CREATE_REQUEST__INIT;
    request.new_id = vgpu_id(0, VGPU_EVENT, 1, slot);
    struct vgpu_outgoing call = channel_call(METHOD(cuEventCreate), &request.base);
    call.lane = VGPU_LANE_MAX - 1;
    return channel_wait(channel, call);
}

static CUresult stage_image(struct vgpu_channel *channel, size_t size, unsigned unlinked)
{
    Vgpu__Cuda__VgpuStageImageRequest request = VGPU__CUDA__VGPU_STAGE_IMAGE_REQUEST__INIT;
    request.size = size;
    request.unlinked = unlinked;
    return channel_wait(channel, channel_call(METHOD(vgpuStageImage), &request.base));
}

Test(limits, the_worker_holds_a_client_with_no_stub_to_them, .timeout = 300)
{
    struct host *host = host_start(NULL);
    struct vgpu_channel *channel = channel_start(host, VGPU__TRANSPORT__TRANSPORT_SHM);
    channel_enter_context(channel, VGPU_LANE_MAX - 1);
    cr_assert_eq(create_event(channel, VGPU_OBJECT_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    cr_assert_eq(create_event(channel, VGPU_OBJECT_MAX - 1), CUDA_SUCCESS);

    cr_assert_eq(stage_image(channel, VGPU_IMAGE_MAX + 1, 0), CUDA_ERROR_INVALID_IMAGE);
    cr_assert_eq(stage_image(channel, 8, VGPU_UNLINKED_MAX + 1), CUDA_ERROR_INVALID_IMAGE);
    cr_assert_eq(stage_image(channel, 8, VGPU_UNLINKED_MAX), CUDA_SUCCESS);

    /* Room for so many results would pass what one call may unpack. */
    Vgpu__Cuda__CuDeviceGetPCIBusIdRequest name = VGPU__CUDA__CU_DEVICE_GET_PCIBUS_ID_REQUEST__INIT;
    name.len = VGPU_ARENA_MAX + 1;
    cr_assert_eq(channel_wait(channel, channel_call(METHOD(cuDeviceGetPCIBusId), &name.base)),
                 CUDA_ERROR_INVALID_VALUE);

    static const uint8_t LARGEST[VGPU_MESSAGE_MAX];
    struct vgpu_outgoing call = {.message = LARGEST,
                                 .message_size = VGPU_MESSAGE_MAX,
                                 .bulk = LARGEST,
                                 .bulk_size = VGPU_BULK_MAX};
    cr_assert_eq(channel_wait(channel, call), CUDA_ERROR_NOT_SUPPORTED);
    cr_assert_eq(create_event(channel, 1), CUDA_SUCCESS);
    host_stop(host);
}

enum {
    NESTING_MAX = 8
};

static void assert_shallow(const ProtobufCMessageDescriptor *type, int depth)
{
    if (depth > NESTING_MAX)
        cr_assert_fail("%s lies %d deep", type->name, depth);
    for (unsigned i = 0; i < type->n_fields; i++) {
        if (type->fields[i].type == PROTOBUF_C_TYPE_MESSAGE)
            assert_shallow(type->fields[i].descriptor, depth + 1);
    }
}

/* protobuf-c recurses with no limit of its own, but only where the schema does. */
Test(limits, no_message_can_nest_deeply)
{
    const ProtobufCServiceDescriptor *services[] = {&vgpu__cuda__driver__descriptor,
                                                    &vgpu__nvml__nvml__descriptor};
    for (size_t s = 0; s < VGPU_COUNT(services); s++) {
        for (unsigned i = 0; i < services[s]->n_methods; i++) {
            assert_shallow(services[s]->methods[i].input, 1);
            assert_shallow(services[s]->methods[i].output, 1);
        }
    }
    assert_shallow(&vgpu__hello__descriptor, 1);
    assert_shallow(&vgpu__welcome__descriptor, 1);
}

enum {
    BUFFER_BYTES = 1 << 20,
    DOWNLOADS = 96,
};

static long long calls_begun(const struct host *host)
{
    return json_number(json_array_get(host_ask(host, "sessions"), 0), "calls");
}

/* Asks for each download before it reads any. */
static void check_slow_reader(struct host *host, Vgpu__Transport transport, unsigned seconds)
{
    const Vgpu__Welcome *welcome =
        wire_open_session(wire_log_in(host, wire_connect(host->address)), "test");
    struct vgpu_channel *channel = channel_open(host, welcome, transport);
    channel_enter_context(channel, 0);
    SSL *heartbeats = channel->transport->stream ? channel_open_heartbeats(host, welcome) : NULL;
    if (heartbeats)
        channel_acknowledge(channel, heartbeats);
    Vgpu__Cuda__CuMemAllocRequest allocate = VGPU__CUDA__CU_MEM_ALLOC_REQUEST__INIT;
    allocate.bytesize = BUFFER_BYTES;
    struct vgpu_outgoing call = channel_call(METHOD(cuMemAlloc), &allocate.base);
    call.flags = VGPU_FRAME_WAITED;
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    Vgpu__Cuda__VgpuDownloadRequest download = VGPU__CUDA__VGPU_DOWNLOAD_REQUEST__INIT;
    download.source = ((const Vgpu__Cuda__CuMemAllocReply *)channel_reply(channel))->dptr;
    download.size = BUFFER_BYTES;

    long long before = calls_begun(host);
    call = channel_call(METHOD(vgpuDownload), &download.base);
    call.flags = VGPU_FRAME_WAITED;
    for (int i = 0; i < DOWNLOADS; i++)
        cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
    ASSERT_EVENTUALLY(calls_begun(host) > before);
    assert_serves(host, NULL);
    long long stalled = before;
    for (long long now; (now = calls_begun(host)) != stalled;)
        stalled = now;
    /* The rest of what the worker got done lies in the ring, or in the kernel's socket buffers. */
    cr_assert_lt(stalled - before, transport == VGPU__TRANSPORT__TRANSPORT_SHM ? 4 : DOWNLOADS / 2);

    sleep(seconds);
    uint64_t received = channel->bytes_received;
    for (int i = 0; i < DOWNLOADS; i++) {
        if (heartbeats)
            channel_acknowledge(channel, heartbeats);
        cr_assert_eq(((const Vgpu__Cuda__Status *)channel_reply(channel))->result, CUDA_SUCCESS);
    }
    cr_assert_geq(channel->bytes_received - received, (uint64_t)DOWNLOADS * BUFFER_BYTES);
    host_stop(host);
}

Test(limits, a_slow_reader_stalls_only_its_own_worker_over_shm, .timeout = 300)
{
    check_slow_reader(host_start(NULL), VGPU__TRANSPORT__TRANSPORT_SHM, 0);
}

/* It stays stalled for longer than a silent peer may. */
Test(limits, a_slow_reader_stalls_only_its_own_worker_over_tls, .timeout = 300)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--peer-timeout", "1"), NULL);
    check_slow_reader(host, VGPU__TRANSPORT__TRANSPORT_TLS, 3);
}

static struct host *start_with_metrics(const char *timeout, const char **address)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--metrics", "127.0.0.1:0", "--handshake-timeout", timeout), NULL);
    *address = json_text(host_ask(host, "status"), "metrics");
    return host;
}

Test(limits, silent_connections_cannot_shut_a_scraper_out)
{
    const char *address;
    struct host *host = start_with_metrics("1h", &address);
    size_t descriptors = host_descriptors(host);
    int fds[VGPU_HTTP_CONNECTION_MAX + 1];
    for (size_t i = 0; i < VGPU_COUNT(fds); i++)
        fds[i] = wire_connect(address);
    wire_await_close(fds[0]);
    cr_assert(wire_is_open(fds[1]));
    cr_assert_leq(host_descriptors(host), descriptors + VGPU_HTTP_CONNECTION_MAX);
    ASSERT_CONTAINS(wire_get(host, "/healthz?verbose"), " 200 OK\r\n");
    host_stop(host);
}

static const char *first_line(const char *address, const char *request)
{
    int fd = wire_connect(address);
    wire_send(fd, request, strlen(request));
    char answer[64] = "";
    ASSERT_EVENTUALLY(recv(fd, answer, sizeof answer - 1, MSG_DONTWAIT) >= 0);
    return text("%.*s", (int)strcspn(answer, "\r"), answer);
}

Test(limits, a_request_for_metrics_may_be_only_so_long)
{
    const char *address, *start = "GET /healthz HTTP/1.1\r\nPadding: ";
    struct host *host = start_with_metrics("1h", &address);
    int room = VGPU_HTTP_REQUEST_MAX - (int)strlen(start) - 4;
    cr_assert_str_eq(first_line(address, text("%s%0*d\r\n\r\n", start, room, 0)),
                     "HTTP/1.1 200 OK");
    ASSERT_CONTAINS(first_line(address, text("%s%0*d\r\n\r\n", start, room + 1, 0)), " 431 ");
    ASSERT_CONTAINS(first_line(address, "GET http://localhost/readyz HTTP/1.1\n\n"), " 200 ");
    ASSERT_CONTAINS(first_line(address, "GET /other HTTP/1.0\r\n\r\n"), " 404 ");
    ASSERT_CONTAINS(first_line(address, "POST /metrics HTTP/1.1\r\n\r\nbody"), " 501 ");
    for (const char *const *bad = WORDS("\r\n\r\n", "GET\n\n", "GET /\n\n", "GET / HTTP/9\n\n");
         *bad; bad++)
        ASSERT_CONTAINS(first_line(address, *bad), " 400 ");
    host_stop(host);
}

Test(limits, a_request_for_metrics_may_take_only_so_long)
{
    const char *address;
    struct host *host = start_with_metrics("1s", &address);
    int fd = wire_connect(address);
    ASSERT_EVENTUALLY(send(fd, "G", 1, MSG_NOSIGNAL) < 0 || !wire_is_open(fd));
    host_stop(host);
}
