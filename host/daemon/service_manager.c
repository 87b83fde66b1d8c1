#include "host/daemon/service_manager.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"

/* One datagram is not worth libsystemd, which the tarball and the image would have to carry. */
void vgpu_service_manager_tell(const char *state)
{
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name)
        return;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t size = strnlen(name, sizeof address.sun_path);
    memcpy(address.sun_path, name, size);
    if (*name == '@') /* an abstract name */
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sendto(fd, state, strlen(state), 0, (const struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + size)) < 0)
        vgpu_log(VGPU_LOG_WARN, "cannot write to NOTIFY_SOCKET: %s", strerror(errno));
    vgpu_close(&fd);
}
