"""The operator rules do what PyTorch did on the virtual GPU. tests/operators/ says how."""

from operators import cases
from operators.simulated import Tool


def test_rules_do_what_pytorch_did_and_each_has_a_case():
    results = []
    with Tool() as tool:
        for name in cases.files():
            recorded = cases.read_record(name)[1]
            results += [tool.mismatch(case, recorded.get(case.text)) for case in cases.read(name)]
        rules = tool.ask("rules")

    mismatches = [result for result in results if result]
    assert not mismatches, "\n".join(mismatches[:20])
    assert rules
    assert [names for names in rules if not tool.called & {*names.split()}] == []
