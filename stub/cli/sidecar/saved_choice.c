#include "stub/cli/sidecar/saved_choice.h"

#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"

struct record {
    char path[PATH_MAX + 8];
    char request[2 * PATH_MAX]; /* all that the choice depends on */
};

static void describe(struct record *record, const struct sidecar_options *options)
{
    char request[sizeof record->request];
    snprintf(request, sizeof request, "host=%s gpus=%u memory=%" PRIu64 " model=%s",
             options->settings.host, options->requirements.gpus, options->requirements.memory,
             options->requirements.model);
    vgpu_text_clean(record->request, sizeof record->request, request);
    snprintf(record->path, sizeof record->path, "%s.choice", options->socket);
}

static bool take_text(char *out, size_t capacity, const json_t *value)
{
    return json_is_string(value) &&
           (size_t)snprintf(out, capacity, "%s", json_string_value(value)) < capacity;
}

static bool take_choice(struct choice *choice, const json_t *saved)
{
    const json_t *devices = json_object_get(saved, "devices");
    choice->devices.count = json_array_size(devices);
    if (!choice->devices.count || choice->devices.count > VGPU_HOST_DEVICE_MAX)
        return false;
    for (size_t i = 0; i < choice->devices.count; i++) {
        if (!take_text(choice->devices.uuids[i], VGPU_UUID_TEXT_BYTES, json_array_get(devices, i)))
            return false;
    }
    return take_text(choice->host.name, HOST_TEXT_BYTES, json_object_get(saved, "host")) &&
           take_text(choice->host.address, HOST_TEXT_BYTES, json_object_get(saved, "address"));
}

bool choice_load(struct choice *choice, const struct sidecar_options *options)
{
    struct record record;
    describe(&record, options);
    struct vgpu_file file;
    if (vgpu_file_read(record.path, &file, NULL) != VGPU_OK)
        return false;
    json_t *saved = json_loadb(file.bytes, file.size, 0, NULL);
    vgpu_file_fini(&file);
    const char *request = json_string_value(json_object_get(saved, "request"));
    bool is_good = request && strcmp(request, record.request) == 0 && take_choice(choice, saved);
    json_decref(saved);
    if (!is_good)
        vgpu_log(VGPU_LOG_INFO, "choosing anew, since %s is not for these settings", record.path);
    return is_good;
}

void choice_save(const struct choice *choice, const struct sidecar_options *options)
{
    struct record record;
    describe(&record, options);
    json_t *devices = json_array();
    for (size_t i = 0; i < choice->devices.count; i++)
        json_array_append_new(devices, json_string(choice->devices.uuids[i]));
    json_t *saved = json_pack("{ssssssso}", "request", record.request, "host", choice->host.name,
                              "address", choice->host.address, "devices", devices);
    char *text = json_dumps(saved, JSON_INDENT(2));
    json_decref(saved);
    struct vgpu_error error = {"cannot write the choice as JSON"};
    if (!text || vgpu_file_write(record.path, text, strlen(text), 0644, VGPU_WRITE_REPLACE, &error))
        vgpu_log(VGPU_LOG_WARN, "%s; so after a restart the pod may get other devices", error.text);
    free(text);
}
