"""The ids that mean the same in every vocabulary. Target tags follow them."""

PAD = 0
UNKNOWN = 1
BOS = 2
EOS = 3

# The embedding table has a multiple of this many rows whatever the mesh, so a checkpoint fits any tensor axis
# that divides it.
VOCABULARY_MULTIPLE = 64


def table_rows(vocab_size: int) -> int:
    return vocab_size + -vocab_size % VOCABULARY_MULTIPLE
