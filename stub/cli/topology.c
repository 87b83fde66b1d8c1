#include "stub/cli/topology.h"

#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "stub/environment/nccl_topology.h"

/* Every command waits for this, though few need it. */
#define COMMAND_TIMEOUT (2 * VGPU_SECOND)

enum {
    LOWEST_FD = 200 /* above those that shell scripts choose */
};

char *topology_fetch(const struct vgpu_settings *settings, SSL_CTX *context,
                     const struct host *host, int64_t deadline)
{
    struct host_connection connection;
    struct vgpu_error error;
    char *text = NULL;
    if (host_connection_query(&connection, settings, context, host, deadline, &error) == VGPU_OK)
        text = vgpu_nccl_topology((const Vgpu__Capacity *)connection.answer);
    else
        vgpu_log(VGPU_LOG_INFO, "cannot get the host's topology: %s", error.text);
    host_connection_fini(&connection);
    return text;
}

static char *fetch_as_configured(void)
{
    static struct vgpu_settings settings;
    struct vgpu_credentials credentials;
    char name[PATH_MAX];
    const char *list = settings.host;
    if (vgpu_settings_load(&settings, NULL) != VGPU_OK || !vgpu_settings_take_host(&list, name) ||
        vgpu_settings_take_host(&list, (char[PATH_MAX]){0}) || !*settings.credentials ||
        vgpu_credentials_from(&credentials, settings.credentials, settings.pem, NULL) != VGPU_OK)
        return NULL;
    SSL_CTX *context = NULL;
    vgpu_status status = vgpu_credentials_context(&credentials, VGPU_TLS_CLIENT, &context, NULL);
    vgpu_credentials_fini(&credentials);
    struct host host;
    snprintf(host.name, sizeof host.name, "%.*s", HOST_TEXT_BYTES - 1, name);
    memcpy(host.address, host.name, sizeof host.address);
    char *text = status == VGPU_OK
                     ? topology_fetch(&settings, context, &host, vgpu_now() + COMMAND_TIMEOUT)
                     : NULL;
    SSL_CTX_free(context);
    return text;
}

/* By this process's id, since its children may not inherit the descriptor. */
const char *topology_for_command(void)
{
    static char path[64];
    char *text = fetch_as_configured();
    int made = text ? memfd_create("vgpu-topology", MFD_CLOEXEC) : -1;
    int kept = made >= 0 && dprintf(made, "%s", text) > 0 ? fcntl(made, F_DUPFD, LOWEST_FD) : -1;
    vgpu_close(&made);
    free(text);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), kept);
    return kept >= 0 ? path : NULL;
}
