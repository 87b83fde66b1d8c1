/* relay PORT MILLISECONDS [RATE]: forwards connections to 127.0.0.1:PORT, lengthens their round
 * trip, and holds each to RATE megabytes a second in each direction. It prints its own port, and
 * runs until it is killed. Bytes wait half the time in each direction while later ones are read, as
 * on a long cable. */
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/bench/programs/loopback.h"
#include "tests/bench/programs/timing.h"

enum {
    LARGEST_PACKET = 256 * KIB,
    MOST_IN_FLIGHT = 256 * MIB, /* over 15 ms, more than loopback can carry */
};

/* How long bytes may queue for their turn at that rate, before the relay stops reading. */
static const double LONGEST_QUEUE = 0.02;

struct packet {
    STAILQ_ENTRY(packet) next;
    double due;
    size_t size; /* 0 for the end of the stream */
    char bytes[];
};

/* One thread owns each. */
struct direction {
    struct link *link;
    int from, to;
    bool ended;
    size_t in_flight;
    double free_at; /* when the bytes so far will have had their turn */
    STAILQ_HEAD(, packet) packets;
    char buffer[LARGEST_PACKET];
};

struct link {
    atomic_int running; /* the last direction to stop frees the link */
    double one_way, rate;
    struct direction directions[2];
};

static void take_in(struct direction *way)
{
    ssize_t got = recv(way->from, way->buffer, sizeof way->buffer, 0);
    size_t size = got > 0 ? (size_t)got : 0;
    double arrived = now();
    way->free_at =
        (arrived > way->free_at ? arrived : way->free_at) + (double)size / way->link->rate;
    struct packet *packet = allocate(sizeof *packet + size);
    packet->due = way->free_at + way->link->one_way;
    packet->size = size;
    memcpy(packet->bytes, way->buffer, size);
    STAILQ_INSERT_TAIL(&way->packets, packet, next);
    way->in_flight += size;
    way->ended = size == 0;
}

static void hand_on(struct direction *way)
{
    struct packet *packet = STAILQ_FIRST(&way->packets);
    STAILQ_REMOVE_HEAD(&way->packets, next);
    way->in_flight -= packet->size;
    if (packet->size == 0)
        shutdown(way->to, SHUT_WR);
    else if (send(way->to, packet->bytes, packet->size, MSG_NOSIGNAL) != (ssize_t)packet->size)
        way->ended = true;
    free(packet);
}

static void *carry(void *argument)
{
    struct direction *way = argument;
    while (!way->ended || !STAILQ_EMPTY(&way->packets)) {
        struct packet *first = STAILQ_FIRST(&way->packets);
        double left = first ? first->due - now() : 1;
        if (left <= 0) {
            hand_on(way);
            continue;
        }
        double excess = way->free_at - now() - LONGEST_QUEUE;
        left = excess > 0 && excess < left ? excess : left;
        bool reading = !way->ended && way->in_flight < MOST_IN_FLIGHT && excess <= 0;
        struct pollfd source = {.fd = reading ? way->from : -1, .events = POLLIN};
        struct timespec limit = {.tv_sec = (time_t)left};
        limit.tv_nsec = (long)((left - (double)limit.tv_sec) * 1e9);
        if (ppoll(&source, 1, &limit, NULL) > 0)
            take_in(way);
    }
    if (atomic_fetch_sub(&way->link->running, 1) == 1) {
        close(way->from);
        close(way->to);
        free(way->link);
    }
    return NULL;
}

static void link_start(const int ends[2], double one_way, double rate)
{
    struct link *link = allocate(sizeof *link);
    link->one_way = one_way;
    link->rate = rate;
    atomic_init(&link->running, 2);
    for (int i = 0; i < 2; i++) {
        struct direction *way = &link->directions[i];
        way->link = link;
        way->from = ends[i];
        way->to = ends[1 - i];
        STAILQ_INIT(&way->packets);
        pthread_t thread;
        if (pthread_create(&thread, NULL, carry, way) != 0)
            fail("can't start a thread");
        pthread_detach(thread);
    }
}

static double number(const char *text, double least, double most, const char *what)
{
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= least && value <= most))
        fail("%s must be from %g to %g, not '%s'", what, least, most, text);
    return value;
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4)
        fail("usage: relay PORT MILLISECONDS [RATE]");
    uint16_t target = (uint16_t)number(argv[1], 1, UINT16_MAX, "the port"), port;
    double one_way = number(argv[2], 0, 10000, "the delay") / 1e3 / 2;
    double rate = argc == 4 ? number(argv[3], 1, 100000, "the rate") * 1e6 : INFINITY;
    prctl(PR_SET_TIMERSLACK, 1); /* the default would add 50 us each way */
    int listener = loopback_listen(&port);
    report("port", port);
    for (;;) {
        int ends[2] = {loopback_accept(listener)};
        ends[1] = loopback_connect(target);
        link_start(ends, one_way, rate);
    }
}
