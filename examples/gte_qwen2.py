"""An embedding model that runs out of memory on an H100, although LoRA trains only 2.5M parameters.

    dryfit run --gpu h100 --outside_memory 1.76GiB -- python examples/gte_qwen2.py

It fits with --mini_batch_size 8, which computes the same loss, or with a few blocks checkpointed.
"""

import argparse

from datasets import Dataset
from peft import LoraConfig
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss

import dryfit

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Alibaba-NLP/gte-Qwen2-7B-instruct")
parser.add_argument("--mini_batch_size", type=int, default=16)
parser.add_argument("--checkpoint_blocks", type=int, default=0)
options = parser.parse_args()

# Transformers 4, which the report used, loads in fp32 unless it is told otherwise.
model = SentenceTransformer(options.model, model_kwargs={"dtype": "float32"})
model.max_seq_length = 512
model.add_adapter(LoraConfig(task_type="FEATURE_EXTRACTION", r=8, lora_dropout=0.1))
dryfit.apply(model, checkpoint_blocks=options.checkpoint_blocks)

texts = ["word " * (700 if row % 2 else 300) for row in range(256)]
SentenceTransformerTrainer(
    model=model,
    args=SentenceTransformerTrainingArguments(
        "gte-qwen2-out", per_device_train_batch_size=16, fp16=True, report_to=[]
    ),
    train_dataset=Dataset.from_dict({"anchor": texts, "positive": texts}),
    loss=CachedMultipleNegativesRankingLoss(model, mini_batch_size=options.mini_batch_size),
).train()
