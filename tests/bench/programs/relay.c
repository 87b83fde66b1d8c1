/* relay PORT MILLISECONDS: forwards connections to 127.0.0.1:PORT and lengthens their round trip.
 * It prints its own port, and runs until it is killed. Bytes wait half the time in each direction
 * while later ones are read, as on a long cable. */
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
    LARGEST_PARCEL = 256 * KIB,
    MOST_IN_FLIGHT = 256 * MIB, /* over 15 ms, more than loopback can carry */
};

struct parcel {
    STAILQ_ENTRY(parcel) next;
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
    STAILQ_HEAD(, parcel) parcels;
    char buffer[LARGEST_PARCEL];
};

struct link {
    atomic_int running; /* the last direction to stop frees the link */
    double one_way;
    struct direction directions[2];
};

static void take_in(struct direction *way)
{
    ssize_t got = recv(way->from, way->buffer, sizeof way->buffer, 0);
    double due = now() + way->link->one_way;
    size_t size = got > 0 ? (size_t)got : 0;
    struct parcel *parcel = allocate(sizeof *parcel + size);
    parcel->due = due;
    parcel->size = size;
    memcpy(parcel->bytes, way->buffer, size);
    STAILQ_INSERT_TAIL(&way->parcels, parcel, next);
    way->in_flight += size;
    way->ended = size == 0;
}

static void hand_on(struct direction *way)
{
    struct parcel *parcel = STAILQ_FIRST(&way->parcels);
    STAILQ_REMOVE_HEAD(&way->parcels, next);
    way->in_flight -= parcel->size;
    if (parcel->size == 0)
        shutdown(way->to, SHUT_WR);
    else if (send(way->to, parcel->bytes, parcel->size, MSG_NOSIGNAL) != (ssize_t)parcel->size)
        way->ended = true;
    free(parcel);
}

static void *carry(void *argument)
{
    struct direction *way = argument;
    while (!way->ended || !STAILQ_EMPTY(&way->parcels)) {
        struct parcel *first = STAILQ_FIRST(&way->parcels);
        double left = first ? first->due - now() : 1;
        if (left <= 0) {
            hand_on(way);
            continue;
        }
        bool reading = !way->ended && way->in_flight < MOST_IN_FLIGHT;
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

static void link_start(const int ends[2], double one_way)
{
    struct link *link = allocate(sizeof *link);
    link->one_way = one_way;
    atomic_init(&link->running, 2);
    for (int i = 0; i < 2; i++) {
        struct direction *way = &link->directions[i];
        way->link = link;
        way->from = ends[i];
        way->to = ends[1 - i];
        STAILQ_INIT(&way->parcels);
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
    if (argc != 3)
        fail("usage: relay PORT MILLISECONDS");
    uint16_t target = (uint16_t)number(argv[1], 1, UINT16_MAX, "the port"), port;
    double one_way = number(argv[2], 0, 10000, "the delay") / 1e3 / 2;
    prctl(PR_SET_TIMERSLACK, 1); /* the default would add 50 us each way */
    int listener = loopback_listen(&port);
    report("port", port);
    for (;;) {
        int ends[2] = {loopback_accept(listener)};
        ends[1] = loopback_connect(target);
        link_start(ends, one_way);
    }
}
