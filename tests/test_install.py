import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full


def test_furca_runs_from_an_install_with_no_test_dependencies(smol_135m, tmp_path):
    def output(*command):
        result = subprocess.run(
            command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    programs = tmp_path / "venv" / "bin"
    output(sys.executable, "-m", "venv", "venv")
    output(programs / "pip", "install", Path(__file__).parents[1])
    assert "torch" not in output(programs / "pip", "freeze")

    ask = (programs / "furca", "run", "What is the capital of France?", "-m", smol_135m)
    assert "Paris" in output(*ask, "--temperature", "0")
    (tmp_path / "schema.json").write_text('{"enum": ["Paris"]}')
    assert output(*ask, "--schema", "schema.json") == '"Paris"\n'
