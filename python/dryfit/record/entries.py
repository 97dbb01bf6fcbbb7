"""The classes of a model type that jobs load, and what a job needs to know of each."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

from dryfit.record import calls, configs
from dryfit.record.scope import Unrecordable, current
from dryfit.record.symbols import spelled
from dryfit.record.tensors import Traced

AUTO_CLASSES = {
    "AutoModelForImageTextToText": "causal-lm",
    "AutoModelForCausalLM": "causal-lm",
    "AutoModelForSeq2SeqLM": "seq2seq",
    "AutoModelForMaskedLM": "masked-lm",
    "AutoModelForSequenceClassification": "seq-cls",
}
# Any would do. These are unlike the widths of models, and the length spans a few chunks of a scan.
BATCH, LENGTH, TARGET_LENGTH = 3, 200, 50


@dataclass
class Entry:
    task: str
    cls: Any
    facts: dict[str, Any] = field(default_factory=dict)  # empty until a run has succeeded


def of_config(config: Any, folder: str | None) -> list[Entry]:
    """With a `folder`, the config's remote code comes first."""
    found: dict[Any, Entry] = {}
    for name, task in AUTO_CLASSES.items():
        remote = getattr(config, "auto_map", {}).get(name) if folder else None
        mapping = getattr(transformers, name)._model_mapping
        if remote and folder:
            cls = transformers.dynamic_module_utils.get_class_from_dynamic_module(remote, folder)
        elif type(config) in mapping:
            cls = mapping[type(config)]
        else:
            continue
        # Models that listen and write are among those of AutoModelForSeq2SeqLM.
        is_causal = task == "seq2seq" and not config.is_encoder_decoder
        found.setdefault(cls, Entry("causal-lm" if is_causal else task, cls))
    return list(found.values())


def inputs(entry: Entry) -> dict[str, Any]:
    labels = {"seq2seq": (BATCH, TARGET_LENGTH), "seq-cls": (BATCH,)}.get(entry.task)
    tokens = BATCH, LENGTH
    sizes = {"input_ids": tokens, "attention_mask": tokens, "labels": labels or tokens}
    batch = {name: Traced.of(shape, torch.int64) for name, shape in sizes.items()}
    for tensor in batch.values():
        current().new_register(tensor.number)
    return batch


def _lookup(model: Any, getter: str) -> Any:
    with contextlib.suppress(NotImplementedError, AttributeError):
        return getattr(model, getter)()
    return None


def _has_position_table(model: Any) -> bool:
    """Whether max_position_embeddings sizes a tensor, so that no text can be longer."""
    text = model.config.get_text_config()
    name = text.attribute_map.get("max_position_embeddings", "max_position_embeddings")
    key = f"{configs.place_of(text).path}.{name}"
    tables = (each for each in model.modules() if isinstance(each, torch.nn.Embedding))
    if any(spelled(table.num_embeddings).lstrip("(").startswith(key) for table in tables):
        return True
    longest = getattr(text, name, None)
    return any(each.ndim > 1 and each.sizes[0] == longest for each in model.buffers())


def note(entry: Entry, model: Any, unit: str, call: calls.Call) -> None:
    returned = call.returned
    if not call.results or getattr(returned, "loss", None) is not call.results[0]:
        raise Unrecordable(f"{entry.cls.__name__} returns no loss")
    names = {id(module): name for name, module in model.named_modules()}
    models = [each for each in model.modules() if isinstance(each, transformers.PreTrainedModel)]
    facts = entry.facts
    if not facts:
        cls = entry.cls
        kernels = {"sdpa": cls._supports_sdpa, "flash_attention_2": cls._supports_flash_attn}
        facts.update(
            task=entry.task,
            name=cls.__name__,
            attention=["eager", *(name for name, is_there in kernels.items() if is_there)],
            checkpoints=cls.supports_gradient_checkpointing,
            unit=unit,
            signature=call.signature,
            base_model=names[id(model.base_model)],
            embeddings=names.get(id(_lookup(model, "get_input_embeddings")), ""),
            head=names.get(id(_lookup(model, "get_output_embeddings")), ""),
        )
    facts["position_table"] = facts.get("position_table") or _has_position_table(model)
    lists: dict[str, list[Any]] = {
        "no_split": [name for each in models for name in each._no_split_modules or ()],
        "fp32_beside_fp16": [name for each in models for name in each._keep_in_fp32_modules or ()],
        "fp32": [name for each in models for name in each._keep_in_fp32_modules_strict or ()],
        "embeds_input": [names.get(id(_lookup(each, "get_input_embeddings"))) for each in models],
    }
    for key, values in lists.items():
        facts[key] = sorted({*facts.get(key, ()), *filter(None, values)})
