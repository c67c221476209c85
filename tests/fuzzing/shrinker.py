"""Makes a failing program smaller, by deleting statements and by putting parts in the place of the whole."""

import ast


def shrink(source, still_fails, most_trials=400):
    """The smallest variant that was found of which `still_fails` holds."""
    tree = ast.parse(source)
    program = next(node for node in tree.body if getattr(node, "name", None) == "program")
    tried = {ast.unparse(tree)}

    def is_kept(change):
        owner, field, value = change
        old = getattr(owner, field)
        setattr(owner, field, value)
        if len(tried) <= most_trials and (text := ast.unparse(tree)) not in tried:
            tried.add(text)
            if _is_valid(text) and still_fails(text):
                return True
        setattr(owner, field, old)
        return False

    for changes in (_of_statements, _of_expressions, _of_statements):
        position = 0
        while position < len(found := list(changes(program))):
            position += not is_kept(found[position])
    return ast.unparse(tree) + "\n"


def _is_valid(text):
    try:
        compile(text, "<variant>", "exec")
    except SyntaxError:
        return False
    return True


def _of_statements(program):
    for node in ast.walk(program):
        for field in ("body", "orelse") if isinstance(node, ast.stmt) else ():
            body = getattr(node, field, [])
            for position, statement in reversed(list(enumerate(body))):
                before, after = body[:position], body[position + 1 :]
                if before or after or field == "orelse":
                    yield node, field, before + after
                for inner in filter(None, (getattr(statement, name, None) for name in ("body", "orelse"))):
                    yield node, field, before + inner + after
        if isinstance(node, ast.Return) and isinstance(node.value, ast.List):
            items = node.value.elts
            for position in range(len(items)):
                yield node.value, "elts", items[:position] + items[position + 1 :]


def _of_expressions(program):
    for node in (node for statement in program.body for node in ast.walk(statement)):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                for position, item in enumerate(value):
                    for part in _parts(item):
                        yield node, field, [*value[:position], part, *value[position + 1 :]]
            elif field != "func":
                yield from ((node, field, part) for part in _parts(value))


def _parts(node):
    if not isinstance(node, ast.expr) or isinstance(node, ast.JoinedStr | ast.FormattedValue):
        return []
    if isinstance(node, ast.Call):
        return [*node.args, *([node.func.value] if isinstance(node.func, ast.Attribute) else [])]
    return [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
