/* Frames from the worker that are not replies. */
#ifndef VGPU_STUB_API_NOTICE_H
#define VGPU_STUB_API_NOTICE_H

#include "stub/client/session.h"

vgpu_notice_fn vgpu_take_notice;

#endif
