"""Counting kernels and bytes in the text of a compiled program."""

from experiments.benchmark.compiled import ProgramCount
from experiments.benchmark.traffic import Kernel, count_kernels

PROGRAM = """HloModule example, is_scheduled=true

%picking (table: u8[1000,10], rows: s32[3]) -> bf16[3,10] {
  %table = u8[1000,10]{1,0} parameter(0)
  %view = u8[1000,1,10]{2,1,0} bitcast(%table)
  %rows = s32[3]{0} parameter(1)
  %picked = u8[3,10]{1,0} gather(%view, %rows), offset_dims={1}
  ROOT %wide = bf16[3,10]{1,0} convert(%picked)
}

%storing (all: f32[50,4], row: f32[1,4], at: s32[]) -> f32[50,4] {
  %all = f32[50,4]{1,0} parameter(0)
  %row = f32[1,4]{1,0} parameter(1)
  %at = s32[] parameter(2)
  ROOT %stored = f32[50,4]{1,0} dynamic-update-slice(%all, %row, %at, %at)
}

%body (held: (f32[50,4], f32[1,4], s32[])) -> f32[50,4] {
  %held = (f32[50,4]{1,0}, f32[1,4]{1,0}, s32[]) parameter(0)
  %a = f32[50,4]{1,0} get-tuple-element(%held), index=0
  %b = f32[1,4]{1,0} get-tuple-element(%held), index=1
  %c = s32[] get-tuple-element(%held), index=2
  %store = (f32[50,4]{1,0}, u32[]) fusion-start(%a, %b, %c), kind=kLoop, calls=%storing
  ROOT %done = f32[50,4]{1,0} fusion-done(%store)
}

%idle (flags: pred[7]) -> pred[7] {
  ROOT %flags = pred[7]{0} parameter(0)
}

%busy (flags.1: pred[7]) -> pred[7] {
  %flags.1 = pred[7]{0} parameter(0)
  ROOT %copy = pred[7]{0} copy(%flags.1)
}

ENTRY %main (frames: u8[1000,10], chosen: s32[3]) -> bf16[3,5] {
  %frames = u8[1000,10]{1,0} parameter(0)
  %chosen = s32[3]{0} parameter(1)
  %pick = bf16[3,10]{1,0} fusion(%frames, %chosen), kind=kLoop, calls=%picking
  %loop = f32[50,4]{1,0} while(%pick), body=%body, backend_config={"known_trip_count":{"n":"50"}}
  %either = pred[7]{0} conditional(%chosen), branch_computations={%idle, %busy}
  ROOT %conv = (bf16[3,5]{1,0}, u8[0]{0}) custom-call(%pick, %pick), custom_call_target="cudnn"
}
"""


def test_a_kernel_counts_the_rows_that_it_touches_as_often_as_it_runs():
    assert count_kernels(PROGRAM) == [
        Kernel("pick", 30 + 12 + 60, 1),  # three rows of the table, their numbers, and the output
        Kernel("store", 16 + 4 + 16, 50),  # one row and its place are read, and one row is written
        Kernel("copy", 7 + 7, 1),
        Kernel("cudnn", 60 + 30, 1),  # an array that is passed twice is read once
    ]


def test_a_kernel_takes_the_longer_of_its_traffic_and_its_launch():
    kernels = [Kernel("large", 27_000_000, 2), Kernel("small", 8, 3)]
    # 2 × 27 MB at 2.7 TB/s is 20 µs, and three launches are 6 µs.
    assert round(ProgramCount("step", 1, kernels, 0).least_seconds * 1e6, 6) == 26
