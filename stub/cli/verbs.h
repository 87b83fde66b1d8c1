/* The verbs of the vgpu command, one to a file. */
#ifndef VGPU_CLI_VERBS_H
#define VGPU_CLI_VERBS_H

#include "codec/base/arguments.h"

#define LIBRARY_FOLDER "lib/vgpu"
#define STUB_PATH "lib/vgpu/libcuda.so.1"
#define UCX_PATH "lib/vgpu/libvgpu-ucx.so"
#define NVML_PATH "lib/vgpu/libnvidia-ml.so.1"

enum {
    EXIT_USAGE = 2
};

struct verb {
    const char *name, *usage, *summary, *details;
    struct vgpu_syntax syntax;
    int (*run)(const struct vgpu_arguments *arguments); /* returns the exit status */
};

extern const struct verb verb_run, verb_login, verb_info, verb_hosts, verb_smi, verb_kill,
    verb_ping, verb_sidecar;

/* Logs one line, and returns the status to exit with. */
int report_failure(const struct vgpu_error *error);

#endif
