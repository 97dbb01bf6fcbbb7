"""The trainers of TRL, sentence-transformers and Lightning, each imported only if it is wanted."""

import json

import torch
import transformers

import hollow
from oracle import flash, loading, samples

FOR_SFT = ["packing", "packing_strategy", "padding_free", "activation_offloading"]


def run_trl(folder, job, options):
    import datasets
    import trl

    config = json.loads((folder / "config.json").read_text())
    hollow.write_model(folder, config)
    arguments = trl.SFTConfig(
        **options,
        max_length=job["max_length"],
        **{name: job[name] for name in FOR_SFT if name in job},
        model_init_kwargs=loading.loading_options(folder, job),
    )
    rows = [
        {"input_ids": [5] * (job["max_length"] - row % 2)}
        for row in range(2 * samples.training_size(job))
    ]
    data = datasets.Dataset.from_list(rows)
    trainer = trl.SFTTrainer(
        str(folder),
        arguments,
        train_dataset=data,
        eval_dataset=data.select(range(samples.evaluation_size(job))) or None,
        peft_config=loading.lora_config(job) if "lora_r" in job else None,
    )
    if job.get("attn_implementation") == "flash_attention_2":
        flash.enable(trainer.model)
    loading.with_levers(trainer.model, job)
    trainer.train()
    return trainer.model


def run_sentence_transformers(folder, job, options):
    import datasets
    import sentence_transformers as library
    from sentence_transformers.sentence_transformer import losses, modules

    loaded = loading.loading_options(folder, job)
    hollow.write_tokenizer(folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    reader = modules.Transformer(str(folder), model_kwargs=loaded, max_seq_length=job["max_length"])
    reader.processor = tokenizer
    tokenizer.model_max_length = job["max_length"]
    pooling = modules.Pooling(reader.get_embedding_dimension(), pooling_mode=job["pooling_mode"])
    model = library.SentenceTransformer(modules=[reader, pooling])
    if "lora_r" in job:
        model.add_adapter(loading.lora_config(job))
    loading.with_levers(model, job)

    # Every mini-batch has a text at the limit, and one that is padded.
    texts = [
        "word " * (job["max_length"] - 9 * (row % 2)) for row in range(samples.training_size(job))
    ]
    data = datasets.Dataset.from_dict({f"text{i}": texts for i in range(job.get("num_columns", 2))})
    loss = (
        losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=job["mini_batch_size"])
        if "mini_batch_size" in job
        else losses.MultipleNegativesRankingLoss(model)
    )
    arguments = library.SentenceTransformerTrainingArguments(
        **options,
        batch_sampler=lambda data, batch_size, drop_last, **_: torch.utils.data.BatchSampler(
            range(len(data)), batch_size, drop_last
        ),
    )
    library.SentenceTransformerTrainer(model, arguments, train_dataset=data, loss=loss).train()
    return model


def run_lightning(model, job, rows):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model.train()

        def training_step(self, batch, _):
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.Adam(
                [p for p in self.parameters() if p.requires_grad],
                fused=job["optim"].endswith("fused") or None,
            )

    if job.get("gradient_checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": job.get("use_reentrant", False)})
    lightning.Trainer(
        precision="bf16-mixed" if job.get("bf16") else "16-mixed" if job.get("fp16") else "32-true",
        strategy="ddp" if job.get("ddp") else "auto",
        devices=1,
        accumulate_grad_batches=job.get("gradient_accumulation_steps", 1),
        max_steps=samples.STEPS,
        barebones=True,
    ).fit(
        Module(),
        torch.utils.data.DataLoader(
            rows, job["per_device_train_batch_size"], collate_fn=transformers.default_data_collator
        ),
    )
