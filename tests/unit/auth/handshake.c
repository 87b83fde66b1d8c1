/* Who may talk to whom on a control connection. Both ends run on one thread, by turns. */
#include <openssl/ssl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "tests/unit/auth/fixture.h"

static struct vgpu_identity authority, stranger, host, tenant;
static int ends[2];
static SSL *client, *server;

static void set_up(void)
{
    authority = issue(VGPU_ROLE_AUTHORITY, NULL, "authority", 10);
    stranger = issue(VGPU_ROLE_AUTHORITY, NULL, "authority", 10);
    host = issue(VGPU_ROLE_HOST, &authority, "host.example.com", 10);
    tenant = issue(VGPU_ROLE_TENANT, &authority, "research", 10);
}

static void hang_up(void)
{
    if (!client)
        return;
    SSL_free(client);
    SSL_free(server);
    close(ends[0]);
    close(ends[1]);
}

static void tear_down(void)
{
    hang_up();
    vgpu_identity_fini(&authority);
    vgpu_identity_fini(&stranger);
    vgpu_identity_fini(&host);
    vgpu_identity_fini(&tenant);
}

TestSuite(handshake, .init = set_up, .fini = tear_down);

static SSL *make_end(enum vgpu_tls_role role, const struct vgpu_identity *identity, int fd)
{
    struct vgpu_credentials credentials = {*identity, NULL, sk_X509_new_null()};
    sk_X509_push(credentials.authorities, authority.certificate);
    SSL_CTX *context;
    cr_assert_eq(vgpu_credentials_context(&credentials, role, &context, NULL), VGPU_OK);
    SSL *tls = vgpu_tls_create(context, fd);
    SSL_CTX_free(context);
    sk_X509_free(credentials.authorities);
    return tls;
}

static void prepare(const char *name)
{
    hang_up();
    cr_assert(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    client = make_end(VGPU_TLS_CLIENT, &tenant, ends[0]);
    server = make_end(VGPU_TLS_SERVER, &host, ends[1]);
    cr_assert_eq(vgpu_credentials_expect_host(client, name), VGPU_OK);
}

static bool shake(void)
{
    vgpu_status ours = VGPU_TIMEOUT, theirs = VGPU_TIMEOUT;
    for (int turn = 0; turn < 4; turn++) {
        if (ours == VGPU_TIMEOUT)
            ours = vgpu_tls_handshake(client, 0);
        if (theirs == VGPU_TIMEOUT)
            theirs = vgpu_tls_handshake(server, 0);
    }
    cr_assert(ours != VGPU_TIMEOUT && theirs != VGPU_TIMEOUT);
    return ours == VGPU_OK && theirs == VGPU_OK;
}

static void replace(struct vgpu_identity *identity, struct vgpu_identity other)
{
    vgpu_identity_fini(identity);
    *identity = other;
}

static void assert_refused(SSL **judge, long verdict)
{
    prepare("localhost");
    cr_assert_not(shake());
    cr_assert_eq(SSL_get_verify_result(*judge), verdict, "%s",
                 X509_verify_cert_error_string(SSL_get_verify_result(*judge)));
}

Test(handshake, names_the_tenant_and_sends_no_ticket)
{
    prepare("localhost");
    cr_assert(shake());
    char subject[VGPU_SUBJECT_BYTES];
    cr_assert(vgpu_certificate_subject(SSL_get0_peer_certificate(server), subject));
    cr_assert_str_eq(subject, "research");
    cr_assert_eq(SSL_version(client), TLS1_3_VERSION);
    cr_assert_eq(recv(ends[0], subject, 1, MSG_DONTWAIT), -1);
}

Test(handshake, checks_the_hosts_name)
{
    static const struct {
        const char *name;
        bool listed;
    } CASES[] = {
        {"localhost", true},
        {"127.0.0.1", true},
        {"::1", true},
        {"10.0.0.5", true},
        {"GPU.example.com", true},
        {"gpu.example.com.", true},
        {"a.pool.example.com", true},
        {"a.b.pool.example.com", false},
        {"example.com", false},
        {"10.0.0.6", false},
        {"host.example.com", false}, /* only its subject */
    };
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        prepare(CASES[i].name);
        cr_assert_eq(shake(), CASES[i].listed, "%s", CASES[i].name);
    }
    cr_assert_eq(vgpu_credentials_expect_host(client, ""), VGPU_INVALID);
    cr_assert_eq(vgpu_credentials_expect_host(client, ".example.com"), VGPU_INVALID);
}

Test(handshake, refuses_a_foreign_host)
{
    replace(&host, issue(VGPU_ROLE_HOST, &stranger, "host", 10));
    assert_refused(&client, X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY);
}

Test(handshake, refuses_a_foreign_tenant)
{
    replace(&tenant, issue(VGPU_ROLE_TENANT, &stranger, "research", 10));
    assert_refused(&server, X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY);
}

Test(handshake, refuses_an_expired_host)
{
    replace(&host, issue(VGPU_ROLE_HOST, &authority, "host", -1));
    assert_refused(&client, X509_V_ERR_CERT_HAS_EXPIRED);
}

Test(handshake, refuses_an_expired_tenant)
{
    replace(&tenant, issue(VGPU_ROLE_TENANT, &authority, "research", -1));
    assert_refused(&server, X509_V_ERR_CERT_HAS_EXPIRED);
}

Test(handshake, a_tenant_cannot_pose_as_a_host)
{
    replace(&host, issue(VGPU_ROLE_TENANT, &authority, "localhost", 10));
    assert_refused(&client, X509_V_ERR_INVALID_PURPOSE);
}

Test(handshake, a_host_cannot_pose_as_a_tenant)
{
    replace(&tenant, issue(VGPU_ROLE_HOST, &authority, "research", 10));
    assert_refused(&server, X509_V_ERR_INVALID_PURPOSE);
}

Test(handshake, a_tenant_cannot_issue_certificates)
{
    struct vgpu_identity forged = issue(VGPU_ROLE_TENANT, &tenant, "other", 10);
    prepare("localhost");
    STACK_OF(X509) *chain = sk_X509_new_null();
    sk_X509_push(chain, tenant.certificate);
    cr_assert(SSL_use_cert_and_key(client, forged.certificate, forged.key, chain, 1));
    cr_assert_not(shake());
    cr_assert_neq(SSL_get_verify_result(server), X509_V_OK);
    sk_X509_free(chain);
    vgpu_identity_fini(&forged);
}

Test(handshake, refuses_a_client_without_a_certificate)
{
    prepare("localhost");
    SSL_certs_clear(client);
    cr_assert_not(shake());
}

Test(handshake, refuses_tls_1_2)
{
    prepare("localhost");
    cr_assert(SSL_set_min_proto_version(client, TLS1_2_VERSION));
    cr_assert(SSL_set_max_proto_version(client, TLS1_2_VERSION));
    cr_assert_not(shake());
}

Test(handshake, receives_in_pieces_and_survives_a_closed_peer)
{
    prepare("localhost");
    cr_assert(shake());
    char bytes[7] = "";
    size_t filled = 0;
    cr_assert_eq(vgpu_tls_send(client, "abc", 3, SOON), VGPU_OK);
    cr_assert_eq(vgpu_tls_receive(server, bytes, 6, &filled, 0), VGPU_TIMEOUT);
    cr_assert_eq(vgpu_tls_send(client, "def", 3, SOON), VGPU_OK);
    cr_assert_eq(vgpu_tls_receive(server, bytes, 6, &filled, 0), VGPU_OK);
    cr_assert_str_eq(bytes, "abcdef");

    signal(SIGPIPE, SIG_DFL);
    shutdown(ends[1], SHUT_RDWR);
    cr_assert_eq(vgpu_tls_send(client, "x", 1, SOON), VGPU_CLOSED);
}
