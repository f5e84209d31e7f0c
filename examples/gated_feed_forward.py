"""Tries another kind of layer: the gated feed-forward block of Shazeer (2020), SwiGLU.

python examples/gated_feed_forward.py CONFIG WORKDIR

The one file to change is `hiertx/model/layers.py`: put this class there in place of `FeedForward`. This script makes
the same change in memory, before any model is built. A workdir holds no code, so loading needs the change too.
"""

import sys

from flax import linen as nn

import hiertx
from hiertx.model import layers
from hiertx.model.layers import Dense, LayerSpec, Norm, Tokens


class FeedForward(nn.Module):
    spec: LayerSpec

    @nn.compact
    def __call__(self, x: Tokens) -> Tokens:
        normed, units = Norm(self.spec, name="norm")(x), self.spec.config.ffn_width
        gate = nn.silu(Dense(self.spec, units, name="gate")(normed))
        hidden = gate * Dense(self.spec, units, name="expand")(normed)
        return Dense(self.spec, x.shape[-1], name="contract")(hidden)


def main(config: str, workdir: str) -> hiertx.Model:
    layers.FeedForward = FeedForward  # type: ignore[misc, assignment]
    return hiertx.train(hiertx.get_config(config), workdir)


if __name__ == "__main__":
    hiertx.set_up_process()
    print(main(*sys.argv[1:]).evaluate("dev")["mean"])
