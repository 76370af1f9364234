"""Importing a package's public names at their first use, so that a command loads only its own."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def late_imports(
    owner: str, package: str, names_by_module: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` with which the module `owner` imports on first use.

    `names_by_module` maps a module of `package` to the names that it provides, separated by spaces.
    A name may be that of a submodule.
    """
    modules = {name: key for key, names in names_by_module.items() for name in names.split()}

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        module = import_module(f"{package}.{modules[name]}")
        is_submodule = hasattr(module, "__path__") and not hasattr(module, name)
        if is_submodule:
            value = import_module(f"{module.__name__}.{name}")
        else:
            value = getattr(module, name)
        setattr(sys.modules[owner], name, value)
        return value

    def list_names() -> list[str]:
        return sorted({*vars(sys.modules[owner]), *modules})

    return get, list_names
