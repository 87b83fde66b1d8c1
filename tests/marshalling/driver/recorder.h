/* A libcuda.so.1 that does no work. It writes to the tape the calls that the client asks for, and
 * gives random outputs, but where the worker needs sense: see standing.c. */
#ifndef VGPU_TESTS_MARSHALLING_RECORDER_H
#define VGPU_TESTS_MARSHALLING_RECORDER_H

#include <stdint.h>

#include "tests/marshalling/common/reflection.h"

/* The body of every entry point. */
CUresult answer(const struct form *form, void *arguments);

/* A function of the form's own type, or null. */
void *standing_answer(const struct form *form);

extern _Thread_local CUcontext current_context;

#endif
