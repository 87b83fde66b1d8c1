/* The file beside the socket that keeps a pod's host and devices across a restart. */
#ifndef VGPU_SIDECAR_SAVED_CHOICE_H
#define VGPU_SIDECAR_SAVED_CHOICE_H

#include "stub/cli/sidecar/options.h"
#include "stub/placement/poll_hosts.h"

/* False if there is none, or if it was made for other hosts or other requirements. */
bool choice_load(struct choice *choice, const struct sidecar_options *options);

/* Logs a failure, which costs nothing until the next restart. */
void choice_save(const struct choice *choice, const struct sidecar_options *options);

#endif
