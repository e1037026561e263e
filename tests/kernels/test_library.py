"""Building and keeping the library, with a source so small that it compiles at once."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor

import jax
import pytest

from jaxrl_apdac.kernels import native as library
from jaxrl_apdac.kernels.choices import Kernels
from jaxrl_apdac.kernels.convolution import residual
from tests.kernels.comparing import assert_close, draw, needs_compiler, with_gradients

pytestmark = needs_compiler


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    folder = tmp_path / "source [1]"
    folder.mkdir()
    (folder / "calls.cc").write_text('#include "answer.h"\nextern "C" int answer() { return N; }')
    (folder / "answer.h").write_text("constexpr int N = 42;")
    monkeypatch.setattr(library, "_SOURCE", folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    return folder


def answer():
    return ctypes.CDLL(library.build()).answer()


def test_it_is_built_once_and_again_when_a_header_or_jaxlib_changes(source, monkeypatch):
    first = library.build()
    made = first.stat().st_mtime_ns
    assert (answer(), library.build().stat().st_mtime_ns) == (42, made)
    (source / "answer.h").write_text("constexpr int N = 43;")
    assert answer() == 43
    monkeypatch.setattr("jaxlib.version.__version__", "9.9")
    library.build()
    assert len(list(first.parent.iterdir())) == 3


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86 processors")
def test_machines_that_share_a_home_folder_each_get_their_own(source, tmp_path, monkeypatch):
    """The same command means another processor on each, as -march=native does."""
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\nexec c++ "$@" -march="$PROCESSOR"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    (source / "answer.h").write_text("#ifdef __AVX2__\nint N = 2;\n#else\nint N = 1;\n#endif")
    for processor, expected in (("haswell", 2), ("nehalem", 1), ("haswell", 2)):
        monkeypatch.setenv("PROCESSOR", processor)
        assert answer() == expected


@pytest.mark.parametrize(
    "damage", [lambda x: x[: len(x) // 2], lambda x: x[:-1] + b"?", lambda x: b""]
)
def test_a_damaged_library_is_built_again(damage):
    whole = library.build().read_bytes()
    library.build().write_bytes(damage(whole))
    assert library.build().read_bytes() == whole
    assert answer() == 42


def test_jobs_that_start_together_all_load_a_whole_library():
    with ThreadPoolExecutor(6) as jobs:
        assert [job.result() for job in [jobs.submit(answer) for _ in range(6)]] == [42] * 6
    assert list(library.build().parent.iterdir()) == [library.build()]


def test_a_compiler_that_dies_while_it_writes_leaves_nothing_to_load(tmp_path, monkeypatch):
    compiler = tmp_path / "compiler"
    compiler.write_text(
        '#!/bin/sh\nc++ "$@"\nfor last; do :; done\n'
        'case "$last" in *.so) truncate -s 100 "$last"; exit 1;; esac\n'
    )
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    with pytest.raises(OSError, match="failed: status 1"):
        library.build()
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("compiler", "no-such-compiler"), ("source", "#error broken"), ("cache", "Not a directory")],
)
def test_without_a_build_one_line_says_why_and_the_values_are_the_same(
    fault, cause, source, monkeypatch, caplog
):
    if fault == "compiler":
        monkeypatch.setenv("CXX", "no-such-compiler")
    elif fault == "source":
        (source / "answer.h").write_text("#error broken")
    else:
        monkeypatch.setenv("XDG_CACHE_HOME", str(source / "answer.h"))
    for name in ("_load", "_register"):
        fresh = library.cache(getattr(library, name).__wrapped__)
        monkeypatch.setattr(library, name, fresh)

    def block(kernels):
        return lambda x, *weights: residual(x, weights, weights, kernels)

    arrays = draw((2, 4, 4, 2), (3, 3, 2, 2), (2,))
    native, plain = block(Kernels.for_platform("cpu")), block(Kernels())
    assert_close(with_gradients(native, *arrays), with_gradients(plain, *arrays))
    assert "jaxrl_apdac_residual" not in jax.jit(native).lower(*arrays).as_text()
    assert not library.is_available()
    [line] = caplog.messages
    assert "could not be built" in line
    assert cause in line
    assert "\n" not in line
