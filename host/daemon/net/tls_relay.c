#include "host/daemon/net/tls_relay.h"

#include <errno.h>
#include <grp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "auth/tls.h"
#include "codec/base/socket.h"

/* Each connection has two rows in the table for poll. */
enum {
    SECURE,
    PLAIN,
    ROWS
};

/* Both are false once the connection is over. Like the daemon, neither waits for a full socket. */
static bool pass_inward(SSL *tls, int plain)
{
    vgpu_status status;
    do {
        char bytes[SSL3_RT_MAX_PLAIN_LENGTH];
        size_t size = 0;
        status = vgpu_tls_receive(tls, bytes, sizeof bytes, &size, 0);
        if (vgpu_socket_send(plain, bytes, size, 0) != VGPU_OK)
            return false;
    } while (status == VGPU_OK && SSL_pending(tls));
    return status == VGPU_OK || status == VGPU_TIMEOUT;
}

static bool pass_outward(SSL *tls, struct pollfd rows[ROWS])
{
    char bytes[SSL3_RT_MAX_PLAIN_LENGTH];
    ssize_t size;
    while ((size = recv(rows[PLAIN].fd, bytes, sizeof bytes, MSG_DONTWAIT)) > 0) {
        if (vgpu_tls_send(tls, bytes, (size_t)size, 0) != VGPU_OK)
            return false;
    }
    if (size < 0)
        return errno == EAGAIN;
    /* The daemon has said its last, and may still wait for the client to hang up. */
    shutdown(rows[SECURE].fd, SHUT_WR);
    rows[PLAIN].events = 0;
    return !(rows[PLAIN].revents & POLLHUP);
}

static int by_number(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

/* A copy of any other socket, or of the folder's lock, would keep that open behind the daemon. */
static void close_all_but(const struct pollfd *rows, size_t count, int *room)
{
    for (size_t i = 0; i < count; i++)
        room[i] = rows[i].fd;
    qsort(room, count, sizeof *room, by_number);
    int next = 0;
    for (size_t i = 0; i < count; next = room[i++] + 1) {
        while (next < room[i])
            close(next++);
    }
    closefrom(next);
}

/* It reads the network with a library that may by now be out of date. */
static bool drop_rights(const Vgpu__Sandbox *sandbox)
{
    return (!sandbox->user || (setgroups(0, NULL) == 0 && setgid(sandbox->group) == 0 &&
                               setuid(sandbox->user) == 0)) &&
           prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0;
}

/* The first round tries every connection, since OpenSSL may hold input already. */
static _Noreturn void relay(const struct vgpu_relayed *each, struct pollfd *table, size_t count)
{
    prctl(PR_SET_NAME, "vgpu-relay");
    for (size_t open = count; open; poll(table, count * ROWS, open ? -1 : 0)) {
        for (size_t i = 0; i < count; i++) {
            struct pollfd *rows = &table[i * ROWS];
            if ((!rows[PLAIN].revents || pass_outward(each[i].tls, rows)) &&
                (!rows[SECURE].revents || pass_inward(each[i].tls, rows[PLAIN].fd)))
                continue;
            vgpu_close(&rows[SECURE].fd);
            vgpu_close(&rows[PLAIN].fd);
            open--;
        }
    }
    _exit(EXIT_SUCCESS);
}

/* Returns how many it made. */
static size_t make_pairs(struct vgpu_relayed *each, struct pollfd *table, size_t count)
{
    size_t made = 0;
    for (int ends[2]; made < count && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
         made++) {
        each[made].plain = ends[0];
        table[made * ROWS + SECURE] = (struct pollfd){each[made].secure, POLLIN, POLLIN};
        table[made * ROWS + PLAIN] = (struct pollfd){ends[1], POLLIN, 0};
    }
    return made;
}

vgpu_status vgpu_tls_relay_start(struct vgpu_relayed *each, size_t count,
                                 const Vgpu__Sandbox *sandbox)
{
    struct pollfd *table = calloc(count * ROWS, sizeof *table);
    int *room = calloc(count * ROWS, sizeof *room);
    size_t made = table && room ? make_pairs(each, table, count) : 0;
    pid_t pid = table && room && made == count ? fork() : -1;
    if (pid == 0) {
        close_all_but(table, count * ROWS, room);
        if (!drop_rights(sandbox))
            _exit(EXIT_FAILURE);
        relay(each, table, count);
    }
    int cause = errno;
    for (size_t i = 0; i < made; i++) {
        close(table[i * ROWS + PLAIN].fd);
        if (pid < 0)
            vgpu_close(&each[i].plain);
    }
    free(room);
    free(table);
    errno = cause;
    return pid > 0 ? VGPU_OK : VGPU_SYSTEM;
}
