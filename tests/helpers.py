import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parent.parent

OLD_TORCH = torch.__version__ < "2.10"
HAS_TRITON = importlib.util.find_spec("triton") is not None
needs_fake_cuda = pytest.mark.skipif(
    not torch.backends.cuda.is_built() or (OLD_TORCH and not torch.cuda.is_available()),
    reason="needs torch's CUDA build, and before torch 2.10 a driver",
)

CAN_EMULATE = HAS_TRITON and shutil.which("g++") is not None

KERNELS = {"numba": "cpu"}  # those that can run here, and on which device
if HAS_TRITON and torch.cuda.is_available():
    KERNELS["triton"] = "cuda"
elif CAN_EMULATE:
    KERNELS["triton"] = "cpu"
# The mark of a test that launches Triton kernels.
on_triton = pytest.mark.gpu if KERNELS.get("triton") == "cuda" else pytest.mark.emulated


def kernel_param(kernel, *others):
    """Parameters of a test, of which the first names a backend."""
    return pytest.param(kernel, *others, marks=[on_triton] if kernel == "triton" else [])


def make_sets(sizes, channels, dtype=torch.float64, shuffle=False):
    """Returns ``x``, which needs a gradient, ``index`` and ``ptr``."""
    sizes = torch.tensor(sizes, dtype=torch.long)
    index = torch.repeat_interleave(sizes)
    if shuffle:
        index = index[torch.randperm(len(index))]
    x = torch.randn(len(index), channels, dtype=torch.float64).to(dtype).requires_grad_()
    return x, index, torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])


@torch.no_grad()
def scramble(module):
    """Moves parameters off their starting values, whose symmetries hide mistakes."""
    for parameter in module.parameters():
        parameter += 0.5 * torch.randn_like(parameter)
    return module


def with_gradients(out, x, module):
    """``out``, and the gradients of a fixed random mix of it for ``x`` and every parameter."""
    generator = torch.Generator().manual_seed(1)
    mix = torch.randn(out.shape, generator=generator, dtype=torch.float64, device="cpu")
    inputs = [x, *(p for p in module.parameters() if p.requires_grad)]
    return [out.detach(), *torch.autograd.grad(out, inputs, mix.to(out))]


def assert_near(actual, expected, tolerance, least=0):
    """Each tensor is within ``tolerance`` times the largest entry of its expected one, or times
    ``least``, where that one may be zero but for rounding."""
    for a, b in zip(actual, expected, strict=True):
        scale = max(float(b.abs().max()) if b.numel() else 0, least)
        torch.testing.assert_close(a.double(), b.double(), rtol=0, atol=tolerance * scale)


def run_python(*arguments, **env):
    """Runs a fresh interpreter, which must succeed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def write_tiny_bert(folder):
    """Saves a random BERT of width 8, whose words are the letters a to f."""
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    return folder
