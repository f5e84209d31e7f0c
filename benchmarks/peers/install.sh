#!/usr/bin/env bash
# Usage: benchmarks/peers/install.sh DIR
# Makes the peers' own environment. Pass DIR/bin/python to the benchmarks as --peers_python.
set -euo pipefail
python3 -m venv "${1:?Name a folder for the environment}"
"$1/bin/pip" install --constraint "$(dirname "$0")/requirements.txt" \
  torch transformers ctranslate2 sentencepiece jaxtyping configargparse einops pyonmttok pyyaml sacrebleu scikit-learn tensorboard
# Mammoth pins versions that no longer install together.
"$1/bin/pip" install --no-deps --requirement "$(dirname "$0")/requirements.txt"
