#include "host/softgpu/engine/lanewise.h"

void soft_run_lanewise(const struct soft_step *step, soft_lanewise *loop)
{
    static const struct soft_lanes ZEROS;
    struct soft_lanes scratch[SOFT_LANE_INPUTS], spare;
    const uint64_t *inputs[SOFT_LANE_INPUTS] = {ZEROS.lane, ZEROS.lane, ZEROS.lane, ZEROS.lane};
    const struct ptx_operand *output = soft_output(step, 0), *input = soft_input(step, 0);
    for (unsigned i = 0, count = step->insn->inputs; i < count; i++)
        inputs[i] = soft_read(step, &input[i], &scratch[i]);
    uint64_t *results = soft_destination(step, output, &spare);
    loop(step, inputs, results);
    if (results == spare.lane)
        soft_write(step, output, results);
}
