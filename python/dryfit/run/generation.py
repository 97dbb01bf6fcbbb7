"""Makes Transformers' `generate` run to its limit, and hands its loops to decoding.py."""

from __future__ import annotations

import inspect
from typing import Any

from dryfit.run import channel, tokens
from dryfit.run.patches import Function, after_import, around


def _arguments(function: Function, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    return inspect.signature(function).bind(*args, **kwargs).arguments


def _keeps_rounds(options: dict[str, Any]) -> bool:
    """Whether anything is kept from each round, or may be counting them."""
    config = options["generation_config"]
    scores = config.return_dict_in_generate and (config.output_scores or config.output_logits)
    helpers = (*options["logits_processor"], *options["stopping_criteria"])
    is_foreign = any(not type(x).__module__.startswith("transformers.generation") for x in helpers)
    return bool(scores or is_foreign or options.get("streamer") is not None)


def _shorten(mixin: Any, name: str, has_beams: bool) -> None:
    @around(mixin, name)
    def decode(original: Function, model: Any, ids: Any, /, *args: Any, **options: Any) -> Any:
        is_nested = "_update_model_kwargs_for_generation" in vars(model)
        if not ids.is_cuda or is_nested or "generation_config" not in options:
            return original(model, ids, *args, **options)
        from dryfit.run.decoding import Decoding

        config, criteria = options["generation_config"], options["stopping_criteria"]
        criteria[:] = [x for x in criteria if not hasattr(x, "max_time")]  # a real card is faster
        token = tokens.choose(model.config, vars(config))
        channel.note("generated")
        keeps_layers = config.output_attentions or config.output_hidden_states
        limit = 0 if keeps_layers or ids.dim() != 2 else criteria.max_length or 0
        decoding = Decoding(model, token, ids.size(1), limit, has_beams or _keeps_rounds(options))

        class Criteria(type(criteria)):  # type: ignore[misc]
            def __call__(self, ids: Any, *args: Any, **kwargs: Any) -> Any:
                if not has_beams:
                    decoding.see_ids(ids)
                stops = super().__call__(ids, *args, **kwargs)
                decoding.see_stops(stops)
                return stops

        options["stopping_criteria"] = Criteria(criteria)
        with decoding.watching():
            return original(model, ids, *args, **options)


def _keep_beams_open(mixin: Any) -> None:
    """Their scores are not computed, so no beam finishes early, and the longest are the best."""
    from dryfit.values import guesses

    @around(mixin, "_get_top_k_continuations")
    def continue_beams(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if result[1].is_cuda:
            result[1][:, :, _arguments(original, args, kwargs)["cur_len"]].fill_(guesses.token)
        return result

    @around(mixin, "_update_finished_beams")
    def rank_beams(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        sequences, _, indices, _ = result = original(*args, **kwargs)
        if sequences.is_cuda:
            given = _arguments(original, args, kwargs)
            sequences.copy_(given["topk_running_sequences"][:, : sequences.size(1)])
            indices.copy_(given["topk_running_beam_indices"][:, : indices.size(1)])
        return result

    @around(mixin, "_beam_search_has_unfinished_sequences")
    def go_on(original: Function, _: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        stopped = _arguments(original, args, kwargs)["next_token_hits_stopping_criteria"]
        return not all(map(all, stopped.tolist())) if stopped.is_cuda else result


@after_import("transformers.generation.utils")
def _generate(module: Any) -> None:
    mixin = module.GenerationMixin
    for name, has_beams in (("_sample", False), ("_beam_search", True)):
        if hasattr(mixin, name):
            _shorten(mixin, name, has_beams)
    if hasattr(mixin, "_update_finished_beams"):
        _keep_beams_open(mixin)

    # Every way to decode comes by here, such as with an assistant.
    @around(mixin, "_get_stopping_criteria")
    def criteria(original: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        config = _arguments(original, (model, *args), kwargs)["generation_config"]
        tokens.choose(model.config, vars(config))
        return original(model, *args, **kwargs)


@after_import("transformers.generation.beam_search")
def _beam_scorer(module: Any) -> None:
    """Until Transformers 4.50."""
    from dryfit.values import guesses

    @around(module.BeamSearchScorer, "process")
    def process(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        candidates = _arguments(original, args, kwargs)["next_tokens"]
        if candidates.is_cuda:
            candidates.fill_(guesses.token)
        return original(*args, **kwargs)


@after_import("trl.trainer.grpo_config", "trl.trainer.rloo_config")
def _keep_completions(module: Any) -> None:
    """All are cut off here, and masking them would leave nothing to train on."""
    config = getattr(module, "GRPOConfig", None) or module.RLOOConfig

    @around(config, "__post_init__")
    def finish(original: Function, self: Any) -> None:
        original(self)
        if getattr(self, "mask_truncated_completions", False):
            self.mask_truncated_completions = False


@after_import("trl.trainer.grpo_trainer", "trl.trainer.rloo_trainer")
def _pad_completions(module: Any) -> None:
    """Real ones differ in length, and attention needs more memory with a mask than without."""
    trainer = getattr(module, "GRPOTrainer", None) or module.RLOOTrainer
    if not hasattr(trainer, "_generate_and_score_completions"):
        return

    @around(trainer, "_generate_and_score_completions")
    def score(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        batch = original(*args, **kwargs)
        mask = batch.get("completion_mask")
        if mask is not None and mask.size(1) > 1:
            mask[1::2, -1].fill_(0)
        return batch
