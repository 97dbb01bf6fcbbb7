"""Puts the stand-ins for vLLM and its server where scripts and TRL look for the real ones."""

from __future__ import annotations

import sys
from typing import Any

from dryfit.run.patches import Function, after_import, around

unnamed_configs: list[Any] = []  # of the first model that the script made from no checkpoint


@after_import("transformers.modeling_utils")
def _meet_models(module: Any) -> None:
    @around(module.PreTrainedModel, "__init__")
    def create(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> None:
        original(model, *args, **kwargs)
        if not unnamed_configs and not model.name_or_path:
            unnamed_configs.append(model.config)


@after_import("vllm")
def _installed(module: Any) -> None:
    from dryfit.run.vllm_engine import LLM

    module.LLM = LLM


@after_import("trl.import_utils")
def _trl(module: Any) -> None:
    """TRL asks for vLLM to import it, and again before it uses it. It need not be installed."""
    if not hasattr(module, "is_vllm_available"):
        return

    @around(module, "is_vllm_available")
    def is_available(original: Function, *args: Any, **kwargs: Any) -> bool:
        asker = sys._getframe(2)
        name = asker.f_globals.get("__name__", "")
        if not name.startswith(("trl.trainer", "trl.generation", "trl.extras", "trl.experimental")):
            return bool(original(*args, **kwargs))
        if "async" in name or "weight_transfer" in name:  # these need a real server
            return bool(original(*args, **kwargs))
        if asker.f_code.co_name == "<module>":
            return bool(name == "trl.generation")  # which imports only TRL's own
        from dryfit.run import vllm_engine

        asker.f_globals.update(vllm_engine.NAMES)
        return True


@after_import("trl.generation.vllm_client", "trl.extras.vllm_client")
def _client(module: Any) -> None:
    from dryfit.run.vllm_server import without_server

    module.VLLMClient = without_server(module.VLLMClient)
