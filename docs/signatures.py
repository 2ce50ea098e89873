"""Functions and classes as Markdown, from their source."""

import ast
import inspect
import re
import textwrap
from functools import reduce

import augenc


def sections(names):
    """Names under `augenc`. A module stands for its public classes, and `Class:a,b` for only these members."""
    found = []
    for name, _, members in (each.partition(":") for each in names.split()):
        value = reduce(getattr, name.split("."), augenc)
        tree = ast.parse(textwrap.dedent(inspect.getsource(value))).body
        if inspect.ismodule(value):
            classes = [node for node in tree if isinstance(node, ast.ClassDef) and node.name[0] != "_"]
            found += [section(f"{name}.{node.name}", node) for node in classes]
        else:
            if members:
                tree[0].body = [each for each in tree[0].body if getattr(each, "name", None) in members.split(",")]
                tree[0].body.insert(0, ast.Expr(ast.Constant(value.__doc__.partition("\n\n")[0])))
            found.append(section(name, tree[0]))
    return "\n\n".join(found)


def section(name, node):
    parts = [f"### `augenc.{name}`"]
    if isinstance(node, ast.FunctionDef):
        return "\n\n".join([*parts, f"```python\n{wrapped(call(node.name, node))}\n```", prose(node)])
    methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
    parts += [f"```python\n{wrapped(call(node.name, each))}\n```" for each in methods if each.name == "__init__"]
    parts.append(prose(node))
    if bases := [base.id for base in node.bases if getattr(base, "id", "") in augenc.__all__]:
        parts.append(f"It extends {' and '.join(f'`{base}`' for base in bases)}.")
    for method in methods:
        if ast.get_docstring(method) and (method.name[0] != "_" or method.name == "__call__"):
            parts.append(f"**`{call(method.name, method)}`** {prose(method)}")
    return "\n\n".join(filter(None, parts))


def call(name, function):
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return f"{name}: {ast.unparse(function.returns)}"
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(function.args))
    return f"{name}({arguments})" + ("" if function.name == "__init__" else f" -> {ast.unparse(function.returns)}")


def wrapped(signature):
    """Broken only between arguments."""
    joined = re.sub(r"(?<!,) |(?<=,) (?!\*|\w+[:=])", "\0", signature)
    return textwrap.fill(joined, 100, subsequent_indent="    ", break_long_words=False).replace("\0", " ")


def prose(node):
    """Its docstring, with `Args:` and `Attributes:` as lists."""
    text = re.sub(r"\n {8,}", " ", ast.get_docstring(node) or "")
    text = re.sub(r"^(Args|Attributes):\n", "", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([\w*]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
