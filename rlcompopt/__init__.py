"""Learned LLVM pass ordering. Importing the package registers its Gymnasium environments.

Every run of rlcompopt-cc pays for this module, so it imports next to nothing.
"""

from __future__ import annotations

import sys

from rlcompopt.errors import CompilerFailure, InputError, MissingExtraError, RlcompoptError, ToolchainError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

    from rlcompopt.driver.autotune import autotune
    from rlcompopt.driver.optimize import optimize

__all__ = [
    "CompilerFailure",
    "InputError",
    "MissingExtraError",
    "RlcompoptError",
    "ToolchainError",
    "autotune",
    "optimize",
]


def _register_environments(gymnasium: Any) -> None:
    for name in ("Llvm", "CompilerGym"):
        gymnasium.register(
            f"rlcompopt/{name}-v0",
            entry_point="rlcompopt.envs.env:PassEnv",
            vector_entry_point="rlcompopt.envs.vector:ThreadedVectorEnv",
            kwargs={"compiler": name.lower()},
        )


class _RegisterOnImport:
    """Finds Gymnasium as Python would, and registers the environments once it has loaded."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Not PathFinder alone: an editable installation has a finder of its own.
        finders = sys.meta_path[sys.meta_path.index(_RegisterOnImport) + 1 :] if name == "gymnasium" else []
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: [step(module) for step in (load, _register_environments)]
        return spec


if "gymnasium" in sys.modules:
    _register_environments(sys.modules["gymnasium"])
else:
    sys.meta_path.insert(0, _RegisterOnImport)


def __getattr__(name: str) -> Any:
    if name in ("autotune", "optimize"):
        from importlib import import_module

        return getattr(import_module(f"rlcompopt.driver.{name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
