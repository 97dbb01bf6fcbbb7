"""unsloth_sft.py MODEL: QLoRA with the calls that Unsloth's notebooks make, then a generation."""

import sys

from unsloth import FastLanguageModel  # isort: skip (it patches what is imported after it)
from datasets import load_dataset
from trl import SFTConfig, SFTTrainer

model, tokenizer = FastLanguageModel.from_pretrained(
    sys.argv[1], max_seq_length=2048, load_in_4bit=True
)
model = FastLanguageModel.get_peft_model(model, r=16, use_gradient_checkpointing="unsloth")
settings = SFTConfig(
    "out",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=4,
    max_steps=60,
    logging_steps=1,
    optim="adamw_8bit",
    report_to="none",
)
texts = load_dataset("texts", split="train")
SFTTrainer(model=model, processing_class=tokenizer, train_dataset=texts, args=settings).train()

FastLanguageModel.for_inference(model)
prompt = tokenizer(["word word"], return_tensors="pt").to("cuda")
print(tokenizer.batch_decode(model.generate(**prompt, max_new_tokens=64)))
model.save_pretrained("adapter")
