/* Speaks to the test's host, or stands in for one, byte by byte. All of it is closed when the test
 * ends. */
#ifndef VGPU_TESTS_E2E_WIRE_H
#define VGPU_TESTS_E2E_WIRE_H

#include <openssl/types.h>

#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"
#include "tests/e2e/harness/host.h"

int wire_connect(const char *address);

/* Sends what the peer will take: it may hang up on the way. */
void wire_send(int fd, const void *bytes, size_t size);

/* Reads, and discards, until the peer hangs up. */
void wire_await_close(int fd);
bool wire_is_open(int fd);

/* A listener on a free loopback port. With a `backlog` below 0 it refuses connections. */
int wire_listen(int backlog, const char **address);
int wire_accept(int listener);

/* A control connection that has passed its handshake: as the host's tenant, or as the host. */
SSL *wire_log_in(const struct host *host, int fd);
SSL *wire_pose_as(const struct host *host, int fd);

void wire_send_message(SSL *tls, uint16_t method, const ProtobufCMessage *message);

/* The next frame, which must have this method. */
void *wire_receive_message(SSL *tls, uint16_t method, const ProtobufCMessageDescriptor *type);

/* Sends a Hello for these protocol versions. */
void wire_say_hello(SSL *tls, uint32_t oldest, uint32_t newest, const char *program);
Vgpu__Welcome *wire_open_session(SSL *tls, const char *program);

/* Ends the session at once, with no grace period. It may have ended already. */
void wire_say_farewell(SSL *tls);
void wire_greet(int fd, const Vgpu__Welcome *welcome, Vgpu__Transport transport);

/* The whole answer to an HTTP GET from a host that serves metrics. */
const char *wire_get(const struct host *host, const char *path);
const char *wire_get_from(const char *address, const char *path);

#endif
