/* What hosts once wrote and said still works. tests/compat/README.md describes the files. */
#include <glob.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "auth/tls.h"
#include "codec/transport/ring.h"
#include "proto/cuda.pb-c.h"
#include "tests/compat/replay.h"
#include "tests/e2e/harness/channel.h"

SANDBOXED_SUITE(compatibility);

#define FIXTURES VGPU_SOURCE_DIR "/tests/compat"

/* Git keeps no modes, and a host writes into its folder. */
static struct host *copy_folder(void)
{
    assert_succeeds(run(WORDS("cp", "-r", text("%s/folder-1", FIXTURES), scratch("old")), NULL));
    assert_succeeds(run(WORDS("chmod", "-R", "go=", scratch("old")), NULL));
    struct host *host = keep(calloc(1, sizeof *host), free);
    host->folder = scratch("old/host");
    host->credentials = scratch("old/credentials/" TENANT ".pem");
    return host;
}

static const char *const *as(const char *name)
{
    return join_words(WORDS(text("VGPU_CREDENTIALS=%s/%s.pem", scratch("old/credentials"), name)),
                      NULL);
}

Test(compatibility, a_folder_of_format_1_opens_whole)
{
    struct host *host = copy_folder();
    const json_t *listed = parse_json(read_text(scratch("old/tenants.json")));
    host_serve(host, NULL, WORDS("VGPU_SOFT_DEVICES=2"));
    for (size_t i = 0; i < json_array_size(listed); i++) {
        json_t *old = json_array_get(listed, i), *value;
        const json_t *now = host_tenant(host, json_text(old, "name"));
        const char *key;
        json_object_foreach (old, key, value)
            cr_assert(json_equal(value, json_object_get(now, key)), "%s differs in %s",
                      json_text(old, "name"), key);
    }
    cr_assert_eq(json_number(host_ask(host, "status"), "max_sessions"), 77);
    for (const char *const *name = WORDS(TENANT, "limited", "renamed", "stolen-new"); *name; name++)
        assert_serves(host, as(*name));
    for (const char *const *name = WORDS("former", "renamed-old", "stolen"); *name; name++)
        assert_refused(host, as(*name), WORDS("revoked"));
    assert_refused(host, as("paused"), WORDS("disabled"));
    assert_serves(host,
                  WORDS("VGPU_CREDENTIALS", text("XDG_CONFIG_HOME=%s", scratch("old/config"))));

    /* Its authority still signs, and its record of revocations still counts by itself. */
    assert_serves(host, WORDS(host_add_tenant(host, "newer", NULL)));
    write_text(text("%s/tenants/stolen.conf", host->folder), "[tenant]\n");
    assert_refused(host, as("stolen"), WORDS("revoked"));
    host_stop(host);
}

static struct conversation read_conversation(const char *path)
{
    struct stat file;
    FILE *stream = fopen(path, "re");
    cr_assert(stream && stat(path, &file) == 0, "cannot read %s", path);
    uint8_t *bytes = keep(malloc((size_t)file.st_size), free);
    cr_assert_eq(fread(bytes, (size_t)file.st_size, 1, stream), 1);
    fclose(stream);
    return (struct conversation){bytes, bytes + file.st_size};
}

/* Sends the recorded Hello as it is. */
static const Vgpu__Welcome *say_hello(SSL *tls, struct conversation *conversation, bool *is_monitor)
{
    const uint8_t *hello = conversation->at + 1;
    struct record record;
    cr_assert(conversation_next(conversation, &record) && record.speaker == CLIENT_TO_DAEMON);
    Vgpu__Hello *said = vgpu__hello__unpack(NULL, record.frame.message_size, record.message);
    cr_assert(said && !said->base.n_unknown_fields);
    *is_monitor = said->monitor;
    vgpu__hello__free_unpacked(said, NULL);
    cr_assert_eq(vgpu_tls_send(tls, hello, (size_t)(conversation->at - hello), VGPU_NEVER),
                 VGPU_OK);
    cr_assert(conversation_next(conversation, &record) && record.speaker == DAEMON_TO_CLIENT);
    const Vgpu__Welcome *welcome =
        wire_receive_message(tls, record.frame.method, &vgpu__welcome__descriptor);
    Vgpu__Welcome *old = vgpu__welcome__unpack(NULL, record.frame.message_size, record.message);
    cr_assert(old && !old->base.n_unknown_fields);
    cr_assert(welcome->version == old->version && !welcome->window == !old->window &&
              welcome->session_id.len == old->session_id.len &&
              welcome->session_key.len == old->session_key.len);
    cr_assert_str_eq(welcome->tenant, old->tenant);
    vgpu__welcome__free_unpacked(old, NULL);
    return welcome;
}

static vgpu_status try_replay(const struct host *host, struct conversation conversation,
                              Vgpu__Transport transport, struct vgpu_error *error)
{
    int control = wire_connect(host->address);
    SSL *tls = wire_log_in(host, control);
    bool is_monitor;
    const Vgpu__Welcome *welcome = say_hello(tls, &conversation, &is_monitor);
    struct vgpu_channel *channel = channel_open(host, welcome, transport);
    vgpu_status status =
        replay(conversation, is_monitor ? REPLAY_NVML : REPLAY_CUDA, channel, error);
    wire_say_farewell(tls);
    vgpu_channel_fail(channel, VGPU_CLOSED);
    shutdown(control, SHUT_RDWR);
    return status;
}

static void assert_replays(const struct host *host, const char *path, Vgpu__Transport transport)
{
    struct vgpu_error error = {0};
    vgpu_status status = try_replay(host, read_conversation(path), transport, &error);
    cr_expect_eq(status, VGPU_OK, "%s: %s", path,
                 *error.text ? error.text : vgpu_status_text(status));
}

/* As the recordings' host was, but that it keeps no image: each began with an empty cache. */
static struct host *start_as_recorded(void)
{
    struct host *host = copy_folder();
    host_serve(host, WORDS("--image-cache-size", "0"),
               WORDS("VGPU_SOFT_MODE=lazy", "VGPU_SOFT_DEVICES=2", "VGPU_SOFT_ARCH=7.5",
                     "VGPU_SOFT_STRICT"));
    return host;
}

Test(compatibility, conversations_of_protocol_2_are_served, .timeout = 300)
{
    struct host *host = start_as_recorded();
    glob_t found;
    cr_assert_eq(glob(FIXTURES "/protocol-2/*/*", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++)
        assert_replays(host, found.gl_pathv[i], VGPU__TRANSPORT__TRANSPORT_TLS);
    globfree(&found);
    host_stop(host);
}

Test(compatibility, shared_memory_is_laid_out_as_in_protocol_2, .timeout = 300)
{
    static const size_t OFFSETS[][2] = {{offsetof(struct vgpu_ring, head), 0},
                                        {offsetof(struct vgpu_ring, tail), 128},
                                        {offsetof(struct vgpu_ring, reader_sleeps), 256},
                                        {offsetof(struct vgpu_ring, writer_sleeps), 260},
                                        {offsetof(struct vgpu_ring, closed), 264},
                                        {offsetof(struct vgpu_ring, reader_dozes), 268},
                                        {offsetof(struct vgpu_ring, watched), 384},
                                        {offsetof(struct vgpu_ring, bell), 388},
                                        {offsetof(struct vgpu_ring, bytes), 4096},
                                        {sizeof(struct vgpu_ring), 4096 + (2 << 20)}};
    for (size_t i = 0; i < VGPU_COUNT(OFFSETS); i++)
        cr_assert_eq(OFFSETS[i][0], OFFSETS[i][1]);
    struct host *host = start_as_recorded();
    assert_replays(host, FIXTURES "/protocol-2/cuda/struct_arguments_driver",
                   VGPU__TRANSPORT__TRANSPORT_SHM);
    host_stop(host);
}

/* Flips the last bit of the worker's last frame of this method that has any. */
static struct conversation spoil(uint16_t method)
{
    struct conversation whole = read_conversation(FIXTURES "/protocol-2/tour/tour"), rest = whole;
    uint8_t *last = NULL;
    for (struct record record; conversation_next(&rest, &record);) {
        if (record.speaker == WORKER_TO_CLIENT && record.frame.method == method &&
            rest.at > record.message)
            last = (uint8_t *)rest.at - 1;
    }
    if (last)
        *last ^= 1;
    return whole;
}

Test(compatibility, a_replay_notices_one_wrong_bit, .timeout = 300)
{
    struct host *host = start_as_recorded();
    static const uint16_t METHODS[] = {VGPU__CUDA__METHOD__METHOD_vgpuData,
                                       VGPU__CUDA__METHOD__METHOD_vgpuWriteBack,
                                       VGPU__CUDA__METHOD__METHOD_cuCtxGetLimit};
    for (size_t i = 0; i < VGPU_COUNT(METHODS); i++)
        cr_assert_eq(try_replay(host, spoil(METHODS[i]), VGPU__TRANSPORT__TRANSPORT_TLS, NULL),
                     VGPU_INVALID, "method %u", METHODS[i]);
    host_stop(host);
}

Test(compatibility, an_unknown_method_is_not_supported_and_the_next_call_works, .timeout = 300)
{
    static const uint8_t JUNK[100000] = {0xff, 0xff, 0xff};
    static const uint16_t UNKNOWN[] = {VGPU__CUDA__METHOD__METHOD_NONE, 30000, UINT16_MAX};
    struct host *host = host_start(NULL);
    for (Vgpu__Transport transport = VGPU__TRANSPORT__TRANSPORT_SHM;
         transport <= VGPU__TRANSPORT__TRANSPORT_TLS; transport++) {
        struct vgpu_channel *channel = channel_start(host, transport);
        channel_enter_context(channel, 0);
        struct vgpu_outgoing synchronize = {.method = VGPU__CUDA__METHOD__METHOD_cuCtxSynchronize};
        for (size_t i = 0; i < VGPU_COUNT(UNKNOWN); i++) {
            struct vgpu_outgoing call = {.method = UNKNOWN[i],
                                         .message = JUNK,
                                         .message_size = 3,
                                         .bulk = JUNK,
                                         .bulk_size = sizeof JUNK};
            cr_assert_eq(channel_wait(channel, call), CUDA_ERROR_NOT_SUPPORTED);
            cr_assert_eq(channel_wait(channel, synchronize), CUDA_SUCCESS);
            /* Sent without waiting, it fails the next synchronize alone. */
            cr_assert_eq(vgpu_channel_send(channel, &call), VGPU_OK);
            cr_assert_eq(channel_wait(channel, synchronize), CUDA_ERROR_NOT_SUPPORTED);
            cr_assert_eq(channel_wait(channel, synchronize), CUDA_SUCCESS);
        }
    }
    host_stop(host);
}
