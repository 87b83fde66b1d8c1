/* Reads the operator's notices (codec/wire/notice.h), and prints each once. For the reconnect
 * thread. Neither function waits. */
#ifndef VGPU_STUB_CLIENT_NOTICE_READER_H
#define VGPU_STUB_CLIENT_NOTICE_READER_H

#include "auth/tls.h"
#include "codec/wire/notice.h"

struct vgpu_notice_reader {
    const char *host; /* borrowed */
    uint64_t last_id;
    struct vgpu_notice arriving;
    size_t arriving_size;
};

/* Each gives VGPU_OK once a notice is whole, and VGPU_TIMEOUT until then. */
vgpu_status vgpu_notice_read_tls(struct vgpu_notice_reader *reader, SSL *tls);
vgpu_status vgpu_notice_read_socket(struct vgpu_notice_reader *reader, int fd);

#endif
