#include "tests/bench/programs/loopback.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#include "tests/bench/programs/timing.h"

static int checked(int result, const char *call)
{
    if (result < 0)
        fail("%s on 127.0.0.1: %s", call, strerror(errno));
    return result;
}

static struct sockaddr_in address_of(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static int undelayed(int fd)
{
    checked(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "setsockopt");
    return fd;
}

int loopback_listen(uint16_t *port)
{
    struct sockaddr_in address = address_of(0);
    int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    checked(listen(fd, SOMAXCONN), "listen");
    checked(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}),
            "getsockname");
    *port = ntohs(address.sin_port);
    return fd;
}

int loopback_accept(int listener)
{
    return undelayed(checked(accept(listener, NULL, NULL), "accept"));
}

int loopback_connect(uint16_t port)
{
    struct sockaddr_in address = address_of(port);
    int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
    checked(connect(fd, (struct sockaddr *)&address, sizeof address), "connect");
    return undelayed(fd);
}
