"""trl_trainers.py sft|dpo MODEL"""

import sys

import trl
from datasets import Dataset

kind, model = sys.argv[1:]
options = {"output_dir": "out", "per_device_train_batch_size": 2, "report_to": []}
if kind == "sft":
    texts = Dataset.from_dict({"text": ["word " * count for count in range(100, 400)]})
    trainer = trl.SFTTrainer(model, trl.SFTConfig(**options), train_dataset=texts)
else:
    pair = {"prompt": "word " * 100, "chosen": "word " * 150, "rejected": "word " * 50}
    trainer = trl.DPOTrainer(
        model, args=trl.DPOConfig(**options), train_dataset=Dataset.from_list([pair] * 100)
    )
trainer.train()
