"""Transformers: a pretrained model goes on with a sentence, as it does on the CPU."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TOKENS = 5


def generate(model, prompt, device):
    output = model.to(device).generate(
        **prompt.to(device),
        max_new_tokens=TOKENS,
        do_sample=False,
        pad_token_id=model.config.eos_token_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    assert output.sequences.device.type == device
    return output.sequences.tolist(), torch.cat(output.logits).cpu()


model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
prompt = AutoTokenizer.from_pretrained(MODEL)("The capital of France is", return_tensors="pt")
expected_tokens, expected_logits = generate(model, prompt, "cpu")
tokens, logits = generate(model, prompt, "cuda")
assert tokens == expected_tokens and len(logits) == TOKENS, (tokens, expected_tokens)
torch.testing.assert_close(logits, expected_logits, rtol=1e-4, atol=1e-3)
print("PASSED")
