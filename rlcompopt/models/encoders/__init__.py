"""One encoder a file. Each defines `Encoder`, which turns a batch of observations into one vector each."""

import importlib
import pkgutil
from typing import Any

from rlcompopt.errors import InputError, require_choice, require_positive

_SIZES = ("width", "edge_width", "layers", "heads")


def build_encoder(name: str, options: dict[str, Any]) -> Any:
    """A torch module with the attributes `observation` and `output_width`."""
    require_choice("encoder", name, [module.name for module in pkgutil.iter_modules(__path__)])
    try:
        for option, value in options.items():
            if type(value) is int and option in _SIZES:
                require_positive(f"model.{option}", value)
        if options.get("width", 0) % options.get("heads", 1):
            raise InputError("model.width must be a multiple of model.heads")
        return importlib.import_module(f"{__name__}.{name}").Encoder(**options)
    except TypeError as error:
        raise InputError(f"the options {options} do not fit the encoder {name}: {error}") from None
