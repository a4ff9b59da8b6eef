"""The emulator computes what torch does, counts what can be counted by hand, and catches faults."""

from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from pyg_setpool import PMAAggregation, use_backend
from tests.emulator import EmulatorError, interpreter

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

pytestmark = pytest.mark.emulated


@triton.jit(do_not_specialize=["read_shift", "write_shift", "program_step", "lane_step"])
def copy(source, target, read_shift, write_shift, program_step, lane_step):
    lane = tl.arange(0, 32)
    values = tl.load(source + tl.program_id(0) * 32 + lane + read_shift)
    tl.store(target + tl.program_id(0) * program_step + lane * lane_step + write_shift, values)


def run_copy(source, target, read_shift=0, write_shift=0, program_step=32, lane_step=1):
    copy[(2,)](source, target, read_shift, write_shift, program_step, lane_step, num_warps=1)


@triton.jit
def add_up(source, target):
    tl.store(target, tl.sum(tl.load(source + tl.arange(0, 128))))


@triton.jit
def reverse_through(scratch, target, BARRIER: tl.constexpr):
    thread = tl.arange(0, 128)
    tl.store(scratch + thread, thread)
    if BARRIER:
        tl.debug_barrier()
    tl.store(target + thread, tl.load(scratch + 127 - thread))


@triton.jit
def convert(source, target):
    cell = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(target + cell, tl.load(source + cell))


@triton.jit
def sort_and_scan(source, in_order, sums, scale):
    cell = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * 256 + tl.arange(0, 256)
    values = tl.load(source + cell)
    tl.store(in_order + cell, tl.sort(values))
    tl.store(sums + cell, tl.cumsum(values >> 56) * scale)


def run_ptx(ptx, *tensors, num_warps=1, shared=0):
    binary = SimpleNamespace(
        name="kernel",
        asm={"ptx": ptx},
        metadata=SimpleNamespace(num_warps=num_warps, shared=shared),
    )
    return interpreter.run(binary, (1,), dict(enumerate(tensors)))


def assemble(code):
    """A kernel of one tensor, whose address is in %rd0. %r0 holds the number of the thread."""
    return f""".entry kernel(.param .u64 kernel_param_0) {{
        .reg .pred %p<9>; .reg .b32 %r<9>; .reg .b64 %rd<9>;
        ld.param.b64 %rd0, [kernel_param_0]; mov.u32 %r0, %tid.x; {code}; ret; }}"""


def test_a_copy_moves_whole_sectors(launches):
    source, target = torch.arange(65.0), torch.zeros(512)
    run_copy(source, target)
    assert target[:64].equal(source[:64])
    run_copy(source, target, read_shift=1)  # five sectors in place of four
    run_copy(source, target, program_step=256, lane_step=8)  # one sector per value
    assert [launch.bytes // 32 for launch in launches] == [2 * (4 + 4), 2 * (5 + 4), 2 * (4 + 32)]
    assert {(launch.name, launch.programs) for launch in launches} == {("copy", 2)}


def test_a_warp_costs_as_much_as_its_longest_loop():
    code = """mov.b32 %r1, 0;
        LOOP: add.s32 %r1, %r1, 1; setp.lt.s32 %p1, %r1, %r0; @%p1 bra LOOP;
        mad.wide.u32 %rd1, %r0, 4, %rd0; add.s64 %rd1, %rd1, 4; st.global.b32 [%rd1 + -4], %r1"""
    turns = torch.zeros(32, dtype=torch.int32)
    _, instructions, _ = run_ptx(assemble(code), turns)
    assert turns.tolist() == [1, *range(1, 32)]
    assert instructions == 32 * (31 * 3 + 1 + 2 + 1 + 1)


def test_sorting_and_scanning_on_a_grid_of_two_dimensions():
    keys = torch.randint(-(2**63), 2**63 - 1, (6, 256))
    in_order, sums = torch.empty_like(keys), torch.empty(6, 256)
    sort_and_scan[(2, 3)](keys, in_order, sums, 0.5)
    assert in_order.equal(keys.sort().values)
    assert sums.equal((keys >> 56).cumsum(1) * 0.5)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_precision_number_and_the_ties_between_them(dtype):
    halves = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    wide, narrow = torch.empty(2**16), torch.empty_like(halves)
    convert[(64,)](halves, wide)
    assert_close(wide, halves.float(), rtol=0, atol=0, equal_nan=True)
    for values in wide, wide / 2 + wide.roll(1) / 2, wide * 1.3:
        convert[(64,)](values, narrow)
        assert_close(narrow, values.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"read_shift": 1}, "outside of tensor argument 0: byte 256 of 256, at 'ld.global"),
        ({"write_shift": -1}, "outside of tensor argument 1: byte -4 of 256, at 'st.global"),
        ({"read_shift": 2**50}, "outside of every tensor"),
        ({"program_step": 31}, "race in global memory: a program writes what another wrote"),
        ({"lane_step": 0}, "two lanes write different values to one cell"),
    ],
)
def test_stray_and_colliding_addresses(fault, message):
    source, target = torch.arange(128.0).split(64)  # so the first two stray into the other tensor
    with pytest.raises(EmulatorError, match=message):
        run_copy(source, target, **fault)


def test_two_programs_may_not_even_write_the_same_value():
    with pytest.raises(EmulatorError, match="a program writes what another wrote"):
        run_copy(torch.zeros(64), torch.zeros(32), program_step=0)


@pytest.mark.parametrize(
    ("step", "message"), [(1, "reads what another wrote"), (-1, "writes what another read")]
)
def test_one_program_reads_what_another_writes(step, message):
    memory = torch.zeros(96)
    with pytest.raises(EmulatorError, match=f"a program {message}"):
        run_copy(*(memory[:64], memory[32:])[::step])


def test_warps_need_a_barrier_to_share_global_memory():
    scratch, target = torch.zeros(2, 128, dtype=torch.int32)
    reverse_through[(1,)](scratch, target, True)
    assert target.tolist() == list(range(127, -1, -1))
    with pytest.raises(EmulatorError, match="race in global memory: a warp"):
        reverse_through[(1,)](scratch, target, False)


def test_a_compiled_sum_without_its_barriers_races_in_shared_memory():
    source, target = torch.arange(128.0), torch.zeros(1)
    binary = add_up[(1,)](source, target)
    assert target == source.sum()
    ptx = binary.asm["ptx"].replace("bar.sync", "// bar.sync")
    with pytest.raises(EmulatorError, match="race in shared memory"):
        run_ptx(ptx, source, target, num_warps=4, shared=binary.metadata.shared)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("st.shared.b32 [0], %r0", "shared memory: a warp writes what another wrote"),
        ("ld.shared.b32 %r1, [0]; @%p1 st.shared.b32 [0], 1", "a warp writes what another read"),
        ("@!%p1 st.shared.b32 [0], 1; ld.shared.b32 %r1, [0]", "a warp reads what another wrote"),
        ("ld.shared.b32 %r1, [global_smem + 8]", "outside of shared memory"),
        ("ld.shared.b32 %r1, [2]", "misaligned"),
        ("ld.global.v2.b32 {%r1, %r2}, [%rd0 + 4]", "misaligned"),
        ("@%p1 ret; bar.sync 0", "do not reach the same barrier"),
        ("setp.eq.s32 %p2, %r0, 5; @%p2 ret; bar.sync 0", "only some lanes"),
        ("ret; add.rz.f32 %r1, %r1, %r1", r"unknown instruction 'add\.rz"),  # though never run
        ("mov.u32 %r1, %clock", "unknown operand"),
    ],
)
def test_faults_injected_into_ptx(code, message):
    in_second_warp = "setp.ge.s32 %p1, %r0, 32"
    with pytest.raises(EmulatorError, match=message):
        run_ptx(assemble(f"{in_second_warp}; {code}"), torch.zeros(4), num_warps=2, shared=8)


def test_an_atomic_is_an_unknown_instruction():
    @triton.jit
    def count(target):
        tl.atomic_add(target, 1)

    with pytest.raises(EmulatorError, match=r"unknown instruction '.*(atom|red)\."):
        count[(2,)](torch.zeros(1))


def test_a_fault_injected_into_a_real_launch(monkeypatch):
    from pyg_setpool.ops.attend.gpu import launch

    def one_row_short(kernel, programs, first, *rest, **constants):
        start(kernel, programs, first.flatten()[:-1], *rest, **constants)

    pool, x, start = PMAAggregation(2), torch.randn(5, 2), launch.start
    with use_backend("triton"):
        pool(x)
        monkeypatch.setattr(launch, "start", one_row_short)
        with pytest.raises(EmulatorError, match="outside of tensor argument 0"):
            pool(x)
