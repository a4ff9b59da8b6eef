"""Trains on small samples of sets, then classifies whole sets that arrive in chunks.

    python examples/streaming.py [sets.npz]

The file has `points` [sets, elements, channels] and `labels`. Without one, the sets are generated:
sensor readings that scatter around one, two or three levels.
"""

import argparse
import io
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from pyg_setpool import PSWEAggregation, UMBCAggregation

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("path", nargs="?", type=Path, help="an .npz file")
parser.add_argument("--steps", type=int, default=500)
args = parser.parse_args()

torch.manual_seed(0)
if args.path:
    with np.load(args.path) as arrays:
        sets = torch.tensor(arrays["points"]).float()
        labels = torch.tensor(np.unique(arrays["labels"].ravel(), return_inverse=True)[1])
else:
    labels = torch.arange(400) % 3
    levels = torch.randint(6, (400, 1024, 1)) % (labels[:, None, None] + 1)
    sets = 0.5 * (levels - labels[:, None, None] / 2) + 0.6 * torch.randn(400, 1024, 1)
train, test = torch.randperm(len(sets)).tensor_split([len(sets) * 3 // 4])
size = sets.size(1)
print(f"{args.path or 'Generated readings'}: {len(train)} training and {len(test)} test sets")

# PSWE sorts, so it needs a whole set. As UMBC's slot encoder it sorts slots, which streams.
pool = UMBCAggregation(sets.size(2), 32, num_slots=8, slot_encoder=PSWEAggregation(32))
head = torch.nn.Linear(pool.out_channels, int(labels.max()) + 1)
optimizer = torch.optim.Adam([*pool.parameters(), *head.parameters()])
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.steps)
for ids in train[torch.randint(len(train), (args.steps, 32))]:
    sample = sets[ids[:, None], torch.randint(size, (32, 128))]
    optimizer.zero_grad()
    F.cross_entropy(head(pool(sample)[:, 0]), labels[ids]).backward()
    optimizer.step()
    schedule.step()

pool.eval().requires_grad_(False)  # with gradients, autograd would keep every chunk
states, seen = [pool.init_state(len(test))] * 2, 0
for number, chunk in enumerate(sets[test].split(math.ceil(size / 8), dim=1)):
    # Two receivers take turns. Each holds a state of a fixed size, and no elements.
    index = torch.arange(len(test)).repeat_interleave(chunk.size(1))
    states[number % 2] = pool.update(states[number % 2], chunk.flatten(0, 1), index)
    seen += chunk.size(1)
    correct = head(pool.finalize(pool.merge(*states))).argmax(1) == labels[test]
    print(f"After {seen:5} elements of each set: {correct.float().mean():.0%} test accuracy")

file = io.BytesIO()  # a state can be saved, and resumed in another process
torch.save(pool.merge(*states), file)
streamed = pool.finalize(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
at_once = torch.cat([pool(sets[ids])[:, 0] for ids in test.split(32)])
print(f"Largest difference from pooling each set at once: {(streamed - at_once).abs().max():.1e}")
