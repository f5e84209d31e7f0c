"""The ids that mean the same in every vocabulary. Target tags follow them."""

PAD = 0
UNKNOWN = 1
BOS = 2
EOS = 3
