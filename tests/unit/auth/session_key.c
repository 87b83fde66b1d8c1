#include "auth/session_key.h"

#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "auth/tls.h"
#include "tests/unit/auth/fixture.h"

static struct end {
    struct vgpu_session_key key;
    int fd;
    SSL *tls;
    vgpu_status status;
} client, worker;

static void set_up(void)
{
    int ends[2];
    cr_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    cr_assert_eq(vgpu_session_key_generate(&client.key), VGPU_OK);
    worker.key = client.key;
    client.fd = ends[0];
    worker.fd = ends[1];
}

static void tear_down(void)
{
    SSL_free(client.tls);
    SSL_free(worker.tls);
}

TestSuite(session_key, .init = set_up, .fini = tear_down);

static void *connect_then_write(void *unused)
{
    client.status = vgpu_session_key_connect(&client.key, client.fd, SOON, &client.tls);
    send(client.fd, "after", 5, MSG_NOSIGNAL);
    return unused;
}

static void prove(void)
{
    pthread_t thread;
    cr_assert(pthread_create(&thread, NULL, connect_then_write, NULL) == 0);
    worker.status = vgpu_session_key_accept(&worker.key, worker.fd, SOON, &worker.tls);
    pthread_join(thread, NULL);
}

Test(session_key, is_new_each_time)
{
    cr_assert_eq(vgpu_session_key_generate(&worker.key), VGPU_OK);
    cr_assert_arr_neq(client.key.bytes, worker.key.bytes, VGPU_SESSION_KEY_BYTES);
}

Test(session_key, proves_itself_with_forward_secrecy)
{
    prove();
    cr_assert(client.status == VGPU_OK && worker.status == VGPU_OK);
    cr_assert_str_eq(SSL_get_cipher_name(client.tls), "TLS_AES_128_GCM_SHA256");
    EVP_PKEY *ephemeral = NULL;
    cr_assert(SSL_get_peer_tmp_key(client.tls, &ephemeral));
    EVP_PKEY_free(ephemeral);
}

Test(session_key, leaves_nothing_unread_and_reads_nothing_extra)
{
    prove();
    cr_assert(client.status == VGPU_OK && worker.status == VGPU_OK);
    char bytes[16] = "";
    cr_assert_eq(recv(worker.fd, bytes, sizeof bytes, MSG_DONTWAIT), 5);
    cr_assert_str_eq(bytes, "after");
    cr_assert_eq(recv(client.fd, bytes, sizeof bytes, MSG_DONTWAIT), -1);
}

Test(session_key, one_wrong_bit_fails_both_sides)
{
    client.key.bytes[VGPU_SESSION_KEY_BYTES - 1] ^= 1;
    prove();
    cr_assert(client.status == VGPU_DENIED && worker.status == VGPU_DENIED);
    cr_assert(!client.tls && !worker.tls);
}

Test(session_key, a_certificate_is_no_substitute)
{
    struct vgpu_identity impostor = issue(VGPU_ROLE_HOST, NULL, "localhost", 10);
    SSL_CTX *context = vgpu_tls_context_create(VGPU_TLS_SERVER);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    cr_assert(SSL_CTX_use_cert_and_key(context, impostor.certificate, impostor.key, NULL, 1));
    worker.tls = vgpu_tls_create(context, worker.fd);
    pthread_t thread;
    cr_assert(pthread_create(&thread, NULL, connect_then_write, NULL) == 0);
    cr_assert_neq(vgpu_tls_handshake(worker.tls, SOON), VGPU_OK);
    pthread_join(thread, NULL);
    cr_assert_eq(client.status, VGPU_DENIED);
    SSL_CTX_free(context);
    vgpu_identity_fini(&impostor);
}

Test(session_key, a_client_that_offers_no_key_is_refused)
{
    SSL_CTX *context = vgpu_tls_context_create(VGPU_TLS_CLIENT);
    client.tls = vgpu_tls_create(context, client.fd);
    SSL_CTX_free(context);
    cr_assert_eq(vgpu_tls_handshake(client.tls, 0), VGPU_TIMEOUT);
    cr_assert_eq(vgpu_session_key_accept(&worker.key, worker.fd, SOON, &worker.tls), VGPU_DENIED);
}

Test(session_key, silence_and_hang_ups_are_told_apart)
{
    int64_t deadline = vgpu_now() + 10 * VGPU_MILLISECOND;
    cr_assert_eq(vgpu_session_key_accept(&worker.key, worker.fd, deadline, &worker.tls),
                 VGPU_TIMEOUT);
    close(client.fd);
    cr_assert_eq(vgpu_session_key_accept(&worker.key, worker.fd, SOON, &worker.tls), VGPU_CLOSED);
}
