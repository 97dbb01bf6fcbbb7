"""t4_loop.py MODEL SETTINGS: the loop of a published T4 measurement, from its description."""

import contextlib
import json
import sys

import peft
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.integrations import sdpa_attention

run = json.loads(sys.argv[2])
loading = {
    "dtype": torch.float16,
    "attn_implementation": run["attn_implementation"],
    "device_map": {"": 0},
}
if quantised := run.get("load_in_4bit"):
    loading["quantization_config"] = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=run["use_bnb_nested_quant"],
        bnb_4bit_compute_dtype=torch.float16,
    )
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], **loading)
model.config.use_cache = False
if quantised:
    model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
model.gradient_checkpointing_enable({"use_reentrant": False})
lora = peft.LoraConfig(
    r=run["lora_r"], target_modules=run["lora_target_modules"].split(","), task_type="CAUSAL_LM"
)
model = peft.get_peft_model(model, lora).train()
optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)

sdpa_attention.use_gqa_in_sdpa = lambda *_, **__: False
forced = run["attn_implementation"] == "sdpa"
tokens = torch.randint(1000, (run["per_device_train_batch_size"], run["max_length"]), device="cuda")


def step():
    outputs = model(input_ids=tokens, labels=tokens)
    outputs.loss.backward()
    optimizer.step()
    optimizer.zero_grad()


with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION) if forced else contextlib.nullcontext():
    while True:
        step()
