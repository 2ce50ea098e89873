"""The host asks for no modality and no objective by name, and its map is true."""

import ast
import re
from pathlib import Path

import pytest

import augenc

HOST = Path(augenc.__file__).parent


def named(source, names):
    """Lines with one of the names as a text. A plugin may declare its `modalities`, and a default may be one."""
    tree = ast.parse(source)
    declarations = [node.args for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and re.fullmatch(
            r"modalities|MODALITIES\w*|\w*OBJECTIVE\w*", ast.unparse(node.targets[0])
        ):
            declarations.append(node)
        if isinstance(node, ast.keyword) and node.arg == "default":
            declarations.append(node)
    allowed = {part for declaration in declarations for part in ast.walk(declaration)}
    texts = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in allowed]
    return [node.lineno for node in texts if node.value in names]


def imports(source):
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    return {f"{node.module}.{alias.name}" for node in nodes for alias in node.names}


def test_the_search_finds_a_branch_and_passes_a_declaration():
    source = 'modalities = {"video"}\ndef f(kind="video"):\n    return {"video": 1}[kind] if kind == "video" else 0'
    assert named(source, {"video"}) == [3, 3]


@pytest.mark.parametrize("kind", ["modalities", "objectives"])
def test_no_host_module_names_one(kind):
    names = {row["name"] for row in augenc.list_plugins(kind=kind) if row["package"] == "augenc"}
    private = tuple(f"augenc.{kind}.{name}." for name in (*names, "media"))
    assert len(names) >= 3
    found = {}
    for file in HOST.rglob("*.py"):
        # `setup` tells the built-in modalities' files apart.
        folder = file.relative_to(HOST).parts[0]
        if folder in ("modalities", "setup") if kind == "modalities" else (folder == kind and file.stem in names):
            continue
        source = file.read_text(encoding="utf-8")
        if places := [*named(source, names), *(name for name in imports(source) if name.startswith(private))]:
            found[file.relative_to(HOST).as_posix()] = places
    assert found == {}


def test_the_architecture_page_lists_the_folders():
    page = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`(\w+)/`", "\n".join(re.findall(r"^\|[^|]*", page, re.MULTILINE))))
    assert listed == {folder.name for folder in HOST.iterdir() if (folder / "__init__.py").exists()}
