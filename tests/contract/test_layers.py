"""Hooks, parametrizations, pruning and LoRA reach every layer of every pool."""

import copy
from collections import Counter

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune
from torch.testing import assert_close

import pyg_setpool as sp
from tests.contract.operators import CHANNELS, MODULES
from tests.helpers import assert_near, make_sets, scramble, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")


def linears(module):
    return {path: m for path, m in module.named_modules() if isinstance(m, nn.Linear)}


@pytest.fixture(params=[name for name, build in MODULES.items() if linears(build())])
def module(request):
    return MODULES[request.param]()


@pytest.fixture
def sets():
    return make_sets([3, 0, 200, 5], CHANNELS, shuffle=True)[:2]


@pytest.mark.parametrize("grad", [False, True])
def test_hooks_fire_once_and_change_nothing(module, backend, sets, grad):
    module, (x, index) = module.to(torch.get_default_device()), sets
    expected, calls = with_gradients(module(x, index), x, module), Counter()
    layers = [m for m in module.modules() if isinstance(m, nn.Linear | nn.LayerNorm)]
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: calls.update([layer]))
    with torch.set_grad_enabled(grad):
        out = module(x, index)
    assert calls == Counter(layers)
    found = with_gradients(out, x, module) if grad else [out]
    assert_near(found, expected[: len(found)], 1e-9, least=1)


def test_each_layer_by_itself_takes_every_kind_of_hook(module, sets):
    expected, calls = module(*sets), []
    for path, layer in linears(module).items():
        with layer.register_forward_hook(lambda _, __, out: out.flip(-1) * 2):
            assert not torch.allclose(module(*sets), expected), path
        with layer.register_full_backward_hook(lambda *_, path=path: calls.append(path)):
            module(*sets).sum().backward()
    assert calls == list(linears(module))
    seen = Counter()
    with nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.update([layer])):
        module(*sets)
    assert all(seen[layer] == 1 for layer in linears(module).values())


CHANGES = {
    "spectral_norm": nn.utils.spectral_norm,
    "weight_norm": nn.utils.weight_norm,
    "parametrized spectral_norm": parametrizations.spectral_norm,
    "parametrized weight_norm": parametrizations.weight_norm,
    "prune": lambda layer, name: prune.random_unstructured(layer, name, 0.3),
}


@pytest.mark.parametrize("change", CHANGES)
def test_reparametrized_layers_train(module, sets, change):
    plain = copy.deepcopy(module)
    weights = [(path, "weight") for path in linears(module)]
    weights += [(p, "in_proj_weight") for p, _ in module.named_modules() if p.endswith("attn")]
    for path, name in weights:
        CHANGES[change](module.get_submodule(path), name)
    optimizer = torch.optim.SGD(module.parameters(), 1e-3)
    for _ in range(2):
        optimizer.zero_grad()
        module(*sets).sin().sum().backward()
        optimizer.step()
    assert all(p.grad.any() for key, p in module.named_parameters() if "weight" in key)

    out = module.eval()(*sets)
    for key, parameter in plain.named_parameters():
        path, _, name = key.rpartition(".")
        parameter.data = getattr(module.get_submodule(path), name).detach()
    assert_close(out, plain.eval()(*sets))


def test_lora_equals_its_merged_weights_and_trains(module, sets):
    peft = pytest.importorskip("peft")
    model = nn.ModuleDict({"pool": module})
    targets = [f"pool.{path}" for path in linears(module)]
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False)
    adapted = peft.get_peft_model(model, config).double()
    out = module(*sets)
    out.sin().sum().backward()
    learned = [p for p in module.parameters() if p.requires_grad]
    assert len(learned) == 2 * len(targets)
    assert all(p.grad.any() for p in learned)
    if hasattr(module, "init_state"):
        x, index = sets
        chunks = list(map(sp.Chunk, x.detach().split(50), index.split(50)))
        streamed = sp.pool_chunks(module, chunks, 4)
        grads = torch.autograd.grad(streamed.sin().sum(), learned)
        assert_close((streamed, grads), (out, tuple(p.grad for p in learned)))
    assert_close(adapted.merge_and_unload()["pool"](*sets), out)


@pytest.mark.parametrize("fraction", [1, 0.99])
def test_pool_chunks_replays_the_dropout_of_an_adapter(module, fraction):
    peft = pytest.importorskip("peft")
    if not hasattr(module, "init_state"):
        pytest.skip("it does not stream")
    targets = [f"pool.{path}" for path in linears(module) if not path.endswith("query")]
    config = peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False, lora_dropout=0.5)
    peft.get_peft_model(nn.ModuleDict({"pool": module}), config).double().train()
    x, direction = torch.randn(2, 300, CHANNELS, dtype=torch.float64)

    def loss(x):
        torch.manual_seed(1)
        return sp.pool_chunks(module, x.split(100), 1, grad_fraction=fraction).sin().sum()

    (grad,) = torch.autograd.grad(loss(x.requires_grad_()), x)
    step = 1e-7 * direction * grad.any(1, keepdim=True)  # of the sampled elements
    rise = (loss(x + step) - loss(x - step)) / 2
    assert_close(fraction * (grad * step).sum(), rise, rtol=1e-3, atol=0)


def test_a_hook_may_be_added_during_a_stream(module, sets):
    if not hasattr(module, "attention"):
        pytest.skip("it does not stream")
    (x, index), calls = sets, []
    expected = module(x, index), module.attention(x, index)
    with torch.no_grad():
        state = module.update(module.init_state(4), x[:90], index[:90])
        for layer in linears(module).values():
            layer.register_forward_hook(lambda *_: calls.append(1))
        state = module.update(state, x[90:], index[90:])
        assert calls
        assert_close((module.finalize(state), module.attention(x, index, state)), expected)


@pytest.mark.parametrize(
    "cls", [sp.GatedAttentionAggregation, sp.PMAAggregation, sp.UMBCAggregation]
)
def test_hooks_survive_the_first_input_of_a_lazy_pool(cls):
    pool, calls = cls(-1), []
    handles = [
        layer.register_forward_hook(lambda *_, path=path: calls.append(path))
        for path, layer in linears(pool).items()
    ]
    pool(torch.randn(5, 8))
    for handle in handles:
        handle.remove()
    pool(torch.randn(5, 8))
    assert sorted(calls) == sorted(linears(pool))


@pytest.mark.parametrize("heads", [1, 2])
def test_a_hook_can_mask_an_element_of_gated_attention(heads, backend):
    pool, x = sp.GatedAttentionAggregation(3, 5, heads), torch.randn(4, 3)
    expected, mask = pool(x[1:]), torch.tensor([[-torch.inf], [0], [0], [0]])
    pool.score.register_forward_hook(lambda _, __, scores: scores + mask)
    assert_close(pool(x), expected)


def test_a_lazy_pool_refuses_to_lose_an_adapter():
    peft = pytest.importorskip("peft")
    model = nn.Sequential(sp.PMAAggregation(-1))
    with pytest.raises(ValueError, match="'lin' is replaced or wrapped"):
        peft.get_peft_model(model, peft.LoraConfig(target_modules=["lin"]))(torch.randn(5, 8))


@pytest.mark.parametrize("name", MODULES)
def test_a_pools_own_parameters_take_a_parametrization(name, sets):
    module = MODULES[name]()
    plain = copy.deepcopy(module)
    for key, parameter in plain.named_parameters(recurse=False):
        parametrize.register_parametrization(module, key, nn.Tanh())
        parameter.data.tanh_()
    assert_close(module(*sets), plain(*sets))
    again = scramble(copy.deepcopy(module))
    again.load_state_dict(module.state_dict())
    assert_close(again(*sets), plain(*sets))
