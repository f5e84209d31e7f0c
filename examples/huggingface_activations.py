"""Writes the folder that `hiertx analyze --activations` reads, from a Hugging Face encoder.

    pip install torch transformers
    python examples/huggingface_activations.py FacebookAI/xlm-roberta-base corpus/test acts hin urd tam
    hiertx analyze --activations=acts --out=report --rank=64

Each language's sentences are in PREFIX.LANGUAGE or PREFIX.LANGUAGE.gz, aligned line by line. It does not need hiertx.
"""

import argparse
import gzip
import unicodedata
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

BATCH_SIZE = 32


def read_lines(prefix: str, language: str) -> list[str]:
    plain = Path(f"{prefix}.{language}")
    content = plain.read_bytes() if plain.exists() else gzip.decompress(Path(f"{plain}.gz").read_bytes())
    text = unicodedata.normalize("NFC", content.decode("utf-8-sig"))
    return [" ".join(line.split()) for line in text.removesuffix("\n").split("\n")]


@torch.inference_mode()
def sentence_means(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, lines: list[str]) -> np.ndarray:
    """[layers, sentences, width], averaged over the tokens that are neither padding nor special."""
    order = np.argsort([len(ids) for ids in tokenizer(lines).input_ids])
    means = []
    for start in range(0, len(lines), BATCH_SIZE):
        texts = [lines[index] for index in order[start : start + BATCH_SIZE]]
        batch = tokenizer(texts, padding=True, return_special_tokens_mask=True, return_tensors="pt").to(model.device)
        real = 1 - batch.pop("special_tokens_mask")[..., None]
        states = torch.stack(model(**batch, output_hidden_states=True).hidden_states).float()
        means.append(((states * real).sum(2) / real.sum(1).clamp(min=1)).cpu().numpy())
    return np.concatenate(means, axis=1)[:, np.argsort(order)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("prefix")
    parser.add_argument("out", type=Path)
    parser.add_argument("languages", nargs="+")
    parser.add_argument("--sentences", type=int, default=1000, help="the shortest rows, which cost least")
    arguments = parser.parse_args()

    texts = {language: read_lines(arguments.prefix, language) for language in arguments.languages}
    if len({len(lines) for lines in texts.values()}) > 1:
        parser.error(f"the files differ in length: { {language: len(lines) for language, lines in texts.items()} }")
    lengths = {number: sum(map(len, row)) for number, row in enumerate(zip(*texts.values(), strict=True)) if all(row)}
    rows = sorted(sorted(lengths, key=lengths.__getitem__)[: arguments.sentences])

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModel.from_pretrained(arguments.model).to("cuda" if torch.cuda.is_available() else "cpu").eval()
    for language, lines in texts.items():
        for layer, means in enumerate(sentence_means(model, tokenizer, [lines[row] for row in rows])):
            (arguments.out / f"layer_{layer}").mkdir(parents=True, exist_ok=True)
            np.save(arguments.out / f"layer_{layer}" / f"{language}.npy", means)
        print(language, flush=True)


if __name__ == "__main__":
    main()
