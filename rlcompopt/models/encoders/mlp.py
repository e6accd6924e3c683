"""An MLP on Autophase: (graphs, 56) counts, each divided by the number of instructions."""

from torch import Tensor, nn

from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, AUTOPHASE_SIZE


class Encoder(nn.Module):
    observation = "autophase"

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.output_width = width
        self.layers = nn.Sequential()
        for inputs in (AUTOPHASE_SIZE, *[width] * (layers - 1)):
            self.layers.extend([nn.Linear(inputs, width), nn.GELU()])

    def forward(self, counts: Tensor) -> Tensor:
        total = counts[:, AUTOPHASE_INSTRUCTIONS].clamp(min=1)
        shares = counts / total[:, None]
        # That share is always 1, so its place carries the size, which graph encoders are told too.
        shares[:, AUTOPHASE_INSTRUCTIONS] = total.log() / 8
        return self.layers(shares)
