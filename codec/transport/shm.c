/* The transport for one machine: a ring each way, in a file that the worker makes and seals. The
 * socket carries that file's descriptor, and after that it tells when the peer is gone. Its
 * owners also use it, for descriptors to the worker and notices to the client. */
#include <errno.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/transport/ring.h"
#include "codec/transport/transport.h"
#include "proto/control.pb-c.h"

enum {
    RINGS_FILE,
    MEMORY_FILE,
    FILE_COUNT
};
enum {
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};

/* Indexed by the side that writes. */
typedef struct vgpu_ring ring_pair[2];

/* Pinned memory lies in its file at the offset of its address, so one sparse file holds it all. */
static const off_t FILE_SIZES[] = {sizeof(ring_pair), (off_t)1 << 62};
static const char *const FILE_NAMES[] = {"vgpu-rings", "vgpu-pinned"};

struct shm {
    struct vgpu_transport base;
    int socket;
    struct vgpu_ring *rings;
    struct vgpu_ring_end writer, reader;
};

static struct shm *shm_of(struct vgpu_transport *transport)
{
    return (struct shm *)transport;
}

/* The byte that comes with the files is zero. This one comes instead of them. */
static const char FILE_SIZE_IS_LIMITED = 1;

static vgpu_status offer_nothing(int socket, int64_t deadline)
{
    int cause = errno;
    vgpu_log(VGPU_LOG_WARN, "cannot make the files in memory that shm needs: %s",
             vgpu_cause_of(cause, NULL).text);
    if (cause == EFBIG)
        VGPU_TRY(vgpu_socket_send(socket, &FILE_SIZE_IS_LIMITED, 1, deadline));
    return VGPU_SYSTEM;
}

static vgpu_status offer_files(int socket, int files[FILE_COUNT], int64_t deadline)
{
    for (int i = 0; i < FILE_COUNT; i++) {
        files[i] = memfd_create(FILE_NAMES[i], MFD_CLOEXEC | MFD_ALLOW_SEALING);
        if (files[i] < 0 || ftruncate(files[i], FILE_SIZES[i]) != 0 ||
            fcntl(files[i], F_ADD_SEALS, SEALS) != 0)
            return offer_nothing(socket, deadline);
    }
    return vgpu_socket_send_fds(socket, "", 1, files, FILE_COUNT, deadline);
}

/* The kernel drops a descriptor that the receiver has no room for. Sets errno if there is none. */
static bool has_room_for_descriptor(int socket)
{
    int copy = fcntl(socket, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return copy >= 0 && close(copy) == 0;
}

/* A file that could shrink would turn the peer's whim into a SIGBUS here. With VGPU_SYSTEM, errno
 * is EFBIG for the worker's limit on file size, or EMFILE for this process's on descriptors. */
static vgpu_status accept_files(int socket, int files[FILE_COUNT], int64_t deadline)
{
    char byte;
    size_t size = sizeof byte;
    VGPU_TRY(vgpu_socket_receive_fds(socket, &byte, &size, files, FILE_COUNT, deadline));
    if (byte == FILE_SIZE_IS_LIMITED) {
        errno = EFBIG;
        return VGPU_SYSTEM;
    }
    if (files[FILE_COUNT - 1] < 0 && !has_room_for_descriptor(socket))
        return VGPU_SYSTEM;
    for (int i = 0; i < FILE_COUNT; i++) {
        struct stat file;
        int seals = files[i] < 0 ? -1 : fcntl(files[i], F_GET_SEALS);
        if (seals < 0 || (seals & SEALS) != SEALS || fstat(files[i], &file) != 0 ||
            file.st_size != FILE_SIZES[i])
            return VGPU_PROTOCOL;
    }
    return VGPU_OK;
}

static vgpu_status map_rings(struct shm *shm, int file, enum vgpu_side side)
{
    void *rings = mmap(NULL, sizeof(ring_pair), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (rings == MAP_FAILED)
        return VGPU_NO_MEMORY;
    madvise(rings, sizeof(ring_pair), MADV_DONTFORK);
    shm->rings = rings;
    shm->writer = (struct vgpu_ring_end){.ring = &shm->rings[side], .socket = shm->socket};
    shm->reader = (struct vgpu_ring_end){.ring = &shm->rings[!side], .socket = shm->socket};
    return VGPU_OK;
}

static void shm_abandon(struct vgpu_transport *transport)
{
    vgpu_close(&shm_of(transport)->socket);
    vgpu_close(&transport->shared_memory);
}

static void shm_shutdown(struct vgpu_transport *transport)
{
    vgpu_ring_close(shm_of(transport)->writer.ring);
    vgpu_ring_close(shm_of(transport)->reader.ring);
}

static void shm_destroy(struct vgpu_transport *transport)
{
    struct shm *shm = shm_of(transport);
    if (shm->rings) {
        shm_shutdown(transport);
        munmap(shm->rings, sizeof(ring_pair));
    }
    shm_abandon(transport);
    free(shm);
}

static vgpu_status shm_create(enum vgpu_side side, int fd, SSL *proof, int64_t deadline,
                              struct vgpu_transport **out)
{
    SSL_free(proof);
    struct shm *shm = aligned_alloc(alignof(struct shm), sizeof *shm);
    if (!shm) {
        close(fd);
        return VGPU_NO_MEMORY;
    }
    int files[FILE_COUNT] = {-1, -1};
    vgpu_status status = side == VGPU_SIDE_WORKER ? offer_files(fd, files, deadline)
                                                  : accept_files(fd, files, deadline);
    *shm = (struct shm){.base = {&vgpu_transport_shm, files[MEMORY_FILE], fd, fd, NULL, NULL},
                        .socket = fd};
    if (status == VGPU_OK)
        status = map_rings(shm, files[RINGS_FILE], side);
    vgpu_close(&files[RINGS_FILE]);
    if (status == VGPU_OK)
        *out = &shm->base;
    else
        shm_destroy(&shm->base);
    return status;
}

static vgpu_status shm_send(struct vgpu_transport *transport, const void *bytes, size_t size)
{
    return vgpu_ring_write(&shm_of(transport)->writer, bytes, size);
}

static vgpu_status shm_flush(struct vgpu_transport *transport, bool urgent)
{
    struct shm *shm = shm_of(transport);
    if (urgent)
        vgpu_ring_expect(&shm->reader);
    return vgpu_ring_publish(&shm->writer, urgent);
}

static vgpu_status shm_receive(struct vgpu_transport *transport, void *bytes, size_t capacity,
                               size_t *size)
{
    return vgpu_ring_read(&shm_of(transport)->reader, bytes, capacity, size);
}

static void shm_watch(struct vgpu_transport *transport)
{
    vgpu_ring_watch(&shm_of(transport)->reader);
}

static void shm_unwatch(struct vgpu_transport *transport)
{
    vgpu_ring_unwatch(shm_of(transport)->reader.ring);
}

static void shm_await_watch(struct vgpu_transport *transport)
{
    vgpu_ring_await_bell(shm_of(transport)->reader.ring);
}

static void shm_nudge(struct vgpu_transport *transport)
{
    vgpu_ring_ring_bell(shm_of(transport)->reader.ring);
}

const struct vgpu_transport_ops vgpu_transport_shm = {
    .name = "shm",
    .number = VGPU__TRANSPORT__TRANSPORT_SHM,
    .create = shm_create,
    .destroy = shm_destroy,
    .send = shm_send,
    .flush = shm_flush,
    .receive = shm_receive,
    .watch = shm_watch,
    .unwatch = shm_unwatch,
    .await_watch = shm_await_watch,
    .nudge = shm_nudge,
    .shutdown = shm_shutdown,
    .abandon = shm_abandon,
};
