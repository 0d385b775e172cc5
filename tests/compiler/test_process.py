"""Compiled code as a guest in its process: threads, signals, fork, imports and the floating-point mode."""

import io
import mmap
import os
import platform
import re
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.runtime import threads

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, affinity or /proc")
several_cores = pytest.mark.skipif(threads.thread_count() < 2, reason="needs two cores")


def make_step(seed):
    """A training step with random draws, large enough to be shared among threads."""
    mg.seed(seed)
    w = mg.Tensor(mg.random.normal(0, 0.1, (200, 150), np.float32), requires_grad=True)

    def step(target):
        w.grad = None
        loss = mg.mean_square(mg.tanh(mg.random.uniform(-1, 1, (96, 200), np.float32) @ w) - target)
        loss.backward()
        w.data -= w.grad
        return loss

    return w, mg.jit(step)


def train(seed, steps=40):
    w, step = make_step(seed)
    losses = [step.scan(np.float32([0.5, 0.25])).numpy().tobytes() for _ in range(steps // 2)]
    return losses, w.numpy().tobytes()


def run(source, **environment):
    """In a process of its own, where what is imported, started or signalled can be seen."""
    prelude = "import os, sys, threading, time\nimport numpy as np\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
    settings = {"env": {**os.environ, **environment}, "cwd": Path(__file__).parents[2], "timeout": 120}
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_same_seed_gives_the_same_bits_alone_or_in_two_threads():
    alone = [train(seed) for seed in (0, 1)]
    assert alone[0] == train(0) != alone[1]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, [0, 1, 0, 1])) == alone * 2


@several_cores
def test_threads_that_start_the_first_pool_at_once_both_finish():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        from minigrad.compiler.codegen import task_queues
        from tests.compiler.test_process import train

        together, write = threading.Barrier(2), task_queues.queues_text
        task_queues.queues_text = lambda target: (together.wait(), write(target))[1]
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(train, [0, 0])
        assert first == second
    """)


def test_two_threads_can_call_one_function():
    double = mg.jit(lambda x: x * 2)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda i: double(np.full(5000, i)).max().item(), range(300))) == list(range(0, 600, 2))


def set_quota(monkeypatch, content):
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        "builtins.open", lambda path, *a, **k: io.StringIO(content) if path == quota else real_open(path, *a, **k)
    )


@linux
@pytest.mark.parametrize(("quota", "expected"), [("200000 100000", 2), ("50000 100000", 1), ("max 100000", 8)])
def test_the_thread_count_follows_a_containers_quota(monkeypatch, quota, expected):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    set_quota(monkeypatch, quota)
    assert threads.thread_count() == expected


@linux
def test_the_thread_count_follows_affinity_and_the_environment(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5})
    set_quota(monkeypatch, "max 100000")
    for asked, expected in ("", 3), ("2", 2), ("2,1", 2), ("64", 3), ("0", 1), ("many", 3):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert threads.thread_count() == expected


@linux
@several_cores
def test_workers_start_only_if_allowed_sleep_when_idle_and_survive_fork():
    run("""
        from tests.compiler.test_process import make_step, train

        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cores)])
        train(0, 2)
        os.sched_setaffinity(0, cores)
        os.environ["OMP_NUM_THREADS"] = "1"
        train(0, 2)
        assert threading.active_count() == 1
        os.environ["OMP_NUM_THREADS"] = "2"
        w, step = make_step(0)
        step(np.float32(0))
        (worker,) = set(threading.enumerate()) - {threading.main_thread()}

        def state():
            return open(f"/proc/self/task/{worker.native_id}/stat").read().rpartition(")")[2].split()[0]

        while [time.sleep(0.01) or state() for _ in range(10)] != ["S"] * 10:
            pass  # a worker that never sleeps runs into the time limit

        reader, writer = os.pipe()
        child = os.fork()
        losses = step.scan(np.zeros(9, np.float32)).numpy().tobytes()
        if not child:
            os.write(writer, losses)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0 and os.read(reader, 100) == losses
    """)


@linux
def test_ctrl_c_stops_a_scan_between_steps():
    run("""
        import signal
        import minigrad as mg

        w, count, twin = mg.ones((128, 128)), mg.zeros(()), mg.zeros(())
        step = mg.jit(lambda x: (count.assign(count + x), w.assign(mg.tanh(w @ w)), twin.assign(twin + x)) and None)
        step.scan(np.zeros(1))
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            step.scan(np.ones(10**7))  # many minutes' work
        except KeyboardInterrupt:
            done = count.item()
        step.scan(np.ones(3))
        assert count.item() == twin.item() == done + 3 < 10**5
    """)


def test_importing_the_engine_loads_numpy_and_nothing_else():
    loaded = run("""
        before = set(sys.modules)
        import minigrad as mg

        mg.grad(mg.sin)(1)
        assert not {"minigrad.compiler", "minigrad.show"} & set(sys.modules)
        standard = sys.stdlib_module_names | {"_missing_stdlib_info"}  # which `traceback` loads on Python 3.15
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - standard - {"numpy"})
    """)
    assert loaded == "minigrad"


@pytest.mark.parametrize(
    ("damage", "remedy"),
    [
        ("sys.modules['llvmlite'] = None", "pip install llvmlite"),
        ("import llvmlite.binding; llvmlite.binding.llvm_version_info = (15, 0, 7)", "pip install --upgrade llvmlite"),
    ],
)
def test_with_no_llvmlite_or_an_old_one_jit_says_so_and_fit_trains_eagerly(damage, remedy):
    output = run(f"""
        {damage}
        import gophernet as gn, minigrad as mg

        count = mg.zeros(())
        try:
            mg.jit(lambda: count.assign(count + 1))()
        except mg.TraceError as error:
            print(error, count.item())
        model, x = gn.Linear(1, 1), np.ones((4, 1))
        history = gn.fit(model, x, x, loss=gn.MSELoss(), optimizer=gn.SGD(model.parameters(), lr=0.1), epochs=3)
        assert "llvmlite" in history.eager_reason and history.loss[-1] < history.loss[0]
    """)
    assert remedy in output and output.endswith(" 0.0")


def test_an_unknown_processor_level_is_refused(monkeypatch):
    remedy = "use one of sse2, avx2" if platform.machine().lower() in ("x86_64", "amd64") else "unset it"
    monkeypatch.setenv("MINIGRAD_CPU", "z80")
    with pytest.raises(ValueError, match=f"cannot run MINIGRAD_CPU=z80: {remedy}"):
        mg.jit(mg.sin)(np.ones(2))


def test_a_signal_handler_does_not_stop_a_trace_on_another_thread():
    earlier = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        with ThreadPoolExecutor(1) as pool:  # the main thread would postpone its handlers
            with_handler = pool.submit(train, 0, steps=2).result()
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert with_handler == train(0, steps=2)


@linux
@several_cores
def test_workers_are_kept_off_the_callers_core_and_the_caller_stays_free(monkeypatch):
    allowed, pool = os.sched_getaffinity(0), threads.Pool(2)
    for core in min(allowed), max(allowed):
        monkeypatch.setattr(threads, "_current_core", lambda core=core: core)
        pool._wake()
        assert os.sched_getaffinity(pool.worker_ids[0]) == allowed - {core}
        assert os.sched_getaffinity(0) == allowed


@linux
@several_cores
def test_green_threads_do_not_narrow_the_callers_affinity(monkeypatch):
    allowed, caller = os.sched_getaffinity(0), threading.get_native_id()
    monkeypatch.setattr(threading.Thread, "native_id", caller)  # as under gevent
    try:
        threads.Pool(2)._wake()
        assert os.sched_getaffinity(0) == allowed
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("nbytes", [100, (2 << 20) - 576, 5_000_000])
def test_memory_of_any_size_is_aligned_zeros_with_room_after_it(nbytes):
    memory = threads.aligned_zeros(nbytes, 320)
    assert len(memory) == nbytes + 64 and memory.base.nbytes >= nbytes + 256
    assert memory.ctypes.data % 64 == 0 and memory.flags.writeable and not memory.any()


def test_too_much_memory_raises_the_usual_error():
    with pytest.raises(MemoryError):
        threads.aligned_zeros(1 << 60)


@pytest.mark.parametrize("flag", [None, -1], ids=["unknown to Python", "refused by the kernel"])
def test_large_memory_needs_no_huge_pages(monkeypatch, flag):
    monkeypatch.setattr(mmap, "MADV_HUGEPAGE", flag, raising=False)
    if flag is None:
        monkeypatch.delattr(mmap, "MADV_HUGEPAGE")
    memory = threads.aligned_zeros(5_000_000)
    assert len(memory) == 5_000_064 and memory.ctypes.data % 64 == 0 and not memory.any()


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="an emulator ignores the advice")
def test_large_memory_is_private_and_its_short_tail_takes_no_huge_page():
    memory = threads.aligned_zeros(2 << 20, 320)
    mappings = re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text())
    head, tail = (
        next(flags.split() for start, stop, flags in mappings if int(start, 16) <= address < int(stop, 16))
        for address in (memory.ctypes.data, memory[-1:].ctypes.data)
    )
    assert "hg" in head and "nh" in tail and "sh" not in head
