"""Enters PyTorch's dispatcher just above the kernels.

A TorchDispatchMode changes what PyTorch allocates. A TorchFunctionMode is traced by Dynamo, and is
off in backward and inside custom operators. Kernels at the BackendSelect key have neither fault:
every thread passes it, after autograd, autocast, vmap and tensor subclasses have done their work.
"""

from __future__ import annotations

import functools
import traceback
import warnings
from typing import Any, Callable

import torch
from torch._C import DispatchKey, DispatchKeySet

from dryfit.values.tensors import tensors_in

Arguments = tuple[Any, ...]
Options = dict[str, Any]

KEY = DispatchKey.BackendSelect
# Views that their schemas do not declare, and what only the allocator hears of.
TOUCH_NO_VALUES = {
    "_unsafe_view",
    "unsafe_split",
    "unsafe_split_with_sizes",
    "lift",
    "record_stream",
}
OVERWRITE = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_"}
# Other factories call an operator that fills their result.
FACTORIES_WITH_A_KERNEL = {"tril_indices", "triu_indices"}
NUMBERS = (bool, int, float, complex)
COMPOSITE = (
    DispatchKey.CompositeExplicitAutogradNonFunctional,
    DispatchKey.CompositeExplicitAutograd,
)

_library = torch.library.Library("aten", "IMPL")  # its kernels go when it does


def _overload(schema: torch._C.FunctionSchema) -> Any:
    return torch._C._get_operation_overload(schema.name, schema.overload_name)


def _full_name(schema: torch._C.FunctionSchema) -> str:
    return ".".join(filter(None, (schema.name, schema.overload_name)))


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and bool(argument.alias_info.is_write)


def _on_meta(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_on_meta(item) for item in value]
    return torch.empty_like(value, device="meta") if isinstance(value, torch.Tensor) else value


class Operator:
    """An aten operator, as its schema and tags describe it."""

    def __init__(self, schema: torch._C.FunctionSchema) -> None:
        self.name = schema.name.removeprefix("aten::")
        self._full_name = _full_name(schema)
        self.call, self._call_kernel, tags = _overload(schema)
        arguments = schema.arguments
        self.places_written = [
            x.name if x.kwarg_only else place for place, x in enumerate(arguments) if _is_written(x)
        ]
        # Such as ones_like. Its operand gives only a shape, and another operator fills the result.
        self.is_factory = any(x.name == "layout" for x in arguments)
        self.returns_a_value = torch.Tag.data_dependent_output in tags
        draws = torch.Tag.nondeterministic_seeded in tags and self.places_written == [0]
        self.overwrites_self = self.name in OVERWRITE or draws
        self._tensor_places = [
            place for place, x in enumerate(arguments) if str(x.type) == "Tensor"
        ]
        self._handle = torch._C._dispatch_find_schema_or_throw(schema.name, schema.overload_name)
        self._takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)

    def on(self, keys: DispatchKeySet, args: Arguments, kwargs: Options) -> Any:
        """Runs the kernel that would have run."""
        try:
            return self._redispatch(keys, args, kwargs)
        except RuntimeError as error:
            # Some kernels, such as pow's, wrap a number on the GPU. toPyObject refuses that.
            if "tensor.device().is_cpu()" not in str(error):
                raise
        shaped = self.on_meta(args, kwargs)
        if "out" in kwargs:
            return kwargs["out"].resize_(shaped.shape)
        return torch.empty_like(shaped, device=next(tensors_in(args)).device)

    def on_meta(self, args: Arguments, kwargs: Options) -> Any:
        return self.call(*_on_meta(args), **{key: _on_meta(x) for key, x in kwargs.items()})

    def _redispatch(self, keys: DispatchKeySet, args: Arguments, kwargs: Options) -> Any:
        numbers = [x for x in self._tensor_places if x < len(args) and type(args[x]) in NUMBERS]
        if not numbers:
            return self._handle.redispatch_boxed(keys, *args, **kwargs)
        # A wrapped number reaches Python as a number, and only this way wraps it again.
        backend = keys.remove(DispatchKey.PythonDispatcher).highestPriorityTypeId()
        for key in (backend, *COMPOSITE) if self._takes_numbers else ():
            if torch._C._dispatch_has_kernel_for_dispatch_key(self._full_name, key):
                return self._call_kernel(key, *args, **kwargs)
        tensors = (
            torch.tensor(x, device="cpu") if at in numbers else x for at, x in enumerate(args)
        )
        return self._handle.redispatch_boxed(keys, *tensors, **kwargs)

    def written(self, args: Arguments, kwargs: Options) -> list[torch.Tensor]:
        places = self.places_written
        return [*tensors_in([kwargs.get(x) if isinstance(x, str) else args[x] for x in places])]

    def read(self, args: Arguments, kwargs: Options) -> list[torch.Tensor]:
        options = [value for key, value in kwargs.items() if key not in self.places_written]
        return [*tensors_in((*args[self.overwrites_self :], *options))]


Handler = Callable[[Operator, DispatchKeySet, Arguments, Options], Any]


def _touches_values(schema: torch._C.FunctionSchema) -> bool:
    if schema.name.removeprefix("aten::") in TOUCH_NO_VALUES:
        return False
    if any(map(_is_written, schema.arguments)):
        return not schema.name.endswith("_") or torch.Tag.inplace_view not in _overload(schema)[2]
    if not any("Tensor" in str(result.type) for result in schema.returns):
        return torch.Tag.data_dependent_output in _overload(schema)[2]
    return all(result.alias_info is None for result in schema.returns)


def _register(schema: torch._C.FunctionSchema, handler: Handler) -> None:
    describe = functools.cache(lambda: Operator(schema))  # most are never called

    def kernel(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        try:
            with torch._C.DisableTorchFunction():
                return handler(describe(), keys.remove(KEY), args, kwargs)
        except Exception as error:
            # An error of PyTorch's own must not look like one of dryfit's.
            # No variable may hold a frame: the cycle would keep the operands alive.
            codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
            if codes[-1] in (Operator._redispatch.__code__, kernel.__code__):
                error.__traceback__ = None
            raise

    # Library.impl is slow, since it looks up its caller.
    _library.m.impl(_full_name(schema), KEY, kernel, True)  # type: ignore[union-attr]


def _make_on_host(factory: Callable[..., torch.Tensor], *args: Any, **kwargs: Any) -> torch.Tensor:
    return factory(*args, dtype=kwargs.get("dtype") or torch.int64, device="cpu").to(
        kwargs["device"]
    )


def intercept(handler: Handler) -> None:
    """`handler` stands in for each operator that has a kernel, and gets the keys below."""
    registered = torch._C._dispatch_get_registrations_for_dispatch_key
    composite = {*registered("CompositeImplicitAutograd")} - {*registered("CUDA")}
    factories = {*registered("BackendSelect")}
    for name in {*torch._C._dispatch_get_all_op_names()} - composite - factories:
        operator, _, overload = name.partition(".")
        if operator.startswith("aten::"):
            schema = torch._C._get_schema(operator, overload)
            if _touches_values(schema):
                _register(schema, handler)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is replaced
        for name in FACTORIES_WITH_A_KERNEL:
            _library.impl(name, functools.partial(_make_on_host, getattr(torch, name)), "CUDA")
