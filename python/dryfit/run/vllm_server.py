"""Stands in for TRL's client of a vLLM server, which is on other cards and is not contacted."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import torch

from dryfit.run import channel, tokens, vllm_requests

# Of vLLM's packed_nccl_broadcast_producer.
BUFFER_BYTES = 1 << 30
BUFFERS = 2


def _pack(weights: Iterator[torch.Tensor]) -> torch.Tensor | None:
    parts, size = [], 0
    for weight in weights:
        parts.append(weight.contiguous().view(-1).view(torch.uint8))
        size += weight.nbytes
        if size > BUFFER_BYTES:
            break
    return torch.cat(parts) if parts else None


def without_server(client: Any) -> type:
    """Its replies have the form that this release of TRL gives them."""
    signature = inspect.signature(client.generate)
    has_ranks = "logprobs" in signature.parameters
    has_logprobs = "logprobs" in inspect.getsource(client.generate)

    def reply(prompts: list[list[int]], options: dict[str, Any]) -> Any:
        options = options | (options.get("generation_kwargs") or {})
        count, length = len(prompts) * options.get("n", 1), options.get("max_tokens", 16)
        token = tokens.choose()
        channel.note("generated")

        def for_each_token(value: Any) -> list[list[Any]]:
            return [[value] * length for _ in range(count)]

        if not has_logprobs:
            return for_each_token(token)
        best = vllm_requests.ranked(token, options.get("logprobs"))
        logprob = vllm_requests.LOGPROB
        wanted = options.get("logprobs", 0) is not None
        mask = vllm_requests.ranked(token, options.get("top_k"))
        return {
            "prompt_ids": prompts,
            "completion_ids": for_each_token(token),
            "logprobs": for_each_token([logprob] * len(best) if has_ranks else logprob)
            if wanted
            else None,
            "logprob_token_ids": for_each_token(best) if wanted else None,
            "sampling_mask": for_each_token(mask) if options.get("return_sampling_mask") else None,
        }

    class VLLMClient(client):  # type: ignore[misc]
        def __init__(self, *_: Any, **__: Any) -> None:
            channel.note("vllm-server")
            self.base_url = ""
            self._streams: list[Any] = []

        def generate(self, *args: Any, **kwargs: Any) -> Any:
            given = signature.bind(self, *args, **kwargs).arguments
            return reply([vllm_requests.prompt_ids(x, "") for x in given["prompts"]], given)

        def chat(self, messages: list[Any], **options: Any) -> Any:
            return reply([vllm_requests.chat_ids(x, "", options) for x in messages], options)

        def image_features(self, images: list[Any], *_: Any, **__: Any) -> list[None]:
            return [None] * len(images)

        def update_named_param(self, name: str, weights: torch.Tensor) -> None:
            if hasattr(client, "update_named_params"):  # before that, it was sent as it lay
                super().update_named_param(name, weights)

        def update_named_params(self, metadata: list[Any], named: Iterable[Any]) -> None:
            dtypes = (getattr(torch, dtype) for _, dtype, _ in metadata)
            weights = (weight.to(dtype) for (_, weight), dtype in zip(named, dtypes))
            self._streams = self._streams or [torch.cuda.Stream() for _ in range(BUFFERS)]
            in_flight: list[torch.Tensor | None] = [None] * BUFFERS
            for turn in itertools.cycle(range(BUFFERS)):
                in_flight[turn] = None
                with torch.cuda.stream(self._streams[turn]):
                    in_flight[turn] = _pack(weights)
                if in_flight[turn] is None:
                    break

        def get_server_info(self) -> dict[str, Any]:
            started_with = {"logprobs_mode": "processed_logprobs", "return_sampling_mask": True}
            return {"model_config": started_with}

        def _nothing(self, *_: Any, **__: Any) -> None:
            pass

        init_communicator = close_communicator = reset_prefix_cache = check_server = _nothing
        _start_weight_update = _finish_weight_update = _nothing

        def _post(self, url: str, **_: Any) -> NoReturn:
            raise RuntimeError(f"dryfit stands in for the vLLM server, and cannot answer {url}")

        _get = _post

    return VLLMClient
