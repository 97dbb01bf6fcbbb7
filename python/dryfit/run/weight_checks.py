"""Passes the checks that libraries make of a model's weights, which all read as zeros here."""

from __future__ import annotations

from typing import Any

from dryfit.run.patches import after_import


@after_import("unsloth_zoo.tokenizer_utils")
def _untrained_tokens(module: Any) -> None:
    # It copies out the rows of the head whose embeddings are zero: a few in a real model, all here.
    module.fix_untrained_tokens = lambda *_, **__: None
