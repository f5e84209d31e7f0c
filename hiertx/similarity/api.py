"""`hiertx.svcca` and `hiertx.svcca_matrix`."""

import functools
import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractMesh, PartitionSpec
from jaxtyping import Array, ArrayLike, Float, Int

from hiertx import backend
from hiertx.errors import UserError
from hiertx.similarity import matrices
from hiertx.similarity.measures import mean_correlation
from hiertx.similarity.precision import as_float32
from hiertx.similarity.solvers import EXACT, Solver
from hiertx.similarity.subspace import subspace, whitening_solver


def svcca(
    x: Float[ArrayLike, "n d1"], y: Float[ArrayLike, "n d2"], variance: float = 0.99, *, rank: int | None = None
) -> Float[Array, ""]:
    """The mean canonical correlation of two views of the same `n` sentences. Works under `jit` and `vmap`.

    Each view keeps the fewest directions that hold `variance` of its variance, or the first `rank` if that is given,
    and never more than its numerical rank.
    """
    matrices.check_measure(variance, rank)
    if np.ndim(x) != 2 or np.ndim(y) != 2 or np.shape(x)[0] != np.shape(y)[0] or 0 in np.shape(x) + np.shape(y):
        raise UserError(
            f"svcca needs [n, d1] and [n, d2], with a row for each sentence; got {np.shape(x)} and {np.shape(y)}."
        )
    width = max(np.shape(x)[1], np.shape(y)[1])
    # The two views are whitened at once, which a CPU may only do with looped SVDs.
    solver = Solver.LOOPED_SVD if backend.is_cpu() else Solver.MATMULS
    solvers = (whitening_solver(solver, width, variance, rank), solver)
    score, ranks = _svcca(as_float32(x), as_float32(y), variance, rank, *solvers)
    _warn_if_few(np.shape(x)[0], ranks, rank or width)
    return score


@functools.partial(jax.jit, static_argnames=("rank", "whitening", "solver"))
def _svcca(
    x: Float[Array, "n d1"],
    y: Float[Array, "n d2"],
    variance: float,
    rank: int | None,
    whitening: Solver,
    solver: Solver,
) -> tuple[Float[Array, ""], Int[Array, " 2"]]:
    first, second = subspace(x, variance, rank, whitening), subspace(y, variance, rank, whitening)
    overlap = jnp.matmul(first.basis, second.basis.T, precision=EXACT)
    return mean_correlation(overlap, first.rank, second.rank, solver), jnp.stack([first.rank, second.rank])


def svcca_matrix(
    acts: Float[ArrayLike, "languages n d"] | Sequence[Float[ArrayLike, "n d"]],
    variance: float = 0.99,
    *,
    rank: int | None = None,
) -> Float[Array, "languages languages"]:
    """`svcca` for all pairs of languages. If `acts` lies on a mesh, its devices share the work."""
    matrices.check_measure(variance, rank)
    activations = _stacked(acts)

    def scores(activations: matrices.Activations, mesh: AbstractMesh | None) -> matrices.Matrix:
        spaces = matrices.subspaces(activations, variance, rank, mesh)
        _warn_if_few(activations.shape[1], spaces.rank, rank or activations.shape[2])
        return matrices.svcca_scores(spaces, mesh)

    mesh = jax.typeof(activations).sharding.mesh
    if mesh.empty or mesh.manual_axes:
        return scores(activations, None)
    if not mesh.explicit_axes:
        return scores(activations, mesh)
    with jax.sharding.use_abstract_mesh(mesh):
        automatic = jax.sharding.auto_axes(
            lambda array: scores(array, jax.sharding.get_abstract_mesh()), out_sharding=PartitionSpec()
        )
        return automatic(activations)


def _stacked(acts: Float[ArrayLike, "languages n d"] | Sequence[Float[ArrayLike, "n d"]]) -> matrices.Activations:
    if not isinstance(acts, Sequence):
        _check_stack(np.shape(acts))
        return jnp.asarray(as_float32(acts))
    shapes = list(dict.fromkeys(np.shape(language) for language in acts))
    if len(shapes) != 1:
        raise UserError(f"svcca_matrix needs one shape [n, d] for all languages; got {shapes}.")
    _check_stack((len(acts), *shapes[0]))
    # One at a time, because stacking first would round all languages to one type.
    return jnp.stack([as_float32(language) for language in acts])


def _check_stack(shape: tuple[int, ...]) -> None:
    if len(shape) != 3 or 0 in shape:
        raise UserError(f"svcca_matrix needs [languages, n, d]; got {shape}.")


def _warn_if_few(samples: int, ranks: Int[Array, " views"], most: int) -> None:
    """Under `jit` the kept rank is unknown, so only a shape that is sure to be trouble gets the warning."""
    if isinstance(ranks, jax.core.Tracer):
        message = matrices.too_few_samples(samples, min(most, samples - 1)) if samples < 2 * most else None
    else:
        message = matrices.too_few_samples(samples, int(ranks.max()))
    if message:
        warnings.warn(message, stacklevel=3)
