"""LoRA with device_map="auto", as on Kaggle's two T4s."""

import transformers
from datasets import load_dataset
from peft import LoraConfig, get_peft_model

tokenizer = transformers.AutoTokenizer.from_pretrained("llama")
model = transformers.AutoModelForCausalLM.from_pretrained(
    "llama", dtype="float16", device_map="auto"
)
print(model.hf_device_map)
transformers.Trainer(
    get_peft_model(model, LoraConfig(r=16, task_type="CAUSAL_LM")),
    transformers.TrainingArguments(
        "out", per_device_train_batch_size=2, fp16=True, report_to="none"
    ),
    transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    load_dataset("texts", split="train").map(lambda row: tokenizer(row["text"])),
).train()
