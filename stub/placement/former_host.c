#include "stub/placement/former_host.h"

#include "codec/base/log.h"
#include "stub/environment/nccl_topology.h"

enum standing poll_former_host(const struct poll_request *request)
{
    struct host_connection connection;
    struct vgpu_error error;
    enum standing standing = STANDING_GONE;
    if (host_connection_query(&connection, request->settings, request->context,
                              &request->former->host, request->deadline, &error) == VGPU_OK) {
        const Vgpu__Capacity *capacity = (const Vgpu__Capacity *)connection.answer;
        if (capacity_has_all(capacity, &request->former->devices))
            standing = capacity->draining ? STANDING_DRAINING : STANDING_GOOD;
    }
    host_connection_fini(&connection);
    return standing;
}

void poll_release(const struct poll_request *request, const struct choice *choice)
{
    if (!choice->hold)
        return;
    struct host_connection connection;
    struct vgpu_error error;
    Vgpu__Hello hello = host_query_hello();
    hello.ends_hold = choice->hold;
    struct hello_request release = {.hello = &hello, .deadline = request->deadline};
    if (host_connection_init(&connection, request->settings, request->context, &choice->host,
                             &release, &error) != VGPU_OK)
        vgpu_log(VGPU_LOG_TRACE, "cannot end a hold: %s", error.text);
    host_connection_fini(&connection);
}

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
