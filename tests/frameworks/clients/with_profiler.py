"""torch.profiler, twice over. CUPTI can't trace, and the CPU's rows must still come."""

import json
import tempfile

import torch
from torch.profiler import ProfilerActivity, profile

x = torch.ones(64, 64).cuda()
for _ in range(2):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as seen:
        (x @ x).sum().item()
    assert "aten::mm" in seen.key_averages().table()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        seen.export_chrome_trace(file.name)
        with open(file.name) as exported:
            assert any(each["name"] == "aten::mm" for each in json.load(exported)["traceEvents"])
print("PASSED")
