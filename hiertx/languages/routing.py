"""Trees as routing tables: the block that each language uses at each layer."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from etils import epath

from hiertx.config import ModelConfig
from hiertx.errors import UserError
from hiertx.languages import codes, newick
from hiertx.languages.codes import Direction
from hiertx.languages.tree import Tree, linguistic_tree, restricted


@dataclass(frozen=True)
class Side:
    """`table[layer][language]` is a block. Layers are in the order in which they run; `tree` is Newick, or empty."""

    languages: list[str]
    table: list[list[int]]
    tree: str

    @property
    def block_counts(self) -> tuple[int, ...]:
        return tuple(max(blocks) + 1 for blocks in self.table)

    def path(self, language: str) -> list[int]:
        column = self.languages.index(language)
        return [blocks[column] for blocks in self.table]

    def members(self, layer: int, block: int) -> list[str]:
        return [code for code, used in zip(self.languages, self.table[layer], strict=True) if used == block]


@dataclass(frozen=True)
class Routes:
    encoder: Side
    decoder: Side

    def path(self, direction: Direction) -> list[int]:
        """The block at each encoder layer, then at each decoder layer."""
        return self.encoder.path(direction.source) + self.decoder.path(direction.target)

    @property
    def block_counts(self) -> tuple[int, ...]:
        return self.encoder.block_counts + self.decoder.block_counts

    @property
    def languages(self) -> list[str]:
        return codes.distinct(self.encoder.languages + self.decoder.languages)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Routes":
        return cls(Side(**saved["encoder"]), Side(**saved["decoder"]))


def build_routes(config: ModelConfig, sources: Sequence[str], targets: Sequence[str]) -> Routes:
    """Fine to coarse up the encoder, coarse to fine up the decoder."""
    encoder = _side(config, config.source_tree, codes.distinct(sources), config.encoder_layers)
    decoder = _side(config, config.target_tree, codes.distinct(targets), config.decoder_layers)
    return Routes(encoder, dataclasses.replace(decoder, table=decoder.table[::-1]))


def _side(config: ModelConfig, own_tree: str, languages: list[str], layers: int) -> Side:
    if config.sharing == "full":
        return Side(languages, [[0] * len(languages) for _ in range(layers)], "")
    given = own_tree or config.tree
    tree = restricted(read_tree(given), languages) if given else linguistic_tree(languages)
    return Side(languages, routing_table(tree, languages, layers), newick.write(tree))


def read_tree(text_or_path: str) -> Tree:
    if text_or_path.lstrip().startswith(("(", "[")) or text_or_path.rstrip().endswith((";", ")")):
        return newick.parse(text_or_path)
    try:
        return newick.parse(epath.Path(text_or_path).expanduser().read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UserError(
            f"The tree {text_or_path[:200]!r} is neither a readable file nor Newick text such as ((az,tr),pl);"
        ) from error
    except UnicodeDecodeError as error:
        raise UserError(f"{text_or_path} is not UTF-8 text. Save it as UTF-8.") from error
    except UserError as error:
        raise UserError(f"{text_or_path}: {error}") from error


def routing_table(tree: Tree, languages: Sequence[str], layers: int) -> list[list[int]]:
    """`[layer][language] -> block`, from one block per language to one block for all."""
    table = []
    clades = [tree]
    for layer in reversed(range(layers)):
        if layer == 0 or tree.height < layers:
            clades = _cut_at_height(clades, layer)
        else:
            clades = _cut_to_size(clades, len(languages) ** (layer / (layers - 1)))
        clade_of = {leaf: index for index, clade in enumerate(clades) for leaf in clade.leaves}
        numbers: dict[int, int] = {}
        table.append([numbers.setdefault(clade_of[code], len(numbers)) for code in languages])
    return table[::-1]


def _cut_at_height(clades: Sequence[Tree], height: int) -> list[Tree]:
    cut = []
    for clade in clades:
        cut += [clade] if clade.height <= height else _cut_at_height(clade.children, height)
    return cut


def _cut_to_size(clades: list[Tree], ideal_size: float) -> list[Tree]:
    """Splits the largest clade until the mean size is at most ideal, and none is over twice that.

    The second condition matters where many small families stand beside one large one, such as Indo-European.
    """
    clades = list(clades)
    total = sum(len(clade.leaves) for clade in clades)
    while True:
        largest = max(clades, key=lambda clade: len(clade.leaves))
        if total / len(clades) <= ideal_size + 1e-9 and len(largest.leaves) <= 2 * ideal_size:
            return clades
        clades.remove(largest)
        clades += largest.children
