/* A pod's host and devices, and the file beside the socket that keeps them across a restart. */
#ifndef VGPU_STUB_PLACEMENT_CHOICE_H
#define VGPU_STUB_PLACEMENT_CHOICE_H

#include "stub/placement/uplink.h"

struct choice {
    struct host host;
    struct device_set devices;
};

/* False if there is none, or if it was made for other hosts or another requirements. */
bool choice_load(struct choice *choice, const struct sidecar_options *options);

/* Logs a failure, which costs nothing until the next restart. */
void choice_save(const struct choice *choice, const struct sidecar_options *options);

#endif
