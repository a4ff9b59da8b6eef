"""Writes banking77 for the study: each text as a bag of a frozen language model's token vectors."""

import argparse
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="a zip of banking77's train.csv and test.csv")
    parser.add_argument("out", type=Path, help="gets a folder per intent, and a file per text")
    args = parser.parse_args()
    with zipfile.ZipFile(args.archive) as archive:
        files = sorted(name for name in archive.namelist() if name.endswith(".csv"))
        table = pd.concat(pd.read_csv(archive.open(name)) for name in files)
    bags = SentenceTransformer(MODEL).encode(list(table["text"]), output_value="token_embeddings")
    for number, (intent, tokens) in enumerate(zip(table["category"], bags, strict=True)):
        (folder := args.out / intent.rstrip("?")).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number:05}.npy", tokens.cpu().numpy())


if __name__ == "__main__":
    main()
