/* The client's settings. Each comes from the first of these that has it: the environment, the
 * user's client.conf, the machine's client.conf. Any thread may call these. */
#ifndef VGPU_CLIENT_SETTINGS_H
#define VGPU_CLIENT_SETTINGS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/base/setting.h"
#include "stub/client/requirements.h"

#define VGPU_MACHINE_SETTINGS "/etc/vgpu/client.conf"

/* In a list of hosts, this machine's own GPUs. `vgpu run` puts its temporary host's address in the
 * word's place, and sets this variable to that address, a comma and that host's credentials. */
#define VGPU_LOCAL_WORD "local"
#define VGPU_LOCAL_VARIABLE "VGPU_LOCAL_HOST"

enum {
    VGPU_SETTING_COUNT = 15
};

#define VGPU_STRIPES_AUTO UINT_MAX

struct vgpu_settings {
    char host[PATH_MAX];        /* VGPU_HOST or VGPU_POOL; empty if neither is set */
    char credentials[PATH_MAX]; /* VGPU_CREDENTIALS; empty if not set */
    const char *pem; /* its value if that is PEM text; `credentials` then has the variable's name */
    char stats[PATH_MAX]; /* VGPU_STATS; empty if not set */
    char trace[PATH_MAX]; /* VGPU_TRACE; empty if not set */
    uint32_t transport;   /* VGPU_TRANSPORT as a Vgpu__Transport; none means `auto` */
    unsigned stripes;     /* VGPU_STRIPES */
    bool sync;            /* VGPU_SYNC */
    bool is_pool;         /* `host` is from VGPU_POOL */
    bool summary;         /* VGPU_SUMMARY */
    unsigned timeout;     /* VGPU_TIMEOUT: the seconds that opening a session may take */
    unsigned wait;        /* VGPU_WAIT: the seconds that it may be queued besides */
    struct requirements requirements; /* VGPU_GPUS, VGPU_MEMORY and VGPU_MODEL */
    struct vgpu_target
        *target; /* null unless a session is being opened on a host that was picked */
};

/* Whether a host and devices are to be picked. With requirements, one host is a pool of one. */
static inline bool vgpu_settings_pick(const struct vgpu_settings *settings)
{
    return settings->is_pool || vgpu_requirements_are_given(&settings->requirements);
}

extern const struct vgpu_setting vgpu_client_settings[];

/* Where one setting came from, for showing to the user. */
struct vgpu_setting_origin {
    const char *variable;
    char value[PATH_MAX];  /* as it was written */
    char source[PATH_MAX]; /* `default`, `environment` or a file's path */
};

/* Also applies VGPU_LOG. */
VGPU_MUST_CHECK vgpu_status vgpu_settings_load(struct vgpu_settings *settings,
                                               struct vgpu_error *error);

/* The same, and fills in `origins`. */
VGPU_MUST_CHECK vgpu_status vgpu_settings_trace(
    struct vgpu_settings *settings, struct vgpu_setting_origin origins[VGPU_SETTING_COUNT],
    struct vgpu_error *error);

/* VGPU_HOST is a list. `count` is at least 1, and is 1 for a pool. `for_host` copies the settings
 * with one host, or with the whole pool. */
VGPU_MUST_CHECK vgpu_status vgpu_settings_count_hosts(const struct vgpu_settings *settings,
                                                      unsigned *count, struct vgpu_error *error);
void vgpu_settings_for_host(const struct vgpu_settings *settings, unsigned index,
                            struct vgpu_settings *out);

/* Takes the first host off `*list`, less its spaces. Empty ones don't count. False at the end. */
bool vgpu_settings_take_host(const char **list, char name[PATH_MAX]);

/* Where the user's client.conf is or would be; false if the user has no home. */
bool vgpu_settings_user_file(char path[PATH_MAX]);

#endif
