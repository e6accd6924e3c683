"""What a run starts from: new weights, a policy, or a pre-trained encoder."""

from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from rlcompopt.compilers.base import Compiler
from rlcompopt.errors import InputError
from rlcompopt.models.lookup import policy_path
from rlcompopt.models.policy import PolicyHeader, read_tensors
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.records import Coreset
from rlcompopt.storage import Stored
from rlcompopt.training.config import TrainConfig

ENCODER = "encoder.safetensors"


class EncoderHeader(Stored, kw_only=True, tag="rlcompopt.encoder"):
    encoder: str
    options: dict[str, Any]
    compiler: str
    toolchain: str


class Start(NamedTuple):
    encoder: str
    options: dict[str, Any]
    tensors: dict[str, Tensor]
    # Of a policy.
    coreset: Coreset | None = None

    def load(self, part: str, module: nn.Module) -> None:
        """Give `module` the weights of the checkpoint's "encoder" or "head", if it has that part."""
        own = {key.partition(".")[2]: value for key, value in self.tensors.items() if key.startswith(f"{part}.")}
        try:
            if own:
                module.load_state_dict(own)
        except RuntimeError as error:
            raise InputError(f"init does not fit the encoder {self.encoder}: {error}") from None

    def chosen_coreset(self, name: str, compiler: Compiler) -> Coreset:
        """A policy's own coreset is its default."""
        return self.coreset if self.coreset and name == "default" else load_coreset(name, compiler)

    def check(self, coreset: Coreset, origin: object) -> None:
        if self.coreset not in (None, coreset):
            raise InputError(f"the policy that init names ranks another coreset than that of {origin}")


def find_start(compiler: Compiler, config: TrainConfig) -> Start:
    options = dict(config.model)
    name = options.pop("name")
    if config.init is None:
        if name == "inherit":
            raise InputError("model=inherit needs init to name a checkpoint")
        return Start(name, options, {})
    pretrained = Path(config.init, ENCODER).expanduser()
    path = pretrained if pretrained.is_file() else policy_path(config.init, compiler.name)
    header, tensors = read_tensors(path, PolicyHeader | EncoderHeader)
    coreset = header.coreset if isinstance(header, PolicyHeader) else None
    if coreset:
        coreset.check(compiler, path)
    else:
        compiler.check_stored(path, header.compiler, header.toolchain)
    if (name, options) not in (("inherit", {}), (header.encoder, header.options)):
        raise InputError(f"{path} is a {header.encoder} with {header.options}, not {config.model}; use model=inherit")
    return Start(header.encoder, header.options, tensors, coreset)
