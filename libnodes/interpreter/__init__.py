"""A partial evaluator that translates a Python function into the ir. It imports no DaCe.

What is known at compile time ("now") is evaluated, and the rest becomes operations. `translation.py` is the entry
point. Throughout the package, the parameter `it` is the Interpreter of `flow.py`.

Start with `objects.py` for the kinds of value, and with `flow.py`, `joins.py` and `loops.py` for control flow.
"""
