#include "stub/client/notice_reader.h"

#include <errno.h>
#include <sys/socket.h>

#include "codec/base/log.h"

static vgpu_status take(struct vgpu_notice_reader *reader)
{
    const struct vgpu_notice *notice = &reader->arriving;
    if (notice->id != reader->last_id)
        vgpu_log(VGPU_LOG_WARN, "%s: %.*s", reader->host, (int)sizeof notice->text, notice->text);
    reader->last_id = notice->id;
    reader->arriving_size = 0;
    return VGPU_OK;
}

vgpu_status vgpu_notice_read_tls(struct vgpu_notice_reader *reader, SSL *tls)
{
    VGPU_TRY(vgpu_tls_receive(tls, &reader->arriving, sizeof reader->arriving,
                              &reader->arriving_size, 0));
    return take(reader);
}

vgpu_status vgpu_notice_read_socket(struct vgpu_notice_reader *reader, int fd)
{
    ssize_t got = recv(fd, (char *)&reader->arriving + reader->arriving_size,
                       sizeof reader->arriving - reader->arriving_size, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? VGPU_TIMEOUT : VGPU_CLOSED;
    reader->arriving_size += (size_t)got;
    return reader->arriving_size == sizeof reader->arriving ? take(reader) : VGPU_TIMEOUT;
}
