"""The shipped hazard programs."""

from collections.abc import Sequence
from pathlib import Path

from rlcompopt.compilers.program import language_of
from rlcompopt.errors import require_choice
from rlcompopt.paths import resource
from rlcompopt.validation.platforms import Board
from rlcompopt.validation.subjects import Files, Subject

_DIRECTORY = resource("data", "hazards")
_GUARANTEES_DIRECTORY = _DIRECTORY / "guarantees"


def _describe_hosted(name: str, support: str, *flags: str, is_shared_library: bool = False) -> Files:
    sources, fixed = (Path(f"{name}.c"),), (Path("other", f"{support}.c"),)
    return Files(_GUARANTEES_DIRECTORY, sources, fixed, flags, is_shared_library=is_shared_library)


def _describe_bare_metal(name: str, board: Board) -> Files:
    fixed = tuple(Path("boards", file) for file in ("semihosting.c", f"{board.machine}.c", f"{board.machine}.ld"))
    return Files(_GUARANTEES_DIRECTORY, (Path(f"{name}.c"),), fixed, board=board)


# They test properties of clang's build that C does not require. Only the default optimizer guarantees those.
_GUARANTEES = (
    _describe_hosted("tail-calls", "stack"),
    _describe_hosted("stack-frames", "stack"),
    _describe_hosted("interposition", "interposition", "-fPIC", is_shared_library=True),
    _describe_hosted("fortify", "hardening"),
    _describe_hosted("object-size", "hardening"),
    _describe_hosted("stack-protector", "hardening", "-fstack-protector-strong"),
    _describe_bare_metal("interrupt-handlers", Board("virt", "cortex-a15", "armv7a-none-eabi")),
    _describe_bare_metal("naked-handlers", Board("microbit", "cortex-m0", "thumbv6m-none-eabi")),
)


def _list_language_hazards() -> list[Files]:
    """A file of the same name in other/ is the part that passes cannot see."""
    sources = [Path(path.name) for path in sorted(_DIRECTORY.iterdir()) if language_of(path)]
    return [
        Files(_DIRECTORY, (source,), ("other" / source,) if (_DIRECTORY / "other" / source).exists() else ())
        for source in sources
    ]


def select_hazards(names: Sequence[str], include_guarantees: bool = False) -> list[Subject]:
    """The programs in `names`. If that is empty, all of them, with the guarantees only if `include_guarantees`."""
    known = {files.sources[0].stem: files for files in (*_list_language_hazards(), *_GUARANTEES)}
    defaults = [name for name, files in known.items() if include_guarantees or files not in _GUARANTEES]
    selected = {name: known[require_choice("hazard program", name, known)] for name in names or defaults}
    return [
        Subject(f"hazard {name}", ("--hazards", name), files, is_guarantee=files in _GUARANTEES)
        for name, files in selected.items()
    ]
