"""The cache of machine code may save a compile, and may do nothing else."""

import hashlib
import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler import costs
from minigrad.compiler.runtime import disk_cache, executable

from ..engine.checks import assert_compiles, normal
from .test_process import run

posix = pytest.mark.skipif(os.name != "posix", reason="uses owners and modes")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINIGRAD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Checks a function as if in a new process, and says whether it had to be compiled."""
    plans, make_plan = [], executable.make_plan
    monkeypatch.setattr(executable, "make_plan", lambda *args: plans.append(args) or make_plan(*args))

    def check(function=lambda x: mg.tanh(x @ x.T).cumsum(0) ** x[0, 0], shape=(5, 3), dtype=np.float64):
        executable.compile_graph.cache_clear()
        plans.clear()
        assert_compiles(function, np.abs(normal(*shape, dtype=dtype)))
        return bool(plans)

    return check


def test_the_same_graph_is_compiled_once_and_any_other_afresh(compiles, monkeypatch):
    assert [compiles(), compiles()] == [True, False]
    assert compiles(shape=(5, 4)) and compiles(dtype=np.float32)
    assert compiles(lambda x: x[1:3]) and compiles(lambda x: x[2:4])
    monkeypatch.setattr(executable.native, "version", lambda: "another")
    assert compiles()


def test_an_edit_to_a_source_outside_the_compiler_gives_a_new_entry(folder, tmp_path):
    numerics = shutil.copytree(Path(mg.__file__).parent, tmp_path / "minigrad") / "numerics.py"
    source = (
        f"sys.path.insert(0, {str(tmp_path)!r}); import minigrad as mg; print(mg.jit(mg.erf)(np.float32(3)).item())"
    )
    assert float(run(source)) == pytest.approx(math.erf(3))
    numerics.write_bytes(numerics.read_bytes() + b"ERF_LIMIT = 0.5\n")
    assert float(run(source)) == pytest.approx(math.erf(0.5))


def test_stored_code_calls_this_functions_own_callees(compiles):
    assert compiles(lambda x: x.cumsum(0))
    assert not compiles(lambda x: x.cumsum(1))


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:-99] + b"\xcc" * 99])
def test_a_damaged_entry_is_replaced(compiles, folder, damage):
    compiles()
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_anothers_name_is_not_run(compiles, folder):
    compiles(mg.exp), compiles(mg.tanh)
    first, second = folder.iterdir()
    first.rename(folder / "aside"), second.rename(first), (folder / "aside").rename(second)
    assert compiles(mg.exp) and compiles(mg.tanh)


@posix
def test_the_folder_is_private_and_is_ignored_if_it_is_not(compiles, folder, monkeypatch):
    compiles()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o770)
    assert compiles()
    folder.chmod(0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert compiles()


def test_a_cache_that_cannot_be_written_or_is_off_only_costs_a_compile(compiles, folder, monkeypatch):
    folder.write_text("a file in the folder's place")
    assert compiles() and compiles()
    folder.unlink()

    def read_only(*args):
        raise PermissionError

    monkeypatch.setattr(disk_cache.tempfile, "mkstemp", read_only)
    assert compiles() and compiles()
    monkeypatch.setenv("MINIGRAD_CACHE", "off")
    assert compiles() and not os.path.exists("off")


def test_the_least_recently_used_entries_go_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(costs, "CACHE_BYTES", 2500)
    folder.mkdir(0o700)
    (folder / "mine.code").write_bytes(bytes(5000))
    for key in "abac":
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        disk_cache.cached(key, lambda: bytes(1000))
    assert [len(disk_cache.cached(key, bytes)) for key in "acb"] == [1000, 1000, 0]
    assert (folder / "mine.code").exists()


def test_small_entries_seldom_trim_the_cache_and_yet_it_stays_near_its_limit(folder, monkeypatch):
    limit, sizes, trim = 64_000, [], disk_cache._trim

    def measure(folder):
        sizes.append(sum(path.stat().st_size for path in folder.iterdir()))
        trim(folder)

    monkeypatch.setattr(costs, "CACHE_BYTES", limit)
    monkeypatch.setattr(disk_cache, "_trim", measure)
    monkeypatch.setattr(disk_cache, "_COMPILER", hashlib.sha256())  # the same digests, whatever the source
    for key in range(400):
        disk_cache.cached(str(key), lambda: bytes(500))
    assert len(sizes) < 80  # one write in eight is expected to trim
    measure(folder)
    assert limit < max(sizes) < 1.5 * limit


def test_processes_that_fill_the_cache_at_once_leave_one_sound_entry(folder):
    source = "import minigrad as mg; print(mg.jit(lambda x: mg.exp(x).sum())(np.zeros(9)).item())"
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, [source] * 3)) == ["9.0"] * 3
    assert len(list(folder.iterdir())) == 1
    assert run("from minigrad.compiler.runtime import executable; del executable.make_plan; " + source) == "9.0"
