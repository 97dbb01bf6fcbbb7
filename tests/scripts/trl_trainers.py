"""trl_trainers.py sft|stream|dpo MODEL"""

import itertools
import sys

import trl
from datasets import Dataset, IterableDataset

kind, model = sys.argv[1:]
options = {"output_dir": "out", "per_device_train_batch_size": 2, "report_to": []}
if kind == "sft":
    texts = Dataset.from_dict({"text": ["word " * count for count in [*range(100, 400), 900]]})
    trainer = trl.SFTTrainer(model, trl.SFTConfig(**options), train_dataset=texts)
elif kind == "stream":
    texts = IterableDataset.from_generator(
        lambda: ({"text": "word " * (count % 90 + 9)} for count in itertools.count())
    )
    config = trl.SFTConfig(**options, max_steps=10**6, max_length=3000)
    trainer = trl.SFTTrainer(model, config, train_dataset=texts)
else:
    pair = {"prompt": "word " * 100, "chosen": "word " * 150, "rejected": "word " * 50}
    trainer = trl.DPOTrainer(
        model, args=trl.DPOConfig(**options), train_dataset=Dataset.from_list([pair] * 100)
    )
trainer.train()
