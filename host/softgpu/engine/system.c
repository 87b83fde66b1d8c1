/* The functions that PTX may call without defining them. */
#include <inttypes.h>
#include <string.h>

#include "host/softgpu/engine/machine.h"

static uint64_t allocate(const struct soft_step *step, uint32_t lane, const uint64_t *arguments)
{
    (void)lane;
    const struct soft_launch *launch = step->engine->launch;
    return launch->services->allocate(launch->context, arguments[0]);
}

static uint64_t release(const struct soft_step *step, uint32_t lane, const uint64_t *arguments)
{
    const struct soft_launch *launch = step->engine->launch;
    soft_unpin_all(step->engine); /* so that a use after this faults */
    if (arguments[0] && !launch->services->release(launch->context, arguments[0]))
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                   "0x%" PRIx64 " is freed, but is no block from a kernel's malloc", arguments[0]);
    return 0;
}

static uint64_t set_condition(const struct soft_step *step, uint32_t lane,
                              const uint64_t *arguments)
{
    const struct soft_launch *launch = step->engine->launch;
    if (!launch->services->set_condition(launch->context, arguments[0], (unsigned)arguments[1]))
        soft_fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
                   "0x%" PRIx64 " is no conditional handle of this context", arguments[0]);
    return 0;
}

const struct soft_system_call *soft_system_call_named(const char *name)
{
    static const struct soft_system_call CALLS[] = {
        {"vprintf", 1, 2, soft_printf, false},
        {"__assertfail", 0, 5, soft_print_assertion, true},
        {"malloc", 1, 1, allocate, false},
        {"free", 0, 1, release, false},
        {"cudaGraphSetConditional", 0, 2, set_condition, false},
    };
    for (size_t i = 0; i < VGPU_COUNT(CALLS); i++)
        if (strcmp(name, CALLS[i].name) == 0)
            return &CALLS[i];
    return NULL;
}
