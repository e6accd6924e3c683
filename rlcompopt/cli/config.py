"""Hydra: from overrides to a typed configuration."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError  # type: ignore[import-untyped]

from rlcompopt.errors import InputError
from rlcompopt.paths import resource


@contextmanager
def hydra_session() -> Iterator[None]:
    """Hydra, reading configs/, with its errors as ours."""
    # The compose API, because hydra.main of Hydra 1.3 crashes on Python 3.14.
    try:
        with hydra.initialize_config_dir(str(resource("configs")), version_base="1.3"):
            yield
    except (HydraException, OmegaConfBaseException) as error:
        is_misplaced = re.search(r"Key '(\w*experiment|ablation)' not in", str(error))
        advice = "The file's first line must be: # @package _global_" if is_misplaced else error.__cause__ or ""
        raise InputError(f"{error}\n{advice}".strip()) from None
    except (YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"a configuration file is not YAML in UTF-8: {error}") from None


def compose[T](name: str, schema: type[T], overrides: Sequence[str]) -> T:
    """configs/NAME.yaml as the dataclass `schema`, which that file's defaults list calls NAME_schema."""
    ConfigStore.instance().store(f"{name}_schema", schema)
    with hydra_session():
        config = OmegaConf.to_object(hydra.compose(name, list(overrides)))
    assert isinstance(config, schema)
    return config
