"""Corrects the GPU code that DaCe generates, where it would not compile."""

from __future__ import annotations

import re

from .. import hooks

#: The part of DaCe's initialisation whose variables may clash with the program's symbols.
_OWN_VARIABLES = re.compile(r"^ *int count;.*?Free\(dev_X\)", re.MULTILINE | re.DOTALL)
#: A tasklet's pointer to an input. DaCe passes a view to a kernel as const, but declares this pointer without const.
_INPUT = re.compile(r"^( *)([\w:]+)(?=\* __\w+ = &(\w+)\[)", re.MULTILINE)


def corrected(code: str) -> str:
    """Rename DaCe's own variables that may clash with symbols, and let pointers into const views be const."""

    def renamed(found: re.Match[str]) -> str:
        return re.sub(r"\b(count|dev_X)\b", r"__ln_\1", found[0])

    def as_passed(found: re.Match[str]) -> str:
        return f"{found[1]}auto" if re.search(rf"const {found[2]} \* __restrict__ {found[3]}\b", code) else found[0]

    if "int __dace_init_cuda(" in code and not _OWN_VARIABLES.search(code):
        raise hooks.unexpected("the variables of a GPU's initialisation")
    return _INPUT.sub(as_passed, _OWN_VARIABLES.sub(renamed, code))
