import hashlib
import sys

import pytest

from furca.jobs.blocks import load_block
from furca.jobs.errors import JobError
from tests.jobs.blocks.support import context, failure, load, module, run, saying

VALID = module("(unreachable)")


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("a.py", "x = 1\ndef (", "a.py, line 2"),
        ("a.py", "def f():\n    yield 1", "yield"),
        ("a.py", "#" * 1_000_001, "over 1.0 MB"),
        ("a.js", "", ".py, .wasm or .wat"),
        ("a.wasm", VALID, "not a WebAssembly module"),
        ("a.wasm", "\0asm\1\0\0\0junk", "not a WebAssembly module"),
        ("a.wat", "(module", "not a WebAssembly module"),
        ("a.wat", '(module (import "env" "now" (func)))', "imports env.now"),
        ("a.wat", VALID.replace("_v1_", "_v2_"), "version 2"),
        ("a.wat", VALID.replace("result i64", "result i32"), "furca_v1_step(i32, i32) -> i64"),
        ("a.wat", VALID.replace('"memory"', '"heap"'), "export its memory"),
        ("a.wat", module("(unreachable)", extra="(memory 1)"), "multiple memories"),
    ],
    ids=range(12),
)
def test_a_block_that_cannot_run_is_refused_by_name(name, source, cause, tmp_path):
    with pytest.raises(JobError) as caught:
        load(tmp_path, source, name)
    assert caught.value.code == "invalid_spec"
    assert cause in caught.value.message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(JobError, match=r"no file .*gone\.py"):
        load_block(tmp_path / "gone.py")


@pytest.mark.parametrize(
    "source",
    ["1 / 0", module("(unreachable)", extra="(func $first (unreachable)) (start $first)")],
    ids=["script", "module"],
)
def test_loading_runs_none_of_it(source, tmp_path):
    assert load(tmp_path, source).digest == hashlib.sha256(source.encode()).hexdigest()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_script_as_windows_saves_it_runs(encoding, tmp_path):
    source = '"""A note."""\r\nfrom __future__ import annotations\r\ndone("""é\r\n""")\r\n'
    (tmp_path / "a.py").write_bytes(source.encode(encoding))
    block = load_block(tmp_path / "a.py")
    assert block.run(context(tmp_path)) == "é\n"
    block.close()


@pytest.mark.parametrize(("library", "source"), [("pydantic_monty", ""), ("wasmtime", VALID)])
def test_a_missing_library_names_the_extra(library, source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(JobError, match=r'extra "jobs".*pip install.*wasmtime') as caught:
        load(tmp_path, source)
    assert caught.value.code == "unsupported"


def test_the_input_reaches_both_kinds_unchanged(tmp_path):
    value = {"text": 'é"\n😀\0', "numbers": [2**70, -0.5, None, True]}
    assert run(tmp_path, "done(input)", input=value) == value
    start = {"event": "start", "version": 1, "seed": 7, "input": value}
    assert run(tmp_path, saying(), input=value, seed=7) == start


def test_a_file_name_that_is_not_utf8_is_named_as_the_cause(tmp_path):
    error = failure(tmp_path, "done(input)", input=b"caf\xe9".decode(errors="surrogateescape"))
    assert (error.code, "not UTF-8" in error.message) == ("invalid_input", True)
