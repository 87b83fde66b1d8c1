#include "host/daemon/usage/database.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/rlimit.h"

enum {
    FORMAT = 1,
    WRITER_PATIENCE_MILLISECONDS = 1000,
    READER_PATIENCE_MILLISECONDS = 10000,
};

static const char SCHEMA[] =
    "BEGIN; CREATE TABLE usage ("
    "hour INTEGER NOT NULL, session TEXT NOT NULL, tenant TEXT NOT NULL, user TEXT, "
    "namespace TEXT, pod TEXT, program TEXT, device_seconds REAL NOT NULL, "
    "byte_seconds REAL NOT NULL, session_peak INTEGER NOT NULL, user_peak INTEGER NOT NULL, "
    "pod_peak INTEGER NOT NULL, tenant_peak INTEGER NOT NULL, host_peak INTEGER NOT NULL, "
    "PRIMARY KEY (hour, session)) WITHOUT ROWID; PRAGMA user_version = 1; COMMIT";

static const char ADD[] =
    "INSERT INTO usage VALUES (?, ?, ?, nullif(?, ''), nullif(?, ''), nullif(?, ''), ?, "
    "?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hour, session) DO UPDATE SET "
    "device_seconds = device_seconds + excluded.device_seconds, "
    "byte_seconds = byte_seconds + excluded.byte_seconds, "
    "session_peak = max(session_peak, excluded.session_peak), "
    "user_peak = max(user_peak, excluded.user_peak), pod_peak = max(pod_peak, excluded.pod_peak), "
    "tenant_peak = max(tenant_peak, excluded.tenant_peak), "
    "host_peak = max(host_peak, excluded.host_peak)";

static const char *remedy_for(sqlite3 *database)
{
    switch (sqlite3_errcode(database)) {
    case SQLITE_FULL:
        return "; free some space";
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
    case SQLITE_ERROR:
        return "; if it is damaged, move it away";
    default:
        return "";
    }
}

/* Negative if it can't be read. */
static int read_format(sqlite3 *database)
{
    sqlite3_stmt *query = NULL;
    sqlite3_prepare_v2(database, "PRAGMA user_version", -1, &query, NULL);
    int format = query && sqlite3_step(query) == SQLITE_ROW ? sqlite3_column_int(query, 0) : -1;
    sqlite3_finalize(query);
    return format;
}

/* A reader opens it for writing too if it may, to undo what a killed writer left half done. */
vgpu_status vgpu_usage_open(const char *path, bool writes, sqlite3 **database,
                            struct vgpu_error *error)
{
    *database = NULL;
    int fd = open(path, O_CLOEXEC | (writes ? O_RDWR | O_CREAT : O_RDONLY), 0600);
    if (fd < 0)
        return vgpu_fail(error, errno == ENOENT && !writes ? VGPU_NOT_FOUND : VGPU_SYSTEM,
                         "cannot open %s: %s", path,
                         vgpu_cause_of(errno, writes
                                                  ? "set usage_file to a place that the host can "
                                                    "write, or to none"
                                                  : "run this as the host's user")
                             .text);
    close(fd);
    int format = -1;
    if (sqlite3_open_v2(path, database, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK) {
        sqlite3_busy_timeout(*database,
                             writes ? WRITER_PATIENCE_MILLISECONDS : READER_PATIENCE_MILLISECONDS);
        format = read_format(*database);
    }
    if (format > FORMAT)
        return vgpu_fail(error, VGPU_INVALID, "%s is from a later release; upgrade vgpu-host",
                         path);
    if (!format && !writes)
        return vgpu_fail(error, VGPU_NOT_FOUND, "%s is empty", path);
    if (format == FORMAT || (!format && !sqlite3_exec(*database, SCHEMA, NULL, NULL, NULL)))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM, "cannot use %s: %s%s", path, sqlite3_errmsg(*database),
                     remedy_for(*database));
}

static bool add_row(sqlite3_stmt *add, const struct vgpu_usage_row *row)
{
    const char *texts[] = {row->session,       row->tenant, row->user,
                           row->pod_namespace, row->pod,    row->program};
    int column = 1;
    sqlite3_bind_int64(add, column++, row->hour);
    for (size_t i = 0; i < VGPU_COUNT(texts); i++)
        sqlite3_bind_text(add, column++, texts[i], -1, SQLITE_STATIC);
    sqlite3_bind_double(add, column++, row->device_seconds);
    sqlite3_bind_double(add, column++, row->byte_seconds);
    for (size_t i = 0; i < VGPU_PEAK_COUNT; i++)
        sqlite3_bind_int64(add, column++, (sqlite3_int64)row->peaks[i]);
    return sqlite3_step(add) == SQLITE_DONE && sqlite3_reset(add) == SQLITE_OK;
}

/* Deleting comes first, so that new rows reuse the pages of old ones. */
vgpu_status vgpu_usage_write(sqlite3 *database, struct vgpu_usage_row *const *rows, size_t count,
                             int64_t oldest, struct vgpu_error *error)
{
    char begin[96];
    sqlite3_snprintf(sizeof begin, begin, "BEGIN IMMEDIATE; DELETE FROM usage WHERE hour < %lld",
                     (long long)oldest);
    sqlite3_stmt *add = NULL;
    bool is_good = sqlite3_exec(database, begin, NULL, NULL, NULL) == SQLITE_OK &&
                   sqlite3_prepare_v2(database, ADD, -1, &add, NULL) == SQLITE_OK;
    for (size_t i = 0; is_good && i < count; i++)
        is_good = add_row(add, rows[i]);
    is_good = is_good && sqlite3_exec(database, "COMMIT", NULL, NULL, NULL) == SQLITE_OK;
    if (!is_good)
        vgpu_explain(error, "cannot write %s: %s%s", sqlite3_db_filename(database, "main"),
                     sqlite3_errmsg(database), remedy_for(database));
    sqlite3_finalize(add);
    if (!is_good)
        sqlite3_exec(database, "ROLLBACK", NULL, NULL, NULL);
    return is_good ? VGPU_OK : VGPU_SYSTEM;
}
