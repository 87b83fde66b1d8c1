#include "stub/cli/topology.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "stub/client/context.h"
#include "stub/environment/nccl_topology.h"
#include "stub/placement/command_file.h"
#include "stub/placement/former_host.h"

/* Every command waits for this, though few need it. */
#define COMMAND_TIMEOUT (2 * VGPU_SECOND)

#define VARIABLE "NCCL_TOPO_FILE"

static char *fetch_as_configured(void)
{
    static struct vgpu_settings all, settings;
    unsigned count;
    if (vgpu_settings_load(&all, NULL) != VGPU_OK ||
        vgpu_settings_count_hosts(&all, &count, NULL) != VGPU_OK || count > 1)
        return NULL;
    if (vgpu_settings_pick(&all))
        return vgpu_nccl_topology(NULL);
    vgpu_settings_for_host(&all, 0, &settings);
    SSL_CTX *context = NULL;
    if (!*settings.host || vgpu_client_context(&settings, false, &context, NULL) != VGPU_OK)
        return NULL;
    struct host host;
    snprintf(host.name, sizeof host.name, "%.*s", HOST_TEXT_BYTES - 1, settings.host);
    memcpy(host.address, host.name, sizeof host.address);
    char *text = topology_fetch(&settings, context, &host, vgpu_now() + COMMAND_TIMEOUT);
    SSL_CTX_free(context);
    return text;
}

/* By this process's id, since its children may not inherit the descriptor. */
const char *topology_for_command(void)
{
    static char path[64];
    char *text = fetch_as_configured();
    int fd = text ? command_file_create(TOPOLOGY_FILE_NAME, true) : -1;
    bool is_written = fd >= 0 && dprintf(fd, "%s", text) > 0;
    free(text);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    return is_written ? path : NULL;
}

bool topology_is_set(void)
{
    const char *path = getenv(VARIABLE);
    return path && command_file_is_at(TOPOLOGY_FILE_NAME, path);
}

void topology_forget(void)
{
    if (topology_is_set())
        unsetenv(VARIABLE);
    command_file_forget(TOPOLOGY_FILE_NAME);
}
