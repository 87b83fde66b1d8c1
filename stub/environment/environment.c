#include "stub/environment/environment.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const struct vgpu_variable VGPU_ENVIRONMENT[] = {
    {"PYTHONPATH", "python.zip", VGPU_VARIABLE_ADDED_FILE, false},
    {"TRITON_LIBCUDA_PATH", NULL, VGPU_VARIABLE_FOLDER, false},
    {"NCCL_TOPO_FILE", VGPU_TOPOLOGY_FILE, VGPU_VARIABLE_TOPOLOGY, false},
    {"NCCL_NET_PLUGIN", "libnccl-net-vgpu.so", VGPU_VARIABLE_FILE, true},
    {"NCCL_NET", "vgpu", VGPU_VARIABLE_TEXT, true},
    {"NCCL_CUMEM_HOST_ENABLE", "1", VGPU_VARIABLE_TEXT, false},
    {"NCCL_NVLS_ENABLE", "0", VGPU_VARIABLE_TEXT, false},
    {0},
};

const char *vgpu_variable_file(const struct vgpu_variable *variable)
{
    bool is_file =
        variable->kind == VGPU_VARIABLE_FILE || variable->kind == VGPU_VARIABLE_ADDED_FILE;
    return is_file ? variable->value : NULL;
}

static bool has_entry(const char *list, const char *entry)
{
    size_t length = strlen(entry);
    for (const char *at = list; (at = strstr(at, entry)); at++) {
        if ((at == list || at[-1] == ':') && (at[length] == '\0' || at[length] == ':'))
            return true;
    }
    return false;
}

static bool add_entry(const char *name, const char *entry)
{
    const char *list = getenv(name);
    /* An empty entry would mean the working folder. */
    if (!list || !*list)
        return setenv(name, entry, 1) == 0;
    if (has_entry(list, entry))
        return true;
    char *longer;
    if (asprintf(&longer, "%s:%s", list, entry) < 0)
        return false;
    bool is_set = setenv(name, longer, 1) == 0;
    free(longer);
    return is_set;
}

static bool apply(const struct vgpu_variable *variable, const char *folder)
{
    const char *file = vgpu_variable_file(variable);
    if (!file)
        return setenv(variable->name, variable->value ? variable->value : folder,
                      variable->replaces) == 0;
    char path[PATH_MAX + NAME_MAX + 1];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    return variable->kind == VGPU_VARIABLE_ADDED_FILE
               ? add_entry(variable->name, path)
               : setenv(variable->name, path, variable->replaces) == 0;
}

static bool apply_topology(const struct vgpu_variable *variable, const char *folder,
                           const char *(*find_topology)(void))
{
    if (getenv(variable->name))
        return true;
    char kept[PATH_MAX + NAME_MAX + 1];
    snprintf(kept, sizeof kept, "%s/%s", folder, variable->value);
    const char *path = find_topology ? find_topology() : kept;
    return !path || access(path, R_OK) != 0 || setenv(variable->name, path, 0) == 0;
}

bool vgpu_environment_apply(const char *folder, const char *(*find_topology)(void))
{
    for (const struct vgpu_variable *variable = VGPU_ENVIRONMENT; variable->name; variable++) {
        if (variable->kind == VGPU_VARIABLE_TOPOLOGY
                ? !apply_topology(variable, folder, find_topology)
                : !apply(variable, folder))
            return false;
    }
    return true;
}
