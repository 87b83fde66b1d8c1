#include "host/cli/ask.h"

#include <errno.h>
#include <string.h>

#include "codec/base/address.h"
#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/config/folder.h"

enum {
    TIMEOUT_SECONDS = 8
};

struct source {
    int fd;
    int64_t deadline;
};

static size_t read_some(void *bytes, size_t size, void *argument)
{
    const struct source *source = argument;
    return vgpu_socket_receive_fds(source->fd, bytes, &size, NULL, 0, source->deadline) ? 0 : size;
}

static vgpu_status reach(const char *given, struct source *source, struct vgpu_error *error)
{
    char folder[PATH_MAX], path[PATH_MAX];
    VGPU_TRY(vgpu_folder_find(given, folder, error));
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_FOLDER_ADMIN_SOCKET, error));
    source->fd = vgpu_unix_connect(path, source->deadline);
    if (source->fd >= 0)
        return VGPU_OK;
    if (errno == ENOENT || errno == ECONNREFUSED)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "no host is serving %s; start one with `vgpu-host serve`", given);
    return vgpu_fail(error, VGPU_SYSTEM, "cannot open %s: %s", path,
                     vgpu_cause_of(errno, "run this as the host's user").text);
}

static vgpu_status exchange(const char *folder, const char *line, json_t **result,
                            struct vgpu_error *error)
{
    struct source source = {.deadline = vgpu_now() + TIMEOUT_SECONDS * VGPU_SECOND};
    VGPU_TRY(reach(folder, &source, error));
    json_t *reply = NULL;
    if (vgpu_socket_send(source.fd, line, strlen(line), source.deadline) == VGPU_OK &&
        vgpu_socket_send(source.fd, "\n", 1, source.deadline) == VGPU_OK)
        reply = json_load_callback(read_some, &source, 0, NULL);
    vgpu_close(&source.fd);

    *result = json_incref(json_object_get(reply, "result"));
    if (!reply)
        vgpu_explain(error,
                     "the host that serves %s did not answer; run this as the host's user, and see "
                     "its log",
                     folder);
    else if (!*result)
        vgpu_explain(error, "%s", text_of(reply, "error"));
    json_decref(reply);
    return *result ? VGPU_OK : VGPU_PROTOCOL;
}

vgpu_status ask_host_for(const char *folder, json_t *request, json_t **result,
                         struct vgpu_error *error)
{
    char *line = json_dumps(request, JSON_COMPACT);
    json_decref(request);
    vgpu_status status = line ? exchange(folder, line, result, error)
                              : vgpu_fail(error, VGPU_INVALID, "a name is not UTF-8; correct it");
    free(line);
    return status;
}

vgpu_status ask_host(const char *folder, const char *command, json_t **result,
                     struct vgpu_error *error)
{
    return ask_host_for(folder, json_pack("{ss}", "command", command), result, error);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "-";
}

long long number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
