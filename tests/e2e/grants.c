/* A half of a transfer lets another host write its rows once, and nothing else. */
#include "codec/base/socket.h"
#include "proto/cuda.pb-c.h"
#include "tests/e2e/harness/channel.h"
#include "tests/e2e/harness/pair.h"

TestSuite(grants, .init = sandbox_init, .fini = sandbox_fini, .timeout = 300);

#define CALL(name, request) channel_call(VGPU__CUDA__METHOD__METHOD_##name, &(request).base)

enum {
    GRANTED = 16,
    ALLOCATED = 2 * GRANTED,
    TICKET = 7,
};

static void await_notice(struct vgpu_channel *channel, uint16_t method)
{
    const void *message;
    for (struct vgpu_frame frame = {0}; frame.method != method;)
        cr_assert(!vgpu_channel_peek(channel, &frame) && !vgpu_channel_take(channel, &message));
}

static void post(struct vgpu_channel *channel, struct vgpu_outgoing call)
{
    cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
}

static uint64_t prepare(struct vgpu_channel *channel)
{
    channel_enter_context(channel, 0);
    Vgpu__Cuda__VgpuTransferSlotOpenRequest open =
        VGPU__CUDA__VGPU_TRANSFER_SLOT_OPEN_REQUEST__INIT;
    open.capacity = ALLOCATED;
    cr_assert_eq(channel_wait(channel, CALL(vgpuTransferSlotOpen, open)), CUDA_SUCCESS);
    Vgpu__Cuda__CuMemAllocRequest allocation = VGPU__CUDA__CU_MEM_ALLOC_REQUEST__INIT;
    allocation.bytesize = ALLOCATED;
    struct vgpu_outgoing call = CALL(cuMemAlloc, allocation);
    call.flags = VGPU_FRAME_WAITED;
    post(channel, call);
    return ((const Vgpu__Cuda__CuMemAllocReply *)channel_reply(channel))->dptr;
}

static struct vgpu_outgoing grant(uint64_t address, uint64_t size, uint64_t ticket)
{
    Vgpu__Cuda__VgpuTransfer plan = VGPU__CUDA__VGPU_TRANSFER__INIT;
    plan.far_host = 1;
    plan.ticket = ticket;
    plan.address = address;
    plan.width = size;
    plan.height = 1;
    Vgpu__Cuda__VgpuTransferAsideRequest request = VGPU__CUDA__VGPU_TRANSFER_ASIDE_REQUEST__INIT;
    request.plan = &plan;
    request.is_sink = true;
    return CALL(vgpuTransferAside, request);
}

static struct vgpu_outgoing packet_of(const char *bytes, uint64_t offset)
{
    Vgpu__Cuda__VgpuPacket packet = VGPU__CUDA__VGPU_PACKET__INIT;
    packet.ticket = TICKET;
    packet.offset = offset;
    Vgpu__Cuda__VgpuPacketInRequest request = VGPU__CUDA__VGPU_PACKET_IN_REQUEST__INIT;
    request.packet = &packet;
    struct vgpu_outgoing call = CALL(vgpuPacketIn, request);
    call.bulk = bytes;
    call.bulk_size = strlen(bytes);
    return call;
}

static void assert_holds(struct vgpu_channel *channel, uint64_t address,
                         const char expected[ALLOCATED])
{
    Vgpu__Cuda__VgpuDownloadRequest request = VGPU__CUDA__VGPU_DOWNLOAD_REQUEST__INIT;
    request.source = address;
    request.size = ALLOCATED;
    struct vgpu_outgoing call = CALL(vgpuDownload, request);
    call.flags = VGPU_FRAME_WAITED;
    post(channel, call);
    await_notice(channel, VGPU__CUDA__METHOD__METHOD_vgpuData);
    char found[ALLOCATED];
    cr_assert_eq(vgpu_channel_read_bulk(channel, found, sizeof found), VGPU_OK);
    cr_assert_arr_eq(found, expected, sizeof found);
    channel_reply(channel);
}

Test(grants, one_is_good_once_within_its_range_and_in_its_own_session)
{
    struct host *host = host_start(NULL);
    struct vgpu_channel *own = channel_start(host, VGPU__TRANSPORT__TRANSPORT_TLS);
    struct vgpu_channel *other = channel_start(host, VGPU__TRANSPORT__TRANSPORT_TLS);
    uint64_t address = prepare(own);
    prepare(other);
    post(own, grant(address, GRANTED, TICKET));
    await_notice(own, VGPU__CUDA__METHOD__METHOD_vgpuPacketOut);

    channel_wait(other, packet_of("from a stranger.", 0));
    cr_assert_eq(channel_wait(own, packet_of("one byte too many", 0)), CUDA_ERROR_INVALID_VALUE);
    cr_assert_eq(channel_wait(own, packet_of("!", GRANTED)), CUDA_ERROR_INVALID_VALUE);
    cr_assert_eq(channel_wait(own, packet_of("!", UINT64_MAX)), CUDA_ERROR_INVALID_VALUE);
    post(own, packet_of("the first time..", 0));
    post(own, packet_of("the second time.", 0));
    await_notice(own, VGPU__CUDA__METHOD__METHOD_vgpuTransferDone);
    channel_wait(own, packet_of("the third time..", 0));
    cr_assert_eq(channel_wait(own, grant(address, GRANTED, TICKET)), CUDA_ERROR_INVALID_VALUE);
    assert_holds(own, address, (char[ALLOCATED]){"the first time.."});

    cr_assert_eq(channel_wait(own, grant(address + 1, ALLOCATED, TICKET + 1)),
                 CUDA_ERROR_INVALID_VALUE);
    host_stop(host);
}

struct keyed {
    struct vgpu_channel *channel;
    const Vgpu__Welcome *welcome;
};

static struct keyed open_with_key(const struct host *host)
{
    const Vgpu__Welcome *welcome =
        wire_open_session(wire_log_in(host, wire_connect(host->address)), "test");
    struct vgpu_channel *channel = channel_open(host, welcome, VGPU__TRANSPORT__TRANSPORT_TLS);
    Vgpu__Cuda__VgpuToken secret = VGPU__CUDA__VGPU_TOKEN__INIT;
    secret.bytes = (ProtobufCBinaryData){32, (uint8_t[32]){1, 2, 3}};
    Vgpu__Cuda__VgpuHostLinkKeyRequest request = VGPU__CUDA__VGPU_HOST_LINK_KEY_REQUEST__INIT;
    request.secret = &secret;
    cr_assert_eq(channel_wait(channel, CALL(vgpuHostLinkKey, request)), CUDA_SUCCESS);
    return (struct keyed){channel, welcome};
}

static void meet(struct keyed from, unsigned host, const char *address, struct keyed to)
{
    Vgpu__Cuda__VgpuHostLinkOpenRequest request = VGPU__CUDA__VGPU_HOST_LINK_OPEN_REQUEST__INIT;
    request.host = host;
    request.address = (char *)address;
    request.session = to.welcome->session_id;
    request.size = request.session.len;
    cr_assert_eq(channel_wait(from.channel, CALL(vgpuHostLinkOpen, request)), CUDA_SUCCESS);
}

Test(grants, another_tenant_cannot_link_even_with_the_secret)
{
    struct host_pair pair = host_pair_start(NULL, WORDS("VGPU_LOG=info"));
    struct keyed target = open_with_key(pair.second);
    struct host as_other = *pair.first;
    as_other.credentials = strchr(host_add_tenant(pair.first, "other", NULL), '=') + 1;
    meet(open_with_key(&as_other), 1, pair.second->address, target);
    ASSERT_EVENTUALLY(strstr(host_log(pair.second), "a channel was not admitted: refused"));

    meet(open_with_key(pair.first), 1, pair.second->address, target);
    ASSERT_EVENTUALLY(strstr(host_log(pair.second), "a link to another host's worker is open"));
    cr_assert_eq(count_occurrences(host_log(pair.second), "worker is open"), 1);
    host_pair_stop(pair);
}

Test(grants, what_is_no_host_gets_only_a_fixed_greeting)
{
    struct host *host = host_start(NULL);
    struct keyed session = open_with_key(host);
    const char *address;
    int listener = wire_listen(1, &address);
    meet(session, 1, address, session);
    int fd = wire_accept(listener);
    char heard[64], expected[32] = "VGPUCHAN";
    expected[14] = VGPU__PURPOSE__PURPOSE_PROBE;
    cr_assert_eq(vgpu_socket_receive(fd, heard, sizeof expected, vgpu_now() + PATIENCE), VGPU_OK);
    cr_assert_arr_eq(heard, expected, sizeof expected);
    wire_send(fd, "HTTP/1.1 400 Bad Request", VGPU_FRAME_HEADER_BYTES);
    cr_assert_eq(vgpu_socket_receive(fd, heard, 1, vgpu_now() + PATIENCE), VGPU_CLOSED);
    ASSERT_CONTAINS(host_log(host), "no host answers");
    host_stop(host);
}
