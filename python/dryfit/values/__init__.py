"""Gives the virtual GPU's tensors their values, since its kernels do nothing.

What a program computes from small tensors that it supplied is computed again on the CPU, in the
same memory. What depends on weights, or on a large tensor, is zero or a valid guess. truth.py has
the rules.
"""

from __future__ import annotations

from dryfit.values import dispatch
from dryfit.values.tensors import has_memory, storage_address, tensors_in
from dryfit.values.truth import Values

__all__ = ["Values", "has_memory", "install", "storage_address", "tensors_in"]


def install(values: Values | None = None) -> None:
    """For every thread of this process."""
    dispatch.intercept((values or Values()).run)
