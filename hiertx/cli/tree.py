import argparse
from collections.abc import Sequence

from rich.tree import Tree as Drawing

from hiertx.api.configs import read_request
from hiertx.config import Config
from hiertx.errors import UserError
from hiertx.languages import codes, newick
from hiertx.languages.routing import Routes, Side, build_routes, shape_notes
from hiertx.languages.tree import Tree
from hiertx.model.blocks import count_parameters, parameter_shapes
from hiertx.model.transformer import Transformer
from hiertx.terminal import print_result, print_table

_MOST_MEMBERS_SHOWN = 4


def run(arguments: argparse.Namespace) -> None:
    config = read_request(arguments.config, arguments.overrides).config()
    if arguments.languages:
        sources = targets = codes.parse_languages(",".join(arguments.languages))
    elif config.data.directions:
        sources, targets = map(list, zip(*codes.parse_directions(config.data.directions), strict=True))
    else:
        raise UserError("Name some languages, as in hiertx tree tr az pl, or a config that sets data.directions.")
    print_routes(build_routes(config.model, sources, targets), config)


def print_routes(routes: Routes, config: Config) -> None:
    shapes = parameter_shapes(Transformer(config.model, config.data.vocab_size, routes.block_counts))
    for name, side in (("encoder", routes.encoder), ("decoder", routes.decoder)):
        each = count_parameters(shapes[f"{name}_1"]) // side.block_counts[0]
        blocks = sum(side.block_counts)
        layers = " + ".join(map(str, side.block_counts))
        counted = f"{blocks} blocks ({layers})" if blocks > 1 else "1 block"
        print(f"{name.title()}: {counted} of {each:,} parameters, {blocks * each:,} in all")
        if side.tree:
            print_result(_drawing(newick.parse(side.tree)))
        header = ["language", *(f"{name}_{layer + 1}" for layer in range(len(side.table))), "parameters on path"]
        print_table(
            header, [[code, *_block_names(side, code), f"{each * len(side.table):,}"] for code in side.languages]
        )
        print()
    for note in shape_notes(config.model, routes):
        print(note)
    print(
        f"Embeddings, at most: {count_parameters(shapes['embedding']):,}. Whole model: {count_parameters(shapes):,}.\n"
    )


def _drawing(tree: Tree) -> Drawing:
    known = None if tree.children else codes.lookup(tree.name)
    drawing = Drawing(f"{tree.name} ({known.name}, {known.script})" if known else tree.name or "•")
    drawing.children = [_drawing(child) for child in tree.children]
    return drawing


def _block_names(side: Side, language: str) -> list[str]:
    return [_block_name(side.members(layer, block), side) for layer, block in enumerate(side.path(language))]


def _block_name(members: Sequence[str], side: Side) -> str:
    if len(members) == len(side.languages) > 1:
        return "all"
    if len(members) > _MOST_MEMBERS_SHOWN:
        return f"{members[0]}+{members[1]}+{len(members) - 2} more"
    return "+".join(members)
