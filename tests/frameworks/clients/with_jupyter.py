"""A Jupyter kernel holds device memory, is restarted, and must find all of it free again."""

import time

from jupyter_client.manager import start_new_kernel

GIB = 1 << 30
CELL = f"""import cupy
print(cupy.cuda.runtime.memGetInfo()[0], end=" ")
held = cupy.empty({GIB // 4}, "B")
print(int(cupy.arange(10).sum()))"""


def run_cell(client):
    printed = []
    reply = client.execute_interactive(
        CELL,
        timeout=300,
        output_hook=lambda message: printed.append(message["content"].get("text", "")),
    )
    assert reply["content"]["status"] == "ok", reply["content"]
    free, total = map(int, "".join(printed).split())
    assert total == 45
    return free


manager, client = start_new_kernel(startup_timeout=300)
before = run_cell(client)
for now in False, True:
    manager.restart_kernel(now=now)
    client.wait_for_ready(timeout=300)
    time.sleep(1)  # for the host to reap the last session's worker
    assert run_cell(client) == before
manager.shutdown_kernel(now=True)
print("PASSED")
