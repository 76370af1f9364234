"""Importing a package's public names at their first use, so that a command loads only its own."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module


def late_imports(
    owner: str, package: str, names_by_module: Mapping[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for the module `owner`.

    Each value lists names in a module of `package`. A name may be that of a submodule.
    """
    modules = {name: key for key, names in names_by_module.items() for name in names.split()}

    def get(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        module = import_module(f"{package}.{modules[name]}")
        is_submodule = hasattr(module, "__path__") and not hasattr(module, name)
        value = (
            import_module(f"{module.__name__}.{name}") if is_submodule else getattr(module, name)
        )
        setattr(sys.modules[owner], name, value)
        return value

    return get, lambda: sorted({*vars(sys.modules[owner]), *modules})
