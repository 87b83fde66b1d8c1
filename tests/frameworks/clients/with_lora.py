"""Transformers and PEFT: LoRA steps on a small, untrained GPT-2. Only calls are checked."""

import torch
from peft import LoraConfig, get_peft_model
from steps import count
from transformers import GPT2Config, GPT2LMHeadModel

config = GPT2Config(
    vocab_size=128, n_positions=32, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
adapter = LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)
model = get_peft_model(GPT2LMHeadModel(config), adapter).cuda().train()
optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad])
for _ in range(count()):
    tokens = torch.randint(128, (2, 16)).cuda()
    loss = model(tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
print("PASSED")
