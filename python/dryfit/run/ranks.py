"""Runs rank 0 of a distributed job alone.

A launcher reads its own arguments and files, and is stopped where it would start the processes.
"""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

# Gloo would wait for the other ranks.
WITHOUT_GLOO = "cpu:fake,cuda:nccl"


def _announce(world: int) -> None:
    channel.note("ranks", world)
    if world > channel.GPUS:
        channel.stop()


def _become_rank_0(nodes: int, per_node: int) -> None:
    on_this_node = int(os.environ["DRYFIT_VGPU_COUNT"])
    # A line that fills one node of a larger cluster is every node's line.
    world = channel.GPUS if (nodes, per_node) == (1, on_this_node) else nodes * per_node
    _announce(world)
    for name in ("RANK", "LOCAL_RANK", "GROUP_RANK", "CROSS_RANK"):
        os.environ[name] = "0"
    os.environ["WORLD_SIZE"] = str(world)
    os.environ["LOCAL_WORLD_SIZE"] = os.environ["LOCAL_SIZE"] = str(per_node)
    os.environ["GROUP_WORLD_SIZE"] = os.environ["CROSS_SIZE"] = str(-(-world // per_node))
    os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"] = "127.0.0.1", "29500"


def _execute(command: list[str]) -> NoReturn:
    sys.stdout.flush()
    os.execvp(command[0], command)


@after_import("torch.distributed.launcher.api")
def _torchrun(module: Any) -> None:
    def launch(config: Any, entry: Any, args: list[Any], *_: Any, **__: Any) -> dict[int, Any]:
        _become_rank_0(config.min_nodes, config.nproc_per_node)
        os.environ["TORCHELASTIC_RUN_ID"] = config.run_id or "none"
        if callable(entry):
            return {0: entry(*args)}
        _execute([entry, *(str(word).replace("${local_rank}", "0") for word in args)])

    module.launch_agent = launch


@after_import("deepspeed.launcher.runner")
def _deepspeed(module: Any) -> None:
    def main(words: list[str] | None = None) -> NoReturn:
        args = module.parse_args(words)
        per_node = module.get_accelerator().device_count()
        hosts = module.fetch_hostfile(args.hostfile) or {"localhost": per_node}
        slots = module.parse_inclusion_exclusion(hosts, args.include, args.exclude)
        _become_rank_0(
            args.num_nodes if args.num_nodes > 0 else len(slots),
            args.num_gpus if args.num_gpus > 0 else len(next(iter(slots.values()))),
        )
        python = [] if args.no_python else [sys.executable, "-u", *["-m"] * args.module]
        rank = [] if args.no_local_rank else ["--local_rank=0"]
        _execute([*python, args.user_script, *rank, *args.user_args])

    module.main = main


@after_import("torch.multiprocessing.spawn")
def _spawn(module: Any) -> None:
    def start_processes(
        fn: Function, args: Any = (), nprocs: int = 1, join: bool = True, *_: Any, **__: Any
    ) -> Any:
        fn(0, *args)
        return None if join else SimpleNamespace(join=lambda *_: True, processes=[])

    module.start_processes = start_processes


@after_import("torch.distributed")
def _same_model(module: Any) -> None:
    # DDP's check that all ranks agree needs a kernel to have run.
    module._verify_params_across_processes = lambda *_: None


@after_import("torch.distributed.fsdp._optim_utils")
def _fsdp_optimizer_state(module: Any) -> None:
    def gather_nothing(*_: Any, **__: Any) -> dict[str, Any]:
        channel.note("fsdp-state")  # only the other ranks know what they would send
        return {}

    module._convert_state_with_orig_params = gather_nothing


@after_import("torch.distributed.checkpoint.default_planner")
def _partial_checkpoints(module: Any) -> None:
    @around(module, "_validate_global_plan")
    def accept_one_shard(original: Function, *args: Any) -> Any:
        return True if isinstance(original(*args), bool) else []  # later releases list the faults


@after_import("torch.distributed.distributed_c10d")
def _process_groups(module: Any) -> None:
    def meet(_url: str, _rank: int, world: int, **_: Any) -> Iterator[tuple[Any, int, int]]:
        world = world if world > 0 else int(os.environ["WORLD_SIZE"])
        _announce(world)
        yield sys.modules["torch.distributed"].HashStore(), 0, world

    def gather_object(obj: Any, object_gather_list: Any = None, *_: Any, **__: Any) -> None:
        if object_gather_list is not None:
            object_gather_list[:] = [obj] * len(object_gather_list)

    def scatter_object_list(
        scatter_object_output_list: Any, scatter_object_input_list: Any, *_: Any, **__: Any
    ) -> None:
        scatter_object_output_list[0] = scatter_object_input_list[0]

    module.rendezvous = meet
    # These would wait for what the other ranks send.
    module.gather_object, module.scatter_object_list = gather_object, scatter_object_list

    @around(module, "gather")
    def gather(
        original: Function, tensor: Any, gather_list: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        work = original(tensor, gather_list, *args, **kwargs)
        for received in gather_list or ():  # the other ranks are taken to send the same
            received.copy_(tensor)
        return work

    def exchange(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        channel.note("pipeline")
        return original(*args, **kwargs)

    for name in ("send", "recv", "isend", "irecv"):
        around(module, name)(exchange)

    @around(module, "_new_process_group_helper")
    def new_group(original: Function, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        if call.arguments["backend"] != "nccl":
            importlib.import_module("torch.testing._internal.distributed.fake_pg")
            call.arguments["backend"] = module.Backend(WITHOUT_GLOO)
        os.environ["DRYFIT_VGPU_GROUP_SIZE"] = str(call.arguments["group_size"])
        return original(*call.args, **call.kwargs)

    if hasattr(module, "split_group"):

        @around(module, "split_group")
        def split_group(original: Function, *args: Any, **kwargs: Any) -> Any:
            parts = inspect.signature(original).bind(*args, **kwargs).arguments["split_ranks"]
            os.environ["DRYFIT_VGPU_GROUP_SIZE"] = str(next((len(p) for p in parts if 0 in p), 0))
            return original(*args, **kwargs)
