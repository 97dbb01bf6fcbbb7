"""LoRA on a causal model, with TRL's trainer."""

import argparse

from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("--target", nargs="+", default="all-linear")
parser.add_argument("--max_length", type=int, default=1024)
options = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(options.model, dtype="bfloat16")
settings = SFTConfig(
    "out",
    per_device_train_batch_size=2,
    max_length=options.max_length,
    eval_strategy="epoch",
    report_to="none",
)
texts = load_dataset("texts")
adapter = LoraConfig(r=16, target_modules=options.target, task_type="CAUSAL_LM")
SFTTrainer(
    model, settings, train_dataset=texts["train"], eval_dataset=texts["test"], peft_config=adapter
).train()
