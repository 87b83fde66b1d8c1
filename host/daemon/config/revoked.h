/* Which of a tenant's certificates are revoked, and the lines of a file that say so. */
#ifndef VGPU_DAEMON_CONFIG_REVOKED_H
#define VGPU_DAEMON_CONFIG_REVOKED_H

#include "auth/certificate.h"
#include "codec/base/setting.h"

enum {
    VGPU_REVOKED_MAX = 1024, /* serial numbers, and as many users */
    VGPU_REVOKED_VALUE_BYTES = 3 * VGPU_SUBJECT_BYTES + VGPU_DATE_BYTES,
};

/* Times are those up to which a certificate's validity may have started. All zero revokes none. */
struct vgpu_revoked {
    time_t through;
    char (*serials)[VGPU_SERIAL_BYTES];
    struct vgpu_revoked_user {
        char name[VGPU_SUBJECT_BYTES];
        time_t through;
    } * users;
    size_t serial_count, user_count;
};

/* For a field that is a struct vgpu_revoked. Unlike other settings, a later line undoes nothing. */
extern const struct vgpu_setting_type vgpu_revoked_through, vgpu_revoked_serial, vgpu_revoked_user;

void vgpu_revoked_fini(struct vgpu_revoked *revoked);

/* False for want of memory, or past VGPU_REVOKED_MAX. */
bool vgpu_revoked_merge(struct vgpu_revoked *into, const struct vgpu_revoked *from);

/* Whether `revoked` has anything that `known` lacks. */
bool vgpu_revoked_exceeds(const struct vgpu_revoked *revoked, const struct vgpu_revoked *known);

/* A new certificate must start after this. `user` may be empty. */
time_t vgpu_revoked_latest(const struct vgpu_revoked *revoked, const char *user);

/* `start` is when the certificate's validity started. */
bool vgpu_revoked_has(const struct vgpu_revoked *revoked, const char *serial, const char *user,
                      time_t start);

/* Calls `write` for each line that a file needs to say all of it. */
void vgpu_revoked_list(const struct vgpu_revoked *revoked,
                       void (*write)(void *argument, const char *key, const char *value),
                       void *argument);

/* The values of those lines. For a time of zero the text is empty, and this is false. */
bool vgpu_revoked_format_time(time_t time, char text[VGPU_DATE_BYTES]);
void vgpu_revoked_format_user(const char *name, time_t through,
                              char text[VGPU_REVOKED_VALUE_BYTES]);

#endif
