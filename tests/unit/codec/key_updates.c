/* No TLS key seals more than its share of records. */
#include <openssl/ssl.h>
#include <stdatomic.h>

#include "tests/unit/codec/pair.h"

enum {
    RECORDS = 2 * 65536 + 1
};

static void count_update(int is_sent, int version, int type, const void *bytes, size_t size,
                         SSL *tls, void *count)
{
    (void)version, (void)size, (void)tls;
    if (!is_sent && type == SSL3_RT_HANDSHAKE && *(const uint8_t *)bytes == SSL3_MT_KEY_UPDATE)
        ++*(atomic_uint *)count;
}

static void *send_records(void *argument)
{
    struct vgpu_transport *end = argument;
    vgpu_status status = VGPU_OK;
    for (unsigned i = 0; i < RECORDS && status == VGPU_OK; i++) {
        status = end->ops->send(end, &(uint8_t){(uint8_t)i}, 1);
        if (status == VGPU_OK)
            status = end->ops->flush(end, true);
    }
    return (void *)status;
}

/* Returns how many were right. */
static void *receive_records(void *argument)
{
    struct vgpu_transport *end = argument;
    size_t count = 0, size;
    for (uint8_t byte; count < RECORDS && end->ops->receive(end, &byte, 1, &size) == VGPU_OK &&
                       byte == (uint8_t)count;)
        count++;
    return (void *)count;
}

Test(key_updates, come_in_both_directions_and_lose_nothing, .timeout = 120)
{
    struct pair pair;
    atomic_uint updates[2] = {0, 0};
    pair_init(&pair, &vgpu_transport_tls);
    for (size_t i = 0; i < 2; i++) {
        SSL_set_msg_callback(pair.proofs[i], count_update);
        SSL_set_msg_callback_arg(pair.proofs[i], &updates[i]);
    }
    pthread_t senders[] = {spawn(send_records, pair.client), spawn(send_records, pair.worker)};
    pthread_t receiver = spawn(receive_records, pair.client);
    cr_assert_eq((size_t)receive_records(pair.worker), RECORDS);
    cr_assert_eq((size_t)join(receiver), RECORDS);
    for (size_t i = 0; i < 2; i++) {
        cr_assert_null(join(senders[i]));
        cr_assert_eq(updates[i], 2);
    }
    pair_fini(&pair);
}
