/* faulty_relay PORT SEED: forwards connections to 127.0.0.1:PORT. It prints its own port, and takes
 * orders, a letter each, on its standard input, which it repeats when they are in force:
 *
 *   f  from now on, at seeded points: split, stall, or cut a connection, printing each fault
 *   c  cut all connections
 *   d  go down: cut all, and refuse new ones     u  come up again
 *   s  fall silent on all, new ones too          1 to 9  fall silent on the Nth connection alone
 *   l  lag: hold each connection to about 60 MB/s
 *   m  refuse any more than the first three      x  cut those past the third
 *
 * It prints "accepted" or "refused" for each connection. A cut loses whatever the relay had taken
 * in and not passed on. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/random.h"

enum {
    PLAIN_SESSION_LINKS = 3 /* control, the channel and heartbeats */
};

static struct {
    struct sockaddr_in host;
    uint64_t seed;
    atomic_bool has_faults, is_down, is_silent, lags, is_full;
    atomic_uint silenced;
    pthread_mutex_t lock;
    struct link *links;
} relay = {.lock = PTHREAD_MUTEX_INITIALIZER};

struct way {
    struct link *link;
    int from, to;
    uint64_t seed;
};

struct link {
    struct link *next;
    unsigned number;
    int running; /* under the lock; the last way to stop closes the sockets */
    struct way ways[2];
};

static void cut(const struct link *link, bool resets)
{
    for (int i = 0; i < 2; i++) {
        /* To connect to nothing is to reset, and it wakes the other way's thread too. */
        if (!resets || connect(link->ways[i].from, &(struct sockaddr){AF_UNSPEC},
                               sizeof(struct sockaddr)) != 0)
            shutdown(link->ways[i].from, SHUT_RDWR);
    }
}

/* From one byte to 128 KiB, each order of magnitude as likely as the next. */
static size_t distance(struct way *way)
{
    return 1 + random_below(&way->seed, UINT64_C(1) << (2 + random_below(&way->seed, 16)));
}

static bool inflict(struct way *way)
{
    static const char *const FAULTS[] = {"split", "split", "split", "split",
                                         "stall", "stall", "cut",   "reset"};
    uint64_t kind = random_below(&way->seed, sizeof FAULTS / sizeof *FAULTS);
    puts(FAULTS[kind]);
    if (kind >= 6)
        cut(way->link, kind == 7);
    else
        usleep(kind < 4 ? 100 : (unsigned)random_below(&way->seed, 10000));
    return kind < 6;
}

static bool pass_on(struct way *way, const char *bytes, size_t size, size_t *left)
{
    if (relay.is_silent || relay.silenced == way->link->number)
        return true;
    if (relay.lags)
        usleep((unsigned)size / 60);
    while (size) {
        size_t step = relay.has_faults && *left < size ? *left : size;
        if (send(way->to, bytes, step, MSG_NOSIGNAL) != (ssize_t)step)
            return false;
        bytes += step;
        size -= step;
        if (!relay.has_faults || (*left -= step))
            continue;
        *left = distance(way);
        if (!inflict(way))
            return false;
    }
    return true;
}

static void *forward(void *argument)
{
    struct way *way = argument;
    char bytes[1 << 16];
    size_t left = distance(way);
    for (ssize_t got; (got = recv(way->from, bytes, sizeof bytes, 0)) > 0;) {
        if (!pass_on(way, bytes, (size_t)got, &left))
            break;
    }
    if (!relay.is_silent)
        cut(way->link, false);
    pthread_mutex_lock(&relay.lock);
    if (!--way->link->running && !relay.is_silent) {
        close(way->from);
        close(way->to);
    }
    pthread_mutex_unlock(&relay.lock);
    return NULL;
}

static void serve(int client, unsigned number)
{
    int host = socket(AF_INET, SOCK_STREAM, 0);
    struct link *link = calloc(1, sizeof *link);
    pthread_mutex_lock(&relay.lock);
    if (!link || relay.is_down || (relay.is_full && number > PLAIN_SESSION_LINKS) ||
        connect(host, (struct sockaddr *)&relay.host, sizeof relay.host) != 0) {
        puts("refused");
        close(host);
        close(client);
        free(link);
    } else {
        puts("accepted");
        uint64_t seed = relay.seed << 32 | 2 * number;
        *link = (struct link){
            relay.links, number, 2, {{link, client, host, seed}, {link, host, client, seed + 1}}};
        relay.links = link;
        for (int i = 0; i < 2; i++) {
            pthread_t thread;
            setsockopt(link->ways[i].from, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            if (pthread_create(&thread, NULL, forward, &link->ways[i]) != 0)
                abort();
            pthread_detach(thread);
        }
    }
    pthread_mutex_unlock(&relay.lock);
}

static void *obey(void *unused)
{
    for (int order; (order = getchar()) != EOF; printf("did %c\n", order)) {
        pthread_mutex_lock(&relay.lock);
        relay.has_faults |= order == 'f';
        relay.lags |= order == 'l';
        relay.is_full |= order == 'm';
        relay.is_silent = order == 's' || (relay.is_silent && order != 'u');
        relay.is_down = order == 'd' || (relay.is_down && order != 'u');
        if (order > '0' && order <= '9')
            relay.silenced = (unsigned)(order - '0');
        for (const struct link *link = relay.links; link; link = link->next) {
            if (link->running && (order == 'c' || order == 'd' ||
                                  (order == 'x' && link->number > PLAIN_SESSION_LINKS)))
                cut(link, true);
        }
        pthread_mutex_unlock(&relay.lock);
    }
    _exit(EXIT_SUCCESS);
    return unused;
}

int main(int count, char **words)
{
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (count != 3 || bind(listener, (struct sockaddr *)&own, sizeof own) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own}) != 0)
        return EXIT_FAILURE;
    relay.host = own;
    relay.host.sin_port = htons((uint16_t)strtoul(words[1], NULL, 10));
    relay.seed = strtoul(words[2], NULL, 10);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%u\n", ntohs(own.sin_port));
    pthread_t thread;
    if (pthread_create(&thread, NULL, obey, NULL) != 0)
        return EXIT_FAILURE;
    for (unsigned number = 1;; number++)
        serve(accept(listener, NULL, NULL), number);
}
