#include "host/softgpu/engine/lanewise.h"

void soft_run_lanewise(const struct soft_step *step, soft_lanewise *loop)
{
    static const struct soft_lanes ZEROS;
    struct soft_lanes scratch[SOFT_LANE_INPUTS], results;
    const uint64_t *inputs[SOFT_LANE_INPUTS];
    for (unsigned i = 0; i < SOFT_LANE_INPUTS; i++)
        inputs[i] =
            i < step->insn->inputs ? soft_read(step, soft_input(step, i), &scratch[i]) : ZEROS.lane;
    loop(step, inputs, results.lane);
    soft_write(step, soft_output(step, 0), results.lane);
}
