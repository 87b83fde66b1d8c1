#include "host/daemon/net/connection_snapshot.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "host/daemon/net/connection_private.h"
#include "host/daemon/net/tls_relay.h"
#include "host/daemon/session/session_snapshot.h"

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_client_connections, member)
static const struct vgpu_field CONNECTIONS[] = {
    FIELD(BYTES, queue.turn),
    FIELD(BYTES, refusals.counts),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_client_connection, member)
static const struct vgpu_field CONNECTION[] = {
    FIELD(BYTES, phase),  FIELD(BYTES, deadline),    FIELD(DESCRIPTOR, fd),    FIELD(BYTES, local),
    FIELD(TEXT, address), FIELD(BYTES, input.bytes), FIELD(BYTES, input.size), {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_waiter, member)
static const struct vgpu_field WAITER[] = {
    FIELD(TEXT, tenant),  FIELD(BYTES, since),     FIELD(BYTES, turn),
    FIELD(BYTES, number), FIELD(TEXT, cause.text), {0},
};
#undef FIELD

static const struct vgpu_field OWNER[] = {VGPU_FIELD(BYTES, struct vgpu_host_session, number), {0}};

/* The caller frees the list, which ends with null. The pending and the queued keep their order. */
static struct vgpu_client_connection **list_all(const struct vgpu_client_connections *connections,
                                                size_t *count)
{
    struct vgpu_client_connection *connection,
        **all = calloc(connections->pending_count + connections->queue.count +
                           2 * (size_t)connections->sessions->worker_count + 1,
                       sizeof(struct vgpu_client_connection *));
    *count = 0;
    if (!all)
        return NULL;
    TAILQ_FOREACH (connection, &connections->pending, place) {
        if (connection->phase != PHASE_HANDSHAKE)
            all[(*count)++] = connection;
    }
    const struct vgpu_waiter *waiter;
    TAILQ_FOREACH (waiter, &connections->queue.waiters, place)
        all[(*count)++] = waiter->connection;
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &connections->sessions->list, place) {
        if (session->connection)
            all[(*count)++] = session->connection;
        if (session->liveness_socket)
            all[(*count)++] = session->liveness_socket;
    }
    return all;
}

bool vgpu_client_connections_have_handshakes(const struct vgpu_client_connections *connections)
{
    const struct vgpu_client_connection *connection;
    TAILQ_FOREACH (connection, &connections->pending, place) {
        if (connection->phase == PHASE_HANDSHAKE)
            return true;
    }
    return false;
}

static bool keep_certificates(struct vgpu_client_connection *connection)
{
    if (connection->certificates)
        return true;
    STACK_OF(X509) *kept = sk_X509_new_null();
    if (kept &&
        X509_add_cert(kept, SSL_get0_peer_certificate(connection->tls), X509_ADD_FLAG_UP_REF) &&
        X509_add_certs(kept, SSL_get_peer_cert_chain(connection->tls), X509_ADD_FLAG_UP_REF))
        connection->certificates = kept;
    else
        sk_X509_pop_free(kept, X509_free);
    return connection->certificates;
}

/* The pair's end takes the socket's number, for which its events were made. */
static void switch_to_relay(struct vgpu_client_connection *connection, int plain)
{
    event_del(connection->readable);
    event_del(connection->writable);
    SSL_free(connection->tls);
    connection->tls = NULL;
    dup3(plain, connection->fd, O_CLOEXEC);
    close(plain);
    event_add(connection->readable, NULL);
}

vgpu_status vgpu_client_connections_relay(struct vgpu_client_connections *connections,
                                          struct vgpu_error *error)
{
    size_t count, secure = 0;
    struct vgpu_client_connection **all = list_all(connections, &count);
    struct vgpu_relayed *relayed = calloc(count + 1, sizeof *relayed);
    bool is_good = all && relayed;
    for (size_t i = 0; is_good && i < count; i++) {
        if (!all[i]->tls || all[i]->phase == PHASE_CLOSING)
            continue;
        is_good = keep_certificates(all[i]);
        relayed[secure] = (struct vgpu_relayed){all[i]->tls, all[i]->fd, -1};
        all[secure++] = all[i];
    }
    is_good = is_good &&
              (!secure || vgpu_tls_relay_start(relayed, secure,
                                               &connections->machine->recipe.sandbox) == VGPU_OK);
    if (!is_good)
        vgpu_explain(error, "the host cannot start a relay for its connections: %s",
                     vgpu_cause_of(errno, NULL).text);
    for (size_t i = 0; is_good && i < secure; i++)
        switch_to_relay(all[i], relayed[i].plain);
    free(relayed);
    free(all);
    return is_good ? VGPU_OK : VGPU_SYSTEM;
}

static json_t *save_certificates(const STACK_OF(X509) * certificates)
{
    json_t *saved = json_array();
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        unsigned char *bytes = NULL;
        int size = i2d_X509(sk_X509_value(certificates, i), &bytes);
        saved =
            vgpu_snapshot_append(saved, size > 0 ? vgpu_snapshot_bytes(bytes, (size_t)size) : NULL);
        OPENSSL_free(bytes);
    }
    return saved;
}

static json_t *save_waiter(const struct vgpu_waiter *waiter)
{
    json_t *saved = vgpu_snapshot_set(vgpu_fields_save(waiter, WAITER), "hello",
                                      vgpu_snapshot_message(&waiter->hello->base));
    return vgpu_snapshot_set(saved, "client",
                             vgpu_fields_save(&waiter->client, vgpu_client_fields));
}

static json_t *save_connection(const struct vgpu_client_connection *connection)
{
    json_t *saved = vgpu_snapshot_set(vgpu_fields_save(connection, CONNECTION), "certificates",
                                      save_certificates(connection->certificates));
    if (connection->waiter)
        return vgpu_snapshot_set(saved, "waiter", save_waiter(connection->waiter));
    if (connection->session)
        return vgpu_snapshot_set(saved, "session", vgpu_fields_save(connection->session, OWNER));
    return saved;
}

json_t *vgpu_client_connections_save(const struct vgpu_client_connections *connections)
{
    size_t count;
    struct vgpu_client_connection **all = list_all(connections, &count);
    json_t *list = all ? json_array() : NULL;
    for (size_t i = 0; list && i < count; i++)
        list = vgpu_snapshot_append(list, save_connection(all[i]));
    free(all);
    return vgpu_snapshot_set(vgpu_fields_save(connections, CONNECTIONS), "list", list);
}

static bool load_certificates(struct vgpu_client_connection *connection, const json_t *saved)
{
    if (json_array_size(saved) && !(connection->certificates = sk_X509_new_null()))
        return false;
    for (size_t i = 0; i < json_array_size(saved); i++) {
        size_t size = 0;
        unsigned char *bytes = vgpu_snapshot_read_bytes(json_array_get(saved, i), &size);
        X509 *certificate =
            bytes ? d2i_X509(NULL, &(const unsigned char *){bytes}, (long)size) : NULL;
        free(bytes);
        if (!certificate || !sk_X509_push(connection->certificates, certificate))
            return false;
    }
    return true;
}

static bool load_waiter(struct vgpu_client_connection *connection, const json_t *saved)
{
    struct vgpu_waiter *waiter = connection->waiter = calloc(1, sizeof *waiter);
    if (!waiter)
        return false;
    waiter->connection = connection;
    TAILQ_INSERT_TAIL(&connection->all->queue.waiters, waiter, place);
    connection->all->queue.count++;
    waiter->hello =
        vgpu_snapshot_read_message(json_object_get(saved, "hello"), &vgpu__hello__descriptor);
    return waiter->hello && vgpu_fields_load(waiter, WAITER, saved) &&
           vgpu_fields_load(&waiter->client, vgpu_client_fields, json_object_get(saved, "client"));
}

static bool give_to_session(struct vgpu_client_connection *connection, const json_t *saved)
{
    struct vgpu_host_session wanted = {0}, *session;
    if (!vgpu_fields_load(&wanted, OWNER, saved))
        return false;
    TAILQ_FOREACH (session, &connection->all->sessions->list, place) {
        if (session->number != wanted.number)
            continue;
        connection->session = session;
        *(connection->phase == PHASE_LIVENESS_SOCKET ? &session->liveness_socket
                                                     : &session->connection) = connection;
        return true;
    }
    return false;
}

static bool place(struct vgpu_client_connection *connection, const json_t *saved)
{
    if (json_object_get(saved, "waiter"))
        return load_waiter(connection, json_object_get(saved, "waiter"));
    if (json_object_get(saved, "session"))
        return give_to_session(connection, json_object_get(saved, "session"));
    TAILQ_INSERT_TAIL(&connection->all->pending, connection, place);
    connection->all->pending_count++;
    return true;
}

bool vgpu_client_connections_load(struct vgpu_client_connections *connections, const json_t *saved)
{
    const json_t *list = json_object_get(saved, "list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *one = json_array_get(list, i);
        struct vgpu_client_connection *connection = calloc(1, sizeof *connection);
        if (!connection)
            return false;
        connection->all = connections;
        if (!vgpu_fields_load(connection, CONNECTION, one) || !place(connection, one)) {
            free(connection); /* nothing is used after a failure, so nothing else is undone */
            return false;
        }
        if (!load_certificates(connection, json_object_get(one, "certificates")) ||
            !vgpu_client_connection_watch(connection))
            return false;
    }
    return vgpu_fields_load(connections, CONNECTIONS, saved);
}
