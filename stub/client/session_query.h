/* Asks a host about the tenant's sessions, directly or through a sidecar. */
#ifndef VGPU_STUB_CLIENT_SESSION_QUERY_H
#define VGPU_STUB_CLIENT_SESSION_QUERY_H

#include "proto/control.pb-c.h"
#include "stub/client/settings.h"

/* The settings name one host. The answer has a `session_list`, and the caller frees it. */
VGPU_MUST_CHECK vgpu_status vgpu_session_query_ask(const struct vgpu_settings *settings,
                                                   const char *address,
                                                   const Vgpu__SessionQuery *query,
                                                   Vgpu__Capacity **answer,
                                                   struct vgpu_error *error);

#endif
