"""Resolve the name of a policy to its checkpoint, without importing torch."""

from pathlib import Path

from rlcompopt.errors import InputError
from rlcompopt.extras import require_train_extra
from rlcompopt.models.heads import heads_path
from rlcompopt.paths import resource

CHECKPOINT = "policy.safetensors"


def policy_path(name: str | Path, default: str = "llvm") -> Path:
    """`name` is "default", the name of a shipped policy, a run directory or a checkpoint."""
    shipped = resource("models", f"{default if name == 'default' else name}.safetensors")
    given = Path(name).expanduser()
    for path in (shipped,) if name == "default" else (given / CHECKPOINT, given, shipped):
        if path.is_file():
            return path
    raise InputError(f"{name}: neither a shipped policy, nor a checkpoint, nor a run with a {CHECKPOINT}")


def check_policy(name: str) -> None:
    """Raise if the policy `name` does not exist, or if it runs on torch and the `train` extra is unusable."""
    if not heads_path(name):
        policy_path(name)
        require_train_extra(f"--policy {name}")
