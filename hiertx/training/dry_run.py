"""Compiles the training step from shapes alone: no corpus is read, and no weight is allocated."""

import jax

from hiertx.config import Config, ModelConfig
from hiertx.errors import UserError
from hiertx.languages import codes
from hiertx.languages.routing import build_routes
from hiertx.model.blocks import count_parameters
from hiertx.model.sharding import make_mesh
from hiertx.model.transformer import Transformer
from hiertx.training.batches import batch_shape
from hiertx.training.prepare import ROW_LENGTHS
from hiertx.training.step import compile_step, state_shapes


def flops_per_token(config: ModelConfig, vocab_size: int, length: int) -> int:
    """Matmuls, forward and backward, for one source and one target position. Recomputation is not counted.

    XLA's own count takes a loop's body once, so it misses most of the loss and of any accumulation.
    """
    attention = 4 * config.width**2 + 2 * length * config.width
    feed_forward = 2 * config.width * config.ffn_width
    layers = config.encoder_layers * (attention + feed_forward) + config.decoder_layers * (2 * attention + feed_forward)
    return 6 * (layers + vocab_size * config.width)


def dry_run(config: Config, virtual_devices: int | None) -> dict[str, str]:
    if config.train.sentences_per_direction:
        raise UserError(
            "With train.sentences_per_direction a batch's shape depends on the corpus, which --dry_run does not read. "
            "Set it to 0, and give the size in train.batch_tokens."
        )
    if virtual_devices:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", virtual_devices)
    directions = codes.parse_directions(config.data.directions)
    routes = build_routes(config.model, [each.source for each in directions], [each.target for each in directions])
    mesh = make_mesh(config.mesh, config.model)
    model = Transformer(config.model, config.data.vocab_size, routes.block_counts, mesh)
    shapes = state_shapes(model, config)
    shape = batch_shape(config, mesh, config.data.max_length or ROW_LENGTHS[0])
    memory = compile_step(model, config, shapes, shape.padded).memory_analysis()
    assert memory is not None
    tokens = config.train.groups * shape.padded_rows * shape.length
    one_path = count_parameters(
        jax.tree.map(lambda leaf: leaf.update(shape=leaf.shape[1:], sharding=None), shapes.parameters)
    )
    state, scratch = memory.argument_size_in_bytes, memory.temp_size_in_bytes
    return {
        "backend": f"{jax.default_backend()} (compiled, not run)",
        "mesh": f"{mesh.size} devices: " + ", ".join(f"{axis}={size}" for axis, size in mesh.shape.items()),
        "directions": str(len(directions)),
        "blocks per layer": f"encoder {list(routes.encoder.block_counts)}, decoder {list(routes.decoder.block_counts)}",
        "parameters": f"{count_parameters(shapes.parameters):,} ({one_path:,} on each path)",
        "batch": f"{config.train.groups} groups × {shape.padded_rows} rows × {shape.length} = {tokens:,} tokens",
        "FLOPs per step": f"{tokens * flops_per_token(config.model, config.data.vocab_size, shape.length):.3g}",
        "memory per device": f"{(state + scratch) / 2**30:.2f} GiB "
        f"({state / 2**30:.2f} of state and batch, {scratch / 2**30:.2f} of temporaries)",
    }
