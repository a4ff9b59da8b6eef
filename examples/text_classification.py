"""Classify texts from the frozen tokens of a small language model, with mean pooling beside ours.

    pip install transformers
    python examples/text_classification.py               # generated requests
    python examples/text_classification.py texts.csv     # or a folder or zip of CSV files

A table has the text in its first column and the label in its second. The model is downloaded from
Hugging Face on first use (90 MB). It was itself trained with mean pooling: on a random quarter of
banking77, with one seed, the mean and learned quantiles score 92.7%, and FSPool 92.3%.
"""

import argparse
import itertools
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import torch
from sklearn.model_selection import train_test_split
from transformers import AutoModel, AutoTokenizer

from pyg_setpool.sklearn import SetClassifier


def read_texts(path: Path) -> pd.DataFrame:
    if path.suffix == ".zip":
        with tempfile.TemporaryDirectory() as scratch:
            shutil.unpack_archive(path, scratch)
            return read_texts(Path(scratch))
    files = sorted(path.rglob("[!.]*.csv")) if path.is_dir() else [path]
    if not files:
        raise SystemExit(f"{path} holds no CSV file. Pass one with texts and labels.")
    tables = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in files)
    return pd.concat(table.iloc[:, :2].set_axis(["text", "label"], axis=1) for table in tables)


def generate_texts() -> pd.DataFrame:
    """Requests whose topic is a few words among many."""
    topics = {
        "card": ["my card is lost", "the cash machine kept my card", "my PIN is blocked"],
        "transfer": ["the payment has not arrived", "I sent money twice", "a transfer failed"],
        "account": ["I want to close my account", "my address has changed", "I cannot log in"],
    }
    openings = "Hello,", "Sorry to bother you, but", "I am abroad and", "Since Monday", "Help:"
    closings = "Thanks.", "What should I do?", "Please call me back.", "It is urgent!"
    rows = [
        (f"{opening} {problem}. {closing}", label)
        for label, problems in topics.items()
        for problem, opening, closing in itertools.product(problems, openings, closings)
    ]
    return pd.DataFrame(rows, columns=["text", "label"])


@torch.no_grad()
def embed(texts: list[str], name: str) -> list[torch.Tensor]:
    """Returns each text as a set of token vectors, [tokens, width], without the padding."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModel.from_pretrained(name).to(device),
    )
    sets = []
    for start in range(0, len(texts), 32):
        batch = tokenizer(
            texts[start : start + 32], padding=True, truncation=True, return_tensors="pt"
        )
        tokens = model(**batch.to(device)).last_hidden_state
        sets += [
            x[mask].cpu() for x, mask in zip(tokens, batch["attention_mask"].bool(), strict=True)
        ]
    return sets


parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("path", nargs="?", type=Path, help="a CSV file, or a folder or zip of them")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="or a folder")
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

# A text that is there twice could be in both parts, and would inflate the scores.
table = (read_texts(args.path) if args.path else generate_texts()).drop_duplicates("text")
print(
    f"{len(table)} {'' if args.path else 'generated '}texts in {table['label'].nunique()} classes"
)
sets, labels = embed(table["text"].tolist(), args.model), table["label"].tolist()
train, test, train_labels, test_labels = train_test_split(sets, labels, random_state=0)

for pool in ("mean", "learned_quantile", "fspool"):
    model = SetClassifier(pool, hidden=256, layers=1, epochs=args.epochs, lr=0.001, random_state=0)
    print(f"{pool}: {model.fit(train, train_labels).score(test, test_labels):.1%}")
