"""Answers requests as vLLM would, with one token over and over up to their limit."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from dryfit.run import tokens

LOGPROB = 0.0  # as the model in training gives, so importance ratios are 1


class SamplingParams(SimpleNamespace):
    n = 1
    max_tokens = 16
    logprobs = None
    top_k = 0


def tokenizer_of(name: str) -> Any:
    import transformers

    loaded = tokens.tokenizers_for(name)
    return loaded[0] if loaded else transformers.AutoTokenizer.from_pretrained(name)


def prompt_ids(prompt: Any, name: str) -> list[int]:
    if isinstance(prompt, (list, tuple)):
        return list(prompt)
    fields: dict[str, Any] = {"prompt": prompt} if isinstance(prompt, str) else prompt
    if "prompt_token_ids" in fields:
        return list(fields["prompt_token_ids"])
    images = (fields.get("multi_modal_data") or {}).get("image")
    if images is None:
        return list(tokenizer_of(name).encode(fields["prompt"]))
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(name)
    return list(map(int, processor(text=[fields["prompt"]], images=images)["input_ids"][0]))


def chat_ids(messages: list[Any], name: str, options: dict[str, Any]) -> list[int]:
    template = {key: options.get(key) for key in ("tools", "chat_template")}
    tokenizer = tokenizer_of(name)
    text = tokenizer.apply_chat_template(
        messages,
        tokenize=False,
        add_generation_prompt=True,
        **template | (options.get("chat_template_kwargs") or {}),
    )
    return list(tokenizer.encode(text, add_special_tokens=False))


def ranked(token: int, count: int | None) -> list[int]:
    """The likeliest tokens."""
    return [token, *[x for x in range(count or 1) if x != token][: max(count or 1, 1) - 1]]


def complete(ids: list[int], length: int, token: int, text: str, params: Any) -> SimpleNamespace:
    """A RequestOutput."""
    best = enumerate(ranked(token, params.logprobs), start=1)
    ranks = {x: SimpleNamespace(logprob=LOGPROB, rank=rank) for rank, x in best}
    outputs = [
        SimpleNamespace(
            index=index,
            text=text,
            token_ids=[token] * length,
            logprobs=None if params.logprobs is None else [ranks] * length,
            cumulative_logprob=LOGPROB * length,
            sampling_mask=SimpleNamespace(token_ids=[ranked(token, params.top_k)] * length),
            finish_reason="length",
            stop_reason=None,
        )
        for index in range(params.n)
    ]
    return SimpleNamespace(prompt_token_ids=ids, outputs=outputs, finished=True)
