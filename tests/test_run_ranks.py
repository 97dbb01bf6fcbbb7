"""`dryfit run` as one rank of many."""

import pytest

import dry
from dry import SCRIPTS, SETUP
from sampling import sample, thorough

pytestmark = pytest.mark.slow

FP32 = 4 << 28  # bytes of sharded.py's parameters
TORCHRUN = "torchrun --nproc_per_node 8"


def sharded(folder, launcher, strategy, gpus=8):
    result = dry.report(folder, f"--gpu {gpus}xh100", f"{launcher} {SCRIPTS}/sharded.py {strategy}")
    assert (result["run"]["ranks"], result["run"]["steps"]) == (gpus, 3)
    assert result["parameters"] == {"total": 1 << 28, "trainable": 1 << 28}
    return result


def about(size):
    return pytest.approx(size, rel=0.02)


def test_ddp_holds_everything_and_its_buckets(tmp_path):
    shares = dry.shares(sharded(tmp_path, TORCHRUN, "ddp"))
    for name, copies in {
        "weights": 1,
        "gradients": 1,
        "optimizer state": 2,
        "communication": 1,
    }.items():
        assert shares[name] == about(copies * FP32), name
    assert shares["outside PyTorch"] > 1.5 * (1 << 30)


@pytest.mark.parametrize("strategy", sample(["fsdp1", "fsdp2"], 1))
def test_fsdp_shards_and_offloads(tmp_path, strategy):
    on_device = sharded(tmp_path, TORCHRUN, strategy)
    assert dry.shares(on_device)["weights"] == about(FP32 / 8)
    assert dry.shares(on_device)["optimizer state"] == about(2 * FP32 / 8)
    assert on_device["run"]["saving"] == (strategy == "fsdp2")  # a sharded checkpoint
    offloaded = sharded(tmp_path, TORCHRUN, strategy + " --offload")
    assert offloaded["peak"]["allocated_bytes"] < on_device["peak"]["allocated_bytes"] / 2
    assert offloaded["host_bytes"] > 8 * FP32  # each rank builds the whole model there


@pytest.mark.parametrize(
    ("stage", "weights"), sample([(1, FP32 / 2), (2, FP32 / 2), (3, FP32 / 16)], 2)
)
def test_zero_shards_by_stage(tmp_path, stage, weights):
    shares = dry.shares(sharded(tmp_path, "deepspeed", f"zero{stage}"))
    assert shares["weights"] == about(weights)
    assert shares["optimizer state"] == about(3 * FP32 / 8)
    assert (shares["gradients"] > 0.45 * FP32) == (stage == 1)


@pytest.mark.parametrize("stage", [2, 3])
@thorough
def test_zero_offloads_to_the_host(tmp_path, stage):
    result = sharded(tmp_path, "deepspeed --num_gpus 2", f"zero{stage} --offload", gpus=2)
    assert "optimizer state" not in dry.shares(result)
    assert result["host_bytes"] > 4 * FP32  # master weights, gradients and two moments


@thorough
def test_a_cluster_runs_as_one_process(tmp_path):
    launcher = TORCHRUN + " --nnodes 128 --rdzv_backend c10d --rdzv_endpoint localhost:29400"
    result = sharded(tmp_path, launcher, "fsdp2", gpus=1024)
    assert dry.shares(result)["optimizer state"] == about(2 * FP32 / 1024)
    assert result["run"]["ranks_on_host"] == 8


@thorough
def test_accelerate_launches_the_trainer_with_fsdp(tmp_path, small_llama):
    launcher = "accelerate launch --use_fsdp --num_processes 4"
    launcher += " --fsdp_auto_wrap_policy TRANSFORMER_BASED_WRAP"
    command = f"{launcher} {SCRIPTS}/trainer.py --model {small_llama}"
    command += " --eval_samples 8 --eval_strategy steps"
    result = dry.report(tmp_path, "--gpu 4xh100 --skip_ahead", command)
    assert result["run"]["ranks"] == 4 and result["run"]["evaluation"] and result["run"]["saving"]
    assert dry.shares(result)["optimizer state"] == about(4 * result["parameters"]["total"] / 4)
    assert result["parameters"]["trainable"] == result["parameters"]["total"]


@thorough
def test_lightning_starts_its_own_ranks(tmp_path):
    result = dry.report(tmp_path, "--gpu 2xt4", f"python {SCRIPTS}/lightning_module.py 2")
    assert result["run"]["ranks"] == 2
    assert dry.shares(result)["communication"] == about(4 * result["parameters"]["total"])


def test_small_exchanges_see_every_rank(tmp_path):
    exchanges = """
        import torch.distributed as dist
        def work(rank):
            dist.init_process_group("nccl", "tcp://localhost:1", world_size=4, rank=rank)
            count = torch.tensor(5).cuda()
            dist.all_reduce(count)
            counts = [torch.tensor(0).cuda() for _ in range(4)]
            dist.all_gather(counts, count)
            assert torch.stack(counts).tolist() == [20] * 4
            received = [torch.tensor(0).cuda() for _ in range(4)]
            dist.gather(count, received)
            assert torch.stack(received).tolist() == [20] * 4
            objects = [None] * 4
            dist.all_gather_object(objects, {"rank": rank})
            assert objects == [{"rank": 0}] * 4
            dist.all_reduce(count, group=dist.new_group([0, 1]))
            assert count == 40
            dist.barrier(dist.new_group(backend="gloo"))
            while True: step()
        torch.multiprocessing.spawn(work, nprocs=4)
    """
    assert (
        dry.report(tmp_path, "--gpu 4xt4", dry.script(tmp_path, SETUP, exchanges))["run"]["ranks"]
        == 4
    )


def test_more_ranks_than_gpus_is_refused(tmp_path):
    done = dry.run(tmp_path, "--gpu h100", f"{TORCHRUN} {SCRIPTS}/sharded.py ddp")
    assert done.returncode == 2
    assert "Give --gpu 8xNAME" in done.stderr
