"""Jobs with the finer settings of engines, and with sequences or layers split over devices."""

from conformance.method_jobs import make_case

ENGINES = [
    {},
    {"zero_stage": 2},
    {"zero_stage": 3},
    {"fsdp": "full_shard", "fsdp_version": 2},
    {"zero_stage": 3, "offload_optimizer": "cpu"},
    {"fsdp": "full_shard", "fsdp_version": 1},
]


def on_several_cards(seed):
    methods = ["dpo", "grpo", "kto", "dpo", "distillation", "reward", "rloo"]
    return make_case("several", seed, methods, ENGINES[seed % len(ENGINES)])


SETS = {"methods-sharded": (on_several_cards, 30)}
