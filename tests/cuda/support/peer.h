/* For cases that need a second process. The program starts itself again to play a named part, and
 * the two talk over a socket. Begin main() with play_if_peer. */
#ifndef VGPU_TESTS_CUDA_PEER_H
#define VGPU_TESTS_CUDA_PEER_H

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

#define START_PEER(part) start_peer(#part)
#define TELL(value) tell(&(value), sizeof(value), -1)
#define HEAR(value) hear(&(value), sizeof(value))

static struct {
    pid_t pid;
    int socket;
} peer;

union descriptor_room {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static inline void start_peer(const char *part)
{
    int ends[2];
    char *words[] = {"peer", "--peer", (char *)part, NULL};
    posix_spawn_file_actions_t actions;
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
    CHECK(posix_spawn_file_actions_init(&actions));
    CHECK(posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO));
    CHECK(posix_spawn(&peer.pid, "/proc/self/exe", &actions, NULL, words, environ));
    CHECK(posix_spawn_file_actions_destroy(&actions));
    CHECK(close(ends[1]));
    peer.socket = ends[0];
}

static inline void finish_peer(void)
{
    int status;
    CHECK(close(peer.socket));
    SAME(waitpid(peer.pid, &status, 0), peer.pid);
    EXPECT(status == 0, "the other process ended with status %#x", (unsigned)status);
}

static inline void play_if_peer(const struct test_case *parts, size_t count, int argc, char **argv)
{
    if (argc != 3 || strcmp(argv[1], "--peer") != 0)
        return;
    size_t i = 0;
    while (i < count && strcmp(argv[2], parts[i].name) != 0)
        i++;
    EXPECT(i < count, "there is no part %s", argv[2]);
    peer.socket = STDIN_FILENO;
    gpu_start();
    parts[i].run();
    gpu_stop();
    exit(EXIT_SUCCESS);
}

/* `descriptor` goes along unless it is -1. */
static inline void tell(const void *bytes, size_t size, int descriptor)
{
    struct iovec part = {(void *)bytes, size};
    union descriptor_room room = {.bytes = {0}};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (descriptor != -1) {
        room.header = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&room.header), &descriptor, sizeof descriptor);
        message.msg_control = &room;
        message.msg_controllen = sizeof room;
    }
    SAME(sendmsg(peer.socket, &message, MSG_NOSIGNAL), size);
}

/* Returns the descriptor that came along, or -1. */
static inline int hear(void *bytes, size_t size)
{
    struct iovec part = {bytes, size};
    union descriptor_room room;
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &room, .msg_controllen = sizeof room};
    int descriptor = -1;
    SAME(recvmsg(peer.socket, &message, MSG_CMSG_CLOEXEC), size);
    if (message.msg_controllen)
        memcpy(&descriptor, CMSG_DATA(&room.header), sizeof descriptor);
    return descriptor;
}

static inline void give_turn(void)
{
    tell("", 1, -1);
}

static inline void await_turn(void)
{
    hear(&(char){0}, 1);
}

#endif
