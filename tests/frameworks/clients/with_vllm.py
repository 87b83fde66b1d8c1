"""vLLM generates from SmolLM2-135M, in a dry run. With --eager it compiles and captures nothing.

A dry run skips the kernels that pick and count a request's new tokens, which would leave vLLM with
whatever their memory held. So each step's are uploaded in their place, and must come back in order.
"""

import itertools
import os
import sys

import torch
from vllm import LLM, SamplingParams
from vllm.v1.worker.gpu.sample import sampler

TOKENS = 8
steps = itertools.count(1000)
sample = sampler.Sampler.sample


def filled(tensor, value):
    return torch.full(tensor.shape, value, dtype=tensor.dtype).cuda()


def sample_the_step(*arguments, **options):
    sampled, logits = sample(*arguments, **options)
    return filled(sampled, next(steps)), logits


sampler.Sampler.sample = sample_the_step
sampler.get_num_sampled_and_rejected = lambda each, *_, **__: (filled(each, 1), filled(each, 0))

if __name__ == "__main__":
    os.environ["VLLM_USE_FLASHINFER_SAMPLER"] = "0"  # nvcc would take many minutes to build it
    engine = LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        enforce_eager="--eager" in sys.argv,
        max_model_len=256,
        max_num_seqs=4,
        kv_cache_memory_bytes=256 << 20,  # the software device's memory is this machine's RAM
    )
    sampling = SamplingParams(temperature=0, max_tokens=TOKENS, ignore_eos=True)
    for answer in engine.generate(["The capital of France is", "Two and two"], sampling):
        tokens = list(answer.outputs[0].token_ids)
        assert tokens == list(range(tokens[0], tokens[0] + TOKENS)) and tokens[0] >= 1000, tokens
    print("PASSED")
