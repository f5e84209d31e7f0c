"""A workdir's model, ready to translate."""

from jax.sharding import Mesh

from hiertx.decoding.translator import Translator
from hiertx.model import sharding
from hiertx.model.blocks import Parameters, parameter_shapes
from hiertx.model.transformer import Transformer
from hiertx.training.checkpoints import Checkpoints
from hiertx.workdir import Workdir


def model_of(workdir: Workdir, mesh: Mesh) -> Transformer:
    return Transformer(workdir.config().model, workdir.vocabulary().size, workdir.routes().block_counts, mesh)


def translator_of(workdir: Workdir, mesh: Mesh, parameters: Parameters) -> Translator:
    return Translator(
        model_of(workdir, mesh), parameters, workdir.vocabulary(), workdir.routes(), workdir.corpus()["row_length"]
    )


def restore(workdir: Workdir, mesh: Mesh, step: int | None = None) -> tuple[Translator, int]:
    """By default, the checkpoint with the best mean dev score."""
    shapes = sharding.with_shardings(parameter_shapes(model_of(workdir, mesh)), mesh)
    parameters, step = Checkpoints(workdir).parameters(shapes, step)
    return translator_of(workdir, mesh, parameters), step
