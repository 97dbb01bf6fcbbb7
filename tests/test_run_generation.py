"""Generation that skips rounds, against the same script run token by token."""

import json

import pytest

import dry
import hollow
from dry import SCRIPTS
from sampling import sample, thorough

EOS, PAD, BOS = 0, 1, 2  # of scripts/generating.py


def generate(folder, mode, cases):
    """The report, and the facts of each case by way and name."""
    result = dry.report(folder, "--gpu a100", f"python {SCRIPTS}/generating.py {mode} {cases}")
    found = {"short": {}, "full": {}}
    for line in result["log"].splitlines():
        if line.startswith("case "):
            _, way, name, facts = line.split(" ", 3)
            found[way][name] = json.loads(facts)
    return result, found


@pytest.mark.parametrize(
    "cases",
    sample(
        [
            "padded few-beams",
            "greedy scores beams window static static-window tiny-vocabulary",
            "hybrid mamba t5 t5-beams gpt2 no-cache embeds hoard hidden",
            "counted",
        ],
        0,
    ),
)
def test_skipping_rounds_changes_no_peak_and_no_shape(tmp_path, cases):
    result, found = generate(tmp_path, "both", cases)
    for name in cases.split():
        short, full = found["short"][name], found["full"][name]
        forwards, all_forwards = short.pop("forwards"), full.pop("forwards")
        if name == "counted":  # its last pass is run late, beside the logits of an earlier one
            assert 1 <= short.pop("requested") / full.pop("requested") < 1.01
        assert short == full, name
        assert len(short["last"]) == 1 and short["last"][0] not in (EOS, PAD, BOS), name
        if name in ("hoard", "hidden"):  # nothing shows that these may be skipped
            assert forwards == all_forwards == 40
        else:
            assert forwards < all_forwards / 2, name
    (said,) = (entry for entry in result["assumptions"] if entry["setting"] == "generation")
    assert said["value"] == "full_length"
    assert ("missing" if "counted" in cases else "inferred") in said["why"]


@thorough
def test_a_growing_cache_fragments_as_it_does_token_by_token(tmp_path):
    result, short = generate(tmp_path, "short", "long")
    oracle, _ = generate(tmp_path, "full", "long")
    assert short["short"]["long"]["forwards"] == 6
    assert oracle["peak"]["reserved_bytes"] > 2 * oracle["peak"]["allocated_bytes"]
    assert result["peak"] == oracle["peak"]


@thorough
@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("grpo", "max_completion_length"),
        ("rloo", "max_completion_length"),
        ("online_dpo", "max_new_tokens"),
    ],
)
def test_trl_trains_on_completions_of_full_length(tmp_path, small_llama, kind, limit):
    more = "max_length=512" if kind == "online_dpo" else "mask_truncated_completions=true"
    options = f"{limit}=256 {more}"
    result = dry.report(
        tmp_path, "--gpu h100", f"python {SCRIPTS}/online.py {kind} {small_llama} {options}"
    )
    assert result["verdict"] == "fits"
    assert "words [256]" in result["log"]  # they decode, to a word for each token
    assert result["run"]["batches"][-1][1] == 128 + 256


@thorough
def test_predict_with_generate_reaches_its_limit(tmp_path):
    command = dry.script(
        tmp_path,
        """
        import transformers as t
        model = t.T5ForConditionalGeneration(t.T5Config(num_layers=2, decoder_start_token_id=0))
        rows = [{"input_ids": [5] * 30, "labels": [6] * 10}] * 16
        args = t.Seq2SeqTrainingArguments("out", predict_with_generate=True, report_to=[])
        trainer = t.Seq2SeqTrainer(model, args, train_dataset=rows)
        trainer.train()
        for beams in (1, 3):
            ids = trainer.predict(rows[:8], max_length=50, num_beams=beams).predictions
            print("predicted", beams, ids.shape, (ids[:, 1:] > 1).all())
        """,
    )
    log = dry.report(tmp_path, "--gpu t4", command)["log"]
    assert "predicted 1 (8, 50) True" in log and "predicted 3 (8, 50) True" in log


@thorough
def test_a_loop_of_the_scripts_own_never_meets_the_end_of_a_sequence(tmp_path):
    hollow.write_tokenizer(tmp_path)
    command = dry.script(
        tmp_path,
        dry.SETUP,
        """
        import transformers
        tokenizer = transformers.AutoTokenizer.from_pretrained(".")
        step(), step()
        scores = model(torch.ones(1, 4096).cuda()).softmax(-1)
        print("said", tokenizer.decode([scores.argmax().item(), scores.multinomial(1).item()]))
        """,
    )
    assert "said word word" in dry.report(tmp_path, "--gpu t4", command)["log"]
