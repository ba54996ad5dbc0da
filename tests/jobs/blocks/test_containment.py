"""Blocks that misbehave end with the right code, and the host carries on."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from furca.jobs.errors import JobError
from tests.jobs.blocks.support import context, failure, load, module, run, saying

SPIN = "(loop $again (br $again)) (unreachable)"
GROW = "(loop $more (br_if $more (i32.ne (memory.grow {}) (i32.const -1))))"
SMALL = {"memory_bytes": 8_000_000, "output_bytes": 1000}

SCRIPTS = {
    "allocates": ("x = []\nwhile True: x.append(str(len(x)) * 999)", "memory_limit", "8.0 MB"),
    "catches_the_limit": (
        "try: 'a' * 10**10\nexcept BaseException: pass\ndone(1)",
        "memory_limit",
        "line 2",
    ),
    "result_unfolds": (
        "x = ['a' * 999]\nfor _ in range(60): x = [x, x]\ndone(x)",
        "memory_limit",
        "line 4",
    ),
    "raises": ("x = 1\nx / 0", "block_crashed", "line 3: ZeroDivisionError"),
    "recurses": ("def f(): f()\nf()", "block_crashed", "RecursionError"),
    "imports": ("import subprocess", "block_crashed", "No module named 'subprocess'"),
    "unknown_name": ("nothing()", "block_crashed", "'nothing' is not defined"),
    "forges_a_code": ("raise OSError('cancelled: x')", "block_crashed", "OSError"),
    "fails": ("try: fail('no total')\nexcept BaseException: done(1)", "block_failed", "no total"),
    "never_done": ("1", "invalid_output", "without calling done"),
    "function": ("done(lambda: 1)", "invalid_output", "not JSON"),
    "cycle": ("x = []\nx.append(x)\ndone(x)", "invalid_output", "not JSON"),
    "nan": ("done([float('nan')])", "invalid_output", "number"),
    "deep": ("x = []\nfor _ in range(500): x = [x]\ndone(x)", "invalid_command", "recursion"),
    "big_result": ("done('é' * 500)", "output_limit", "1,002 bytes"),
    "big_reason": ("fail('a' * 2000)", "output_limit", "reason"),
    "prints": ("while True: print('a' * 99)", "output_limit", "reported"),
    "raw_junk": ("_send([1])", "invalid_command", "not JSON"),
    "unknown_setting": ("infer('a', heat=1)", "invalid_command", "infer.heat"),
    "bad_share": ("progress(2)", "invalid_command", "fraction"),
    "builtin_open": ("open('block.py').read()", "denied", "open_file"),
    "environment": ("import os\ndone(os.getenv('HOME'))", "denied", "os.getenv"),
    "ungranted_file": ("open_file('block.py')", "denied", "read grants"),
}
MODULES = {
    "grows": (module(GROW.format("(i32.const 1)") + "(unreachable)"), "memory_limit", "8.0 MB"),
    "doubles": (module(GROW.format("(memory.size)") + "(unreachable)"), "memory_limit", "8.0 MB"),
    "starts_large": (module(SPIN).replace('y") 1', 'y") 200'), "memory_limit", "8.0 MB"),
    "cannot_alloc": (module(SPIN, alloc="(i32.const 0)"), "memory_limit", "8.0 MB"),
    "traps": (module("(unreachable)"), "block_crashed", "unreachable"),
    "wild_load": (module("(i64.load (i32.const -8))"), "block_crashed", "out of bounds"),
    "recurses": (
        module("(call $step (i32.const 0) (i32.const 0))"),
        "block_crashed",
        "stack exhausted",
    ),
    "huge_table": (module(SPIN, extra="(table 9000000 funcref)"), "block_crashed", "table"),
    "wild_command": (module("(i64.const -1)"), "invalid_command", "furca_v1_step gave"),
    "wild_alloc": (module(SPIN, alloc="(i32.const -4)"), "invalid_command", "furca_v1_alloc gave"),
    "huge_command": (
        module("(drop (memory.grow (i32.const 100))) (i64.const 6000000)"),
        "output_limit",
        "6.0 MB",
    ),
    "empty": (saying(b""), "invalid_command", "Invalid JSON"),
    "junk": (saying(b"\xff\x00"), "invalid_command", "Invalid JSON"),
    "half_a_character": (
        saying({"command": "done", "result": "\ud800"}),
        "invalid_command",
        "JSON",
    ),
    "unknown_command": (saying({"command": "run"}), "invalid_command", "'run'"),
    "stray_verdict": (saying({"command": "stop"}), "invalid_command", "token event"),
    "infinity": (saying(b'{"command":"done","result":1e999}'), "invalid_output", "number"),
    "fails": (saying({"command": "fail", "message": "no total"}), "block_failed", "no total"),
    "ungranted_file": (
        saying({"command": "open", "path": "block.wat"}, {"command": "fail"}),
        "denied",
        "read grants",
    ),
}
SPINNERS = {
    "script": "progress()\nwhile True:\n try:\n  while True: pass\n except BaseException: pass",
    "module": saying({"command": "progress"}, then=SPIN),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_bad_script_ends_with_its_code_and_the_block_runs_again(name, tmp_path):
    source, code, cause = SCRIPTS[name]
    with contextlib.closing(load(tmp_path, f"input and done(input)\n{source}")) as block:
        with pytest.raises(JobError) as caught:
            block.run(context(tmp_path, limits=SMALL))
        assert block.run(context(tmp_path, input="well")) == "well"
    assert caught.value.code == code
    assert cause in caught.value.message


@pytest.mark.parametrize("name", MODULES)
def test_a_bad_module_ends_with_its_code(name, tmp_path):
    source, code, cause = MODULES[name]
    error = failure(tmp_path, source, limits=SMALL)
    assert error.code == code
    assert cause in error.message


@pytest.mark.parametrize(
    "source",
    [
        *SPINNERS.values(),
        "while True: progress()",
        module(SPIN, extra="(func $first (loop $again (br $again))) (start $first)"),
        module(SPIN, alloc=SPIN),
    ],
    ids=[*SPINNERS, "commands", "start", "alloc"],
)
def test_a_block_that_spins_runs_out_of_time(source, tmp_path):
    assert failure(tmp_path, source, limits={"seconds": 0.1}).code == "time_limit"


@pytest.mark.parametrize("kind", SPINNERS)
def test_cancel_ends_one_run_and_no_other(kind, tmp_path):
    def start(**options):
        spinning = threading.Event()
        options["progress"] = lambda *_: spinning.set()
        future = threads.submit(block.run, context(tmp_path, **options))
        assert spinning.wait(60)
        return future

    first, second = threading.Event(), threading.Event()
    with (
        contextlib.closing(load(tmp_path, SPINNERS[kind])) as block,
        ThreadPoolExecutor() as threads,
    ):
        cancelled, other = start(cancelled=first), start(cancelled=second)
        first.set()
        assert cancelled.exception().code == "cancelled"
        assert not other.done()
        second.set()
        assert other.exception().code == "cancelled"


def test_a_killed_worker_is_replaced_and_close_leaves_none(tmp_path):
    before = set(psutil.Process().children())
    block = load(tmp_path, "while not input: pass\ndone(input)")
    with pytest.raises(JobError, match=r"limit of 0\.1 s"):
        block.run(context(tmp_path, limits={"seconds": 0.1}))
    for _ in range(2):
        assert block.run(context(tmp_path, input=1)) == 1
        workers = set(psutil.Process().children()) - before
        assert workers
        block.close()
        assert not psutil.wait_procs(workers, 30)[1]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "kill"])
def test_ctrl_c_does_not_fail_an_item_though_a_dead_worker_does(sent, tmp_path):
    before, unsent = set(psutil.Process().children()), [sent]

    def signal_once(*_):
        (worker,) = set(psutil.Process().children()) - before
        if unsent:
            worker.send_signal(unsent.pop())

    source = "progress()\ndone(1)"
    if sent == signal.SIGINT:
        assert run(tmp_path, source, progress=signal_once) == 1
    else:
        assert failure(tmp_path, source, progress=signal_once).code == "block_crashed"


def test_runs_at_once_share_no_state(tmp_path):
    source = "import json\ntry: seen += [input]\nexcept NameError: seen = [input]\ndone(seen)"
    with contextlib.closing(load(tmp_path, source)) as block, ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: block.run(context(tmp_path, input=n)), range(20))
        assert list(results) == [[n] for n in range(20)]


def test_a_scripts_chance_and_clock_depend_only_on_its_seed(tmp_path):
    source = "import random, time\ntime.sleep(999)\ndone([random.random(), time.time()])"
    first, again, other = (run(tmp_path, source, seed=seed) for seed in (1, 1, 2))
    assert first == again
    assert first[0] != other[0]


def test_printing_is_progress_and_never_reaches_the_hosts_output(tmp_path, capfd):
    seen = []
    source = "import sys\nprint('a', 1)\nprogress(0.5, 'half')\nprint(2, file=sys.stderr)\ndone(0)"
    run(tmp_path, source, progress=lambda *report: seen.append(report))
    assert seen == [(None, "a 1"), (0.5, "half"), (None, "2")]
    assert capfd.readouterr() == ("", "")
