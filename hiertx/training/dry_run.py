"""Compiles the training step from shapes alone: no corpus is read, and no weight is allocated."""

from dataclasses import dataclass

import jax

from hiertx.config import Config, ModelConfig
from hiertx.data.batcher import BatchShape, shape_for_tokens
from hiertx.data.row_lengths import USUAL_LENGTHS, configured_lengths
from hiertx.data.tokenizer import SpecialIds
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.routing import Routes, build_routes
from hiertx.model.sharding import make_mesh
from hiertx.model.sharing import Sharing
from hiertx.model.transformer import count_params
from hiertx.training.feeding import fitted
from hiertx.training.step import Recipe, compile_step, state_shapes


@dataclass(frozen=True)
class DryRun:
    """What a run would take. `flops` is for one step, and the bytes are for one device."""

    backend: str
    mesh: dict[str, int]
    directions: int
    routes: Routes
    parameters: int
    parameters_on_a_path: int
    batch: BatchShape
    flops: int
    state_bytes: int
    temporary_bytes: int


def flops_per_step(config: ModelConfig, vocab_size: int, shape: BatchShape) -> int:
    """Matmuls, forward and backward. Recomputation is not counted.

    XLA's own count takes a loop's body once, so it misses most of the loss and of any accumulation.
    """
    width, (source, target) = config.width, shape.lengths

    def attention(queries: int, keys: int) -> int:
        return 2 * (queries + keys) * width**2 + 2 * queries * keys * width

    feed_forward = 2 * width * config.ffn_width
    encoder = attention(source, source) + source * feed_forward
    decoder = attention(target, target) + attention(target, source) + target * feed_forward
    row = config.encoder_layers * encoder + config.decoder_layers * decoder + target * vocab_size * width
    return 6 * shape.groups * shape.rows * row


def compile_only(config: Config) -> DryRun:
    if config.train.sentences_per_direction:
        raise UserError(
            "With train.sentences_per_direction a batch's shape depends on the corpus, which --dry_run does not read. "
            "Set it to 0, and give the size in train.batch_tokens."
        )
    directions = codes.parse_directions(config.data.directions)
    routes = build_routes(config.model, [each.source for each in directions], [each.target for each in directions])
    mesh = make_mesh(config.mesh, config.model)
    recipe = Recipe.of(config, Sharing.of(config.model, routes), config.data.vocab_size, SpecialIds(), mesh)
    lengths = configured_lengths(config.data, USUAL_LENGTHS[0])
    shape = fitted(shape_for_tokens(config.train, lengths), mesh, config.train.accumulation)
    memory = compile_step(recipe, shape).memory_analysis()
    assert memory is not None
    stacks = jax.tree.leaves(state_shapes(recipe).parameters)
    return DryRun(
        backend=jax.default_backend(),
        mesh=dict(mesh.shape),
        directions=len(directions),
        routes=routes,
        parameters=count_params(stacks),
        parameters_on_a_path=sum(count_params(stack) // len(stack) for stack in stacks),
        batch=shape,
        flops=flops_per_step(config.model, config.data.vocab_size, shape),
        state_bytes=memory.argument_size_in_bytes,
        temporary_bytes=memory.temp_size_in_bytes,
    )
