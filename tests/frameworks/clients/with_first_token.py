"""Transformers: SmolLM2-135M from the start of the process to its first token.

    VGPU_SOFT_MODEL=h100 VGPU_SOFT_DRY_RUN=1 VGPU_TRANSPORT=tls build/bin/vgpu run --local --stats \
        -- .deps/frameworks/bin/python tests/frameworks/clients/with_first_token.py

It prints the seconds from its first use of CUDA to the token. With --check, which needs a real GPU
or conda-forge's PyTorch, the token and its logits must be the CPU's.
"""

import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHECKS = "--check" in sys.argv


def first_token(model, prompt, device):
    with torch.inference_mode():
        logits = model.to(device)(**prompt.to(device)).logits[0, -1]
    return logits.argmax().item(), logits


model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32 if CHECKS else "auto")
prompt = AutoTokenizer.from_pretrained(MODEL)("The capital of France is", return_tensors="pt")
expected = first_token(model, prompt, "cpu") if CHECKS else None
began = time.monotonic()
token, logits = first_token(model, prompt, "cuda")
print(f"{time.monotonic() - began:.2f}")
if expected:
    assert token == expected[0], (token, expected[0])
    torch.testing.assert_close(logits.cpu(), expected[1], rtol=1e-4, atol=1e-3)
