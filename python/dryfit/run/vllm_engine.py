"""Stands in for vllm.LLM on the trainer's card, with the memory that it takes.

vLLM asks for `gpu_memory_utilization` of the whole card, whatever else is on it, and stops if less
is free (`request_memory`). Its weights and working memory come out of that share, and its KV cache
takes the rest (`Worker.determine_available_memory`). src/run/vllm.cpp judges whether it is enough.
"""

from __future__ import annotations

import copy
import gc
import math
import os
import sys
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from dryfit.run import channel, tokens, vllm, vllm_requests
from dryfit.run.decoding import allocations
from dryfit.run.vllm_requests import SamplingParams

CACHELESS_LAYERS = ("linear_attention", "mamba", "conv", "mlp", "moe")
WINDOWED_LAYERS = ("sliding_attention", "chunked_attention")


def _config_of(name: str, trust_remote_code: bool | None) -> Any:
    """The checkpoint's, which lacks any quantization that the script added as it loaded."""
    if not name and vllm.unnamed_configs:
        return copy.deepcopy(vllm.unnamed_configs[0])
    return transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)


def _weight_bytes(config: Any, element: int, quantization: str | None) -> int:
    names = [name for name in config.architectures or [] if hasattr(transformers, name)]
    with torch.device("meta"):
        if names:
            model = getattr(transformers, names[0])._from_config(config)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=True)
    total = sum(weight.numel() for weight in model.parameters())
    if quantization is None:
        return int(total * element)
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    plain = sum(weight.numel() for weight in {end.weight for end in ends if end is not None})
    return int(plain * element + (total - plain) // (1 if "fp8" in quantization else 2))


def _sequence_bytes(text: Any, length: int, element: int, ranks: int) -> int:
    """The KV cache of one sequence, on one rank. Recurrent layers keep too little to count."""
    heads = getattr(text, "num_attention_heads", 0)
    if getattr(text, "kv_lora_rank", None):
        width = text.kv_lora_rank + text.qk_rope_head_dim
    elif heads:
        head = getattr(text, "head_dim", None) or text.hidden_size // heads
        width = 2 * head * max(1, (getattr(text, "num_key_value_heads", None) or heads) // ranks)
    else:
        return 0
    window = getattr(text, "sliding_window", None) or getattr(text, "attention_chunk_size", None)
    has_window = window and getattr(text, "use_sliding_window", True)
    usual = WINDOWED_LAYERS[0] if has_window else "full_attention"
    kinds = getattr(text, "layer_types", None) or [usual] * text.num_hidden_layers
    kept = sum(kind not in CACHELESS_LAYERS + WINDOWED_LAYERS for kind in kinds) * length
    kept += sum(kind in WINDOWED_LAYERS for kind in kinds) * min(length, window or length)
    return int(kept * width * element)


def _working_bytes(text: Any, batched_tokens: int, sequences: int, ranks: int) -> int:
    """An estimate of `profile_run`'s peak: an MLP beside the residual stream, or the sampler."""
    inner = (getattr(text, "intermediate_size", None) or 4 * text.hidden_size) // ranks
    layer = 2 * batched_tokens * (3 * inner + 4 * text.hidden_size)
    return int(max(layer, 32 * sequences * text.vocab_size))


class _Part(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"dryfit stands in for vLLM, and its stand-in has no '{name}'")


class LLM(_Part):
    def __init__(self, model: str, **given: Any) -> None:
        options = {key: value for key, value in given.items() if value is not None}
        self._name = str(model)
        self._config = _config_of(self._name, options.get("trust_remote_code"))
        text = self._config.get_text_config()
        longest = options.get("max_model_len", getattr(text, "max_position_embeddings", 2048))
        self._longest = longest if longest > 0 else sys.maxsize  # -1 takes whatever length fits
        ranks = options.get("tensor_parallel_size", 1)
        element = 4 if str(options.get("dtype")).endswith(("float32", "float")) else 2
        stored = (getattr(self._config, "quantization_config", None) or {}).get("quant_method")
        weights = _weight_bytes(self._config, element, options.get("quantization", stored)) // ranks
        sequence = _sequence_bytes(text, max(longest, 1), element, ranks)
        working = _working_bytes(
            text,
            options.get("max_num_batched_tokens", 8192),
            options.get("max_num_seqs", 256),
            ranks,
        )
        share = math.ceil(
            torch.cuda.mem_get_info()[1] * options.get("gpu_memory_utilization", 0.92)
        )
        if "kv_cache_memory_bytes" in options:
            share = weights + working + options["kv_cache_memory_bytes"]
        channel.note("vllm", f"{share} {weights} {sequence} {working} {longest}")

        self._sizes = {"weights": weights, "kv_cache": max(share - weights, sequence + working)}
        self._held: dict[str, torch.Tensor] = {}
        self._backup: torch.Tensor | None = None
        self._stream = torch.cuda.Stream()  # so a pool of its own
        runner = _Part(model=_Part(load_weights=lambda named: {name for name, _ in named}))
        self.llm_engine = _Part(
            model_executor=_Part(driver_worker=_Part(model_runner=runner)),
            model_config=_Part(max_model_len=self._longest),
        )
        self.wake_up()

    def wake_up(self, tags: list[str] | None = None) -> None:
        gc.collect()
        torch.cuda.empty_cache()
        for tag, size in self._sizes.items():
            if tag not in self._held and (tags is None or tag in tags):
                channel.note(f"vllm-{tag}-{os.getpid()}", allocations.value)
                with torch.cuda.stream(self._stream):
                    self._held[tag] = torch.empty(size, dtype=torch.uint8, device="cuda")
        if "weights" in self._held:
            self._backup = None

    def sleep(self, level: int = 1, **_: Any) -> None:
        """Level 1 keeps the weights on the host, and level 2 drops them. Level 0 only pauses."""
        if level == 0:
            return
        channel.note("vllm-sleeps")
        if level == 1 and "weights" in self._held:
            self._backup = torch.empty(self._sizes["weights"], dtype=torch.uint8, device="cpu")
        self._held.clear()
        gc.collect()
        torch.cuda.empty_cache()

    def generate(self, prompts: Any, sampling_params: Any = None, **_: Any) -> list[Any]:
        is_one = isinstance(prompts, (str, dict))
        rows = [vllm_requests.prompt_ids(x, self._name) for x in ([prompts] if is_one else prompts)]
        params = sampling_params or SamplingParams()
        tokenizer = self.get_tokenizer()
        token = tokens.choose(self._config)
        channel.note("generated")
        results = []
        for ids, own in zip(rows, params if isinstance(params, list) else [params] * len(rows)):
            length = max(1, min(own.max_tokens or self._longest, self._longest - len(ids)))
            text = tokenizer.decode([token] * length)
            results.append(vllm_requests.complete(ids, length, token, text, own))
        return results

    def chat(self, messages: Any, sampling_params: Any = None, **options: Any) -> list[Any]:
        chats = [messages] if isinstance(messages[0], dict) else messages
        rows = [vllm_requests.chat_ids(chat, self._name, options) for chat in chats]
        return self.generate(rows, sampling_params)

    def get_tokenizer(self) -> Any:
        return vllm_requests.tokenizer_of(self._name)

    def reset_prefix_cache(self, *_: Any, **__: Any) -> bool:
        return True

    def collective_rpc(self, *_: Any, **__: Any) -> list[None]:
        return [None]


# What TRL imports from vLLM.
NAMES = {
    "LLM": LLM,
    "SamplingParams": SamplingParams,
    "StructuredOutputsParams": SimpleNamespace,
    "GuidedDecodingParams": SimpleNamespace,
}
