/* The tenant's credentials. They are read again for each use, so renewed ones count at once,
 * however they were put in place. Any thread may call these. */
#ifndef VGPU_SIDECAR_IDENTITY_H
#define VGPU_SIDECAR_IDENTITY_H

#include <openssl/types.h>
#include <pthread.h>

#include "stub/cli/sidecar/options.h"

struct identity {
    const struct sidecar_options *options;
    pthread_mutex_t lock;
    SSL_CTX *last_good; /* or null */
    bool is_stale;      /* what is on the disk is bad, and the log has said so */
    int64_t next_warning;
};

void identity_init(struct identity *identity, const struct sidecar_options *options);

/* The caller frees `context`. Files that are bad leave the last good ones in force, and files that
 * are gone leave none. */
VGPU_MUST_CHECK vgpu_status identity_get(struct identity *identity, SSL_CTX **context,
                                         struct vgpu_error *error);

#endif
