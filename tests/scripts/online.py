"""online.py grpo|rloo|online_dpo MODEL [KEY=JSON...]: LoRA, with keys of the trainer's config."""

import json
import sys

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer

kind, model, *pairs = sys.argv[1:]
options = {"output_dir": "out", "per_device_train_batch_size": 8, "report_to": [], "bf16": True}
options |= {key: json.loads(value) for key, value in (pair.split("=") for pair in pairs)}


def reward(completions, **_):
    print("words", sorted({len(text.split()) for text in completions}))
    return [float(row % 2) for row in range(len(completions))]


if kind == "online_dpo":
    from trl.experimental.online_dpo import OnlineDPOConfig as Config
    from trl.experimental.online_dpo import OnlineDPOTrainer as Trainer
else:
    Config, Trainer = (getattr(trl, kind.upper() + part) for part in ("Config", "Trainer"))

Trainer(
    AutoModelForCausalLM.from_pretrained(model, torch_dtype=torch.bfloat16),
    reward_funcs=reward,
    args=Config(**options),
    train_dataset=Dataset.from_list([{"prompt": " word" * 128}] * 64),
    processing_class=AutoTokenizer.from_pretrained(model, padding_side="left"),
    peft_config=LoraConfig(r=16, task_type="CAUSAL_LM"),
).train()
