"""Prints each argument of `swift sft` and `swift rlhf`, with a value that is not its default."""

import dataclasses
import json
import re

from swift.arguments import RLHFArguments


def other_value(field):
    kind = str(field.type)
    choices = re.findall(r"'(\w+)'", kind) if "Literal" in kind else []
    if others := [choice for choice in choices if choice != field.default]:
        return others[0]
    if "bool" in kind:
        return not field.default
    if "int" in kind:
        return 3 if field.default == 2 else 2
    return 0.25 if "float" in kind else "word"


fields = [field for field in dataclasses.fields(RLHFArguments) if field.init]
print(json.dumps({field.name: other_value(field) for field in fields}))
