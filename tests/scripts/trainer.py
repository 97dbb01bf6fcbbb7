"""The Trainer on made-up tokens. It takes TrainingArguments and the options below."""

import sys
from dataclasses import dataclass

import peft
import torch
import transformers


@dataclass
class Options:
    model: str
    max_length: int = 512
    lora_r: int = 0
    load_in_4bit: bool = False
    eval_samples: int = 0


options, arguments = transformers.HfArgumentParser(
    [Options, transformers.TrainingArguments]
).parse_args_into_dataclasses(["--output_dir=out", "--report_to=none", *sys.argv[1:]])

loading = {"torch_dtype": "auto"}
if options.load_in_4bit:
    loading["device_map"] = {"": 0}
    loading["quantization_config"] = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=torch.bfloat16
    )
model = transformers.AutoModelForCausalLM.from_pretrained(options.model, **loading)
if options.load_in_4bit:
    model = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
if arguments.gradient_checkpointing:
    model.enable_input_require_grads()  # Transformers 4 leaves this to the script
if options.lora_r:
    model = peft.get_peft_model(model, peft.LoraConfig(r=options.lora_r, task_type="CAUSAL_LM"))

tokens = [5] * options.max_length
sample = {"input_ids": tokens, "attention_mask": [1] * options.max_length, "labels": tokens}
trainer = transformers.Trainer(
    model=model,
    args=arguments,
    train_dataset=[sample] * 100_000,
    eval_dataset=[sample] * options.eval_samples or None,
    compute_metrics=lambda predictions: {"count": len(predictions.label_ids)},
)
trainer.train()
trainer.save_model()
if arguments.do_predict:
    trainer.predict(trainer.eval_dataset)
