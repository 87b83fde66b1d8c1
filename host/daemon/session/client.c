#include "host/daemon/session/client.h"

#include "codec/base/text.h"

void vgpu_client_describe(struct vgpu_client *client, const char *address, const Vgpu__Hello *hello)
{
    *client = (struct vgpu_client){.pid = hello->pid, .started = hello->started};
    vgpu_text_clean(client->address, sizeof client->address, address);
    vgpu_text_clean(client->program, sizeof client->program, hello->program);
    vgpu_text_clean(client->machine, sizeof client->machine, hello->machine);
    vgpu_text_clean(client->pod, sizeof client->pod, hello->pod);
    vgpu_text_clean(client->pod_namespace, sizeof client->pod_namespace, hello->pod_namespace);
}
