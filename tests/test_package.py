import ast
import subprocess
import sys
from pathlib import Path

import pytest

import rlcompopt

LAYERS = [
    "compilers",
    "corpus",
    "envs",
    "search",
    "models",
    "streaming",
    "training",
    "evaluation",
    "driver",
    "validation",
    "cli",
]
PACKAGE = Path(rlcompopt.__file__).parent


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_go_one_way():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    for index, layer in enumerate(LAYERS):
        above = tuple(f"rlcompopt.{name}" for name in LAYERS[index + 1 :])
        for path in (PACKAGE / layer).rglob("*.py"):
            forbidden = (*above, "pickle", *(("argparse", "hydra") if layer != "cli" else ()))
            assert [name for name in imported_by(path) if name.startswith(forbidden)] == [], path


@pytest.mark.parametrize(
    "code",
    [
        "import rlcompopt, gymnasium; gymnasium.make('rlcompopt/Llvm-v0').reset()",
        "import gymnasium, rlcompopt; gymnasium.make('rlcompopt/CompilerGym-v0').reset()",
        "import rlcompopt.cli.main as cli; cli._parser().format_help()",
    ],
)
def test_neither_torch_nor_hydra_nor_llvm_is_loaded(code):
    check = (
        "import sys; print({'torch', 'hydra', 'numba'} & set(sys.modules), 'LLVM' in open('/proc/self/maps').read())"
    )
    assert subprocess.check_output([sys.executable, "-c", f"{code}; {check}"], text=True) == "set() False\n"


def test_environments_are_registered_where_gymnasium_has_a_finder_of_its_own():
    code = """
import importlib.machinery, sys, types
standard = importlib.machinery.PathFinder.find_spec
spec = standard("gymnasium")
importlib.machinery.PathFinder.find_spec = lambda name, *rest: None if name == "gymnasium" else standard(name, *rest)
sys.meta_path.append(types.SimpleNamespace(find_spec=lambda name, *_: spec if name == "gymnasium" else None))
import rlcompopt, gymnasium
gymnasium.spec("rlcompopt/Llvm-v0")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
