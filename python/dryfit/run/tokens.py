"""Chooses the token that a model generates, every time, since its scores are not computed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from dryfit.run.patches import Function, after_import, around

MOST_TRIED = 20_000  # ids, from the first
REPEATS = 8

_tokenizers: list[weakref.ref[Any]] = []
_words: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def config_numbers(values: Any, key: str = "") -> Iterator[tuple[str, int]]:
    """Every integer in a config's dictionary, at any depth, with its key."""
    if type(values) is int:
        yield key, values
    elif isinstance(values, dict):
        for name, value in values.items():
            yield from config_numbers(value, str(name))
    elif isinstance(values, (list, tuple)):
        for value in values:
            yield from config_numbers(value, key)


def _find_word(tokenizer: Any, size: int, special: set[int]) -> int | None:
    """Best is a word that comes back as itself, since reward models tokenize the text again."""
    special = {*special, *tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    common = tokenizer.encode(" the", add_special_tokens=False)
    decodable = None
    for token in itertools.chain(common, range(min(len(tokenizer), size, MOST_TRIED))):
        if token in special or token >= size or not tokenizer.decode([token]).strip().isalpha():
            continue
        text = tokenizer.decode([token] * REPEATS)
        if len(tokenizer.encode(text, add_special_tokens=False)) == REPEATS:
            return int(token)
        decodable = token if decodable is None else decodable
    return decodable


def _word_of(tokenizer: Any, size: int, special: set[int]) -> int | None:
    word = _words.get(tokenizer)
    if word is None or word >= size or word in special:
        word = None
        with contextlib.suppress(Exception):  # some take more than text, such as a page's layout
            word = _find_word(tokenizer, size, special)
        if word is not None:
            _words[tokenizer] = word
    return word


def tokenizers_for(name: str, size: int = sys.maxsize) -> list[Any]:
    """Those that the script has loaded, the likeliest to be that model's first."""
    loaded = [x for x in (reference() for reference in _tokenizers) if x is not None]
    return sorted(loaded, key=lambda x: (x.name_or_path != name, len(x) > size))


def choose(config: Any = None, *more_settings: dict[str, Any]) -> int:
    """An id that the model's tokenizer decodes, and to which no setting gives a meaning."""
    numbers = list(config_numbers([config and config.to_dict(), *more_settings]))
    special = {n for key, n in numbers if "token_id" in key or "token_index" in key}
    text = config and config.get_text_config(decoder=True)
    size = getattr(text, "vocab_size", None) or sys.maxsize
    tokenizers = tokenizers_for(getattr(config, "name_or_path", ""), size)
    if size == sys.maxsize:
        size = len(tokenizers[0]) if tokenizers else 0
    words = (_word_of(x, size, special) for x in tokenizers)
    special_anywhere = special.union(*(x.all_special_ids for x in tokenizers))
    # Special tokens that nothing names lie at the two ends of a vocabulary.
    others = (x % size for x in range(size // 2, 2 * size) if x % size not in special_anywhere)
    token = next((x for x in itertools.chain(words, others) if x is not None), 0)

    from dryfit.values import guesses

    guesses.token, guesses.vocabulary = token, size
    return token


@after_import("transformers.tokenization_utils_base")
def _meet_tokenizers(module: Any) -> None:
    base = module.PreTrainedTokenizerBase
    load = base.from_pretrained.__func__

    @around(base, "__init__")
    def create(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _tokenizers.append(weakref.ref(self))

    @functools.wraps(load)
    def from_pretrained(*args: Any, **kwargs: Any) -> Any:
        """For a script that decodes in a loop of its own."""
        tokenizer = load(*args, **kwargs)
        if "torch" in sys.modules and not _words:
            with contextlib.suppress(NotImplementedError):  # one with no vocabulary of its own
                choose()
        return tokenizer

    base.from_pretrained = classmethod(from_pretrained)
