"""Probes a layer's tokens: can a linear classifier tell from each state whether its piece is part of a number?

python examples/probe_tokens.py WORKDIR SRC TGT LINES_FILE LAYER
"""

import sys
from pathlib import Path

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

import hiertx


def main(workdir: str, src: str, tgt: str, lines_file: str, layer: str) -> float:
    model = hiertx.load(workdir)
    tokenizer, lines = model.tokenizer, Path(lines_file).read_text(encoding="utf-8-sig").splitlines()
    # The encoder does not see the target, so an empty one serves.
    pairs = [tokenizer.encode_pair(line, "", src=src, tgt=tgt) for line in lines]
    sources, targets = tokenizer.pad([pair.source for pair in pairs]), tokenizer.pad([pair.target for pair in pairs])

    output = jax.jit(model.module.apply)({"params": model.params}, sources, targets, model.route(src=src, tgt=tgt))
    is_piece = tokenizer.is_piece(sources)
    states = np.asarray(output.activations[layer])[is_piece]

    has_digit = np.array([any(map(str.isdigit, tokenizer.decode([index]))) for index in sources[is_piece]])
    # Whole sentences are held out, since the tokens of one are alike.
    sentences, _ = np.nonzero(is_piece)
    probe = LogisticRegression(max_iter=1000)
    scores = cross_val_score(probe, states, has_digit, groups=sentences, cv=GroupKFold(3), scoring="balanced_accuracy")
    return float(scores.mean())


if __name__ == "__main__":
    print(f"Balanced accuracy: {main(*sys.argv[1:]):.1%}, where chance is 50%")
