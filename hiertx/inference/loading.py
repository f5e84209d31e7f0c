"""A workdir's model, ready to translate."""

from jax.sharding import Mesh

from hiertx.config import MeshConfig
from hiertx.errors import UserError
from hiertx.inference.translation import Translator
from hiertx.model import sharding
from hiertx.model.blocks import Parameters, parameter_shapes
from hiertx.model.transformer import Transformer
from hiertx.store.checkpoints import Checkpoints
from hiertx.store.workdir import Workdir
from hiertx.training.step import initial_state, state_shapes


def inference_mesh(workdir: Workdir) -> Mesh:
    """The mesh that the model trained on, if these devices can form it; otherwise all of them, data-parallel."""
    config = workdir.config()
    try:
        return sharding.make_mesh(config.mesh, config.model)
    except UserError:
        return sharding.make_mesh(MeshConfig())


def model_of(workdir: Workdir, mesh: Mesh) -> Transformer:
    return Transformer(workdir.config().model, workdir.vocabulary().size, workdir.routes().block_counts, mesh)


def translator_of(workdir: Workdir, mesh: Mesh, parameters: Parameters) -> Translator:
    return Translator(
        model=model_of(workdir, mesh),
        parameters=parameters,
        vocabulary=workdir.vocabulary(),
        routes=workdir.routes(),
        row_length=workdir.longest_row(),
        longest_sources=workdir.longest_sources(),
    )


def restore(workdir: Workdir, mesh: Mesh, step: int | None = None) -> tuple[Translator, int]:
    """By default, the checkpoint with the best mean dev score."""
    shapes = sharding.with_shardings(parameter_shapes(model_of(workdir, mesh)), mesh)
    parameters, step = Checkpoints(workdir).parameters(shapes, step)
    return translator_of(workdir, mesh, parameters), step


def untrained(workdir: Workdir, mesh: Mesh) -> Translator:
    """The model with the random weights that its seed gives."""
    model, config = model_of(workdir, mesh), workdir.config()
    return translator_of(workdir, mesh, initial_state(model, config, state_shapes(model, config)).parameters)
