/* Frames from the worker that are not replies. */
#ifndef VGPU_STUB_API_NOTIFICATION_H
#define VGPU_STUB_API_NOTIFICATION_H

#include "stub/client/session.h"

vgpu_notification_fn vgpu_take_notification;

#endif
