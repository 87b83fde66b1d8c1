/* The SQLite file of usage. It has a row for each hour of each session; docs/usage.md has its
 * columns. One thread at a time may use a connection. */
#ifndef VGPU_DAEMON_USAGE_DATABASE_H
#define VGPU_DAEMON_USAGE_DATABASE_H

#include <sqlite3.h>

#include "auth/certificate.h"
#include "codec/base/address.h"
#include "codec/wire/greeting.h"
#include "host/common/account.h"

enum {
    VGPU_HOUR_SECONDS = 3600
};

/* The most that the session held at once, and that it did together with the others of each group.
 */
enum vgpu_peak {
    VGPU_PEAK_SESSION,
    VGPU_PEAK_USER,
    VGPU_PEAK_POD,
    VGPU_PEAK_TENANT,
    VGPU_PEAK_HOST,
    VGPU_PEAK_COUNT,
};

struct vgpu_usage_row {
    int64_t hour; /* its start, in seconds since 1970 */
    double device_seconds, byte_seconds;
    uint64_t peaks[VGPU_PEAK_COUNT];
    char session[2 * VGPU_SESSION_ID_BYTES + 1];
    char tenant[VGPU_SUBJECT_BYTES], user[VGPU_SUBJECT_BYTES], program[VGPU_PROGRAM_BYTES];
    char pod[VGPU_POD_NAME_BYTES], pod_namespace[VGPU_POD_NAME_BYTES];
};

/* A writer makes the file if there is none. For a reader, that is VGPU_NOT_FOUND. Close `*database`
 * with sqlite3_close, after a failure too. */
VGPU_MUST_CHECK vgpu_status vgpu_usage_open(const char *path, bool writes, sqlite3 **database,
                                            struct vgpu_error *error);

/* Adds each to the row of its session and hour, and deletes hours before `oldest`: all or nothing.
 */
VGPU_MUST_CHECK vgpu_status vgpu_usage_write(sqlite3 *database, struct vgpu_usage_row *const *rows,
                                             size_t count, int64_t oldest,
                                             struct vgpu_error *error);

#endif
