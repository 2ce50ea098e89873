"""Hashes of a plugin's source, which tell the results of today's code from those of yesterday's."""

import ast
import hashlib
import inspect
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType

from augenc.plugin.registry import Registry, registered

HOST = __name__.partition(".")[0]
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# An imported class does not change with its file, so it keeps its hash. So do the copies that workers get.
HASH_ATTRIBUTE = "__augenc_source_hash__"


def source_hash(component: type) -> str:
    """Hash the file or package of a class and of its bases, and the user's own modules that these import.

    A class from `augenc.register` often shares a file with the script that uses it, so of that file only the class's
    definition counts. If the definition does not tell what the class does, the hash is unique to this class object.
    """
    if HASH_ATTRIBUTE not in vars(component):
        classes = [component, *filter(_is_outside_augenc, component.__mro__[1:])]
        files, definition = _source_files(classes), ""
        if component in registered():
            own = [each for each in classes if each.__module__ == component.__module__]
            files.discard(Path(getattr(inspect.getmodule(component), "__file__", "")))
            definition = (not any(map(_has_closure, own)) and definition_hash(own)) or uuid.uuid4().hex
        contents = [definition.encode(), *sorted(file.read_bytes() for file in files if file.is_file())]
        setattr(component, HASH_ATTRIBUTE, _hash(b"\0".join(contents)))
    return vars(component)[HASH_ATTRIBUTE]


def code_hashes(registry: Registry, components: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Pairs of kind and name -> each one's `source_hash` by `kind.name`."""
    return {f"{kind}.{name}": source_hash(registry.entry(kind, name).component) for kind, name in components}


def changed_code(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The names of the plugins that two results of `code_hashes` both have, with different hashes."""
    return [key.partition(".")[2] for key, value in now.items() if before.get(key, value) != value]


def definition_hash(definitions: Iterable[Callable[..., object]]) -> str | None:
    """Hash classes or functions with all that they name in their file. None if there is no source.

    Comments, docstrings, annotations and the text of errors do not count.
    """
    words: list[str] = []
    for definition in definitions:
        # A notebook keeps the source of functions, but not that of classes.
        anchor = next(filter(inspect.isfunction, vars(definition).values()), definition)
        try:
            tree = ast.parse("".join(inspect.findsource(anchor)[0]))
        except (OSError, TypeError, SyntaxError):
            return None
        *scopes, name = definition.__qualname__.split(".")
        statements, names = list(tree.body), [name]
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name in scopes:
                statements += node.body
        for name in names:  # grows by the names that these definitions use
            own = [word for node in statements if name in _names_defined_by(node) for word in _words(node)]
            names += [word for word in dict.fromkeys(own) if word not in names]
            words += own
    return _hash(ascii(words).encode()) if words else None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _source_files(classes: Iterable[type]) -> set[Path]:
    files: set[Path] = set()
    waiting = list(map(inspect.getmodule, classes))
    while waiting:
        module = waiting.pop()
        if module is None or not (file := getattr(module, "__file__", None)) or Path(file) in files:
            continue
        files.add(Path(file))
        if _is_outside_augenc(module):
            for folder in getattr(sys.modules[_package(module)], "__path__", ()):
                files.update(Path(folder).rglob("*.py"))
        waiting += [inspect.getmodule(value) for value in vars(module).values() if _is_users_code(value)]
    return files


def _package(value: ModuleType | type | FunctionType) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]


def _is_outside_augenc(value: ModuleType | type | FunctionType) -> bool:
    return _package(value) not in (HOST, "torch", *sys.stdlib_module_names)


def _is_users_code(value: object) -> bool:
    """True for a module, class or function that is neither augenc's nor an installed library's."""
    if not (isinstance(value, ModuleType | type | FunctionType) and _is_outside_augenc(value)):
        return False
    return LIBRARY_FOLDERS.isdisjoint(Path(getattr(sys.modules.get(_package(value)), "__file__", None) or "").parts)


def _has_closure(component: type) -> bool:
    methods = filter(inspect.isfunction, vars(component).values())
    return any(set(method.__code__.co_freevars) - {"__class__"} for method in methods)


def _names_defined_by(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]


def _words(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    yield f"<{type(node).__name__}>"
    for field, value in () if isinstance(node, ast.Raise | ast.JoinedStr) else ast.iter_fields(node):
        for item in () if field in ("annotation", "returns") else value if isinstance(value, list) else [value]:
            if isinstance(item, ast.AST):
                yield from _words(item)
            elif item is not None:
                yield repr(item) if isinstance(node, ast.Constant) else str(item)
