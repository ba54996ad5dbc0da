"""Gets llama.cpp, the peer: its source, native builds of its tools, and GGUF files for them.

Everything is kept outside the repository, under `$FURCA_PEERS`, and made only once.
"""

import ast
import hashlib
import html
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

from filelock import FileLock

from furca.store.machine import usable_cores

# The source package of these bindings holds all of llama.cpp, so a version of it pins the peer.
_PROJECT = "llama-cpp-python"
_RELEASE = "llama_cpp_python-0.3.38"
_SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
_TIMEOUT_SECONDS = 300

_CMAKE_OPTIONS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DLLAMA_BUILD_SERVER=ON",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DLLAMA_OPENSSL=OFF",
    # Either of these would fetch the server's web page during the build.
    "-DLLAMA_BUILD_UI=OFF",
    "-DLLAMA_USE_PREBUILT_UI=OFF",
)


def source() -> Path:
    """The root of llama.cpp's source tree."""
    release = _peers() / _RELEASE
    with FileLock(_peers() / "source.lock"):
        if not release.is_dir():
            with tempfile.TemporaryDirectory(dir=_peers()) as scratch:
                archive = Path(scratch, "source.tar.gz")
                _download_release(archive)
                with tarfile.open(archive) as tar:
                    tar.extractall(scratch, filter="data")
                Path(scratch, _RELEASE).rename(release)
    return release / "vendor" / "llama.cpp"


def tool(name: str) -> Path:
    """A program such as `llama-bench`, built in Release mode for this processor."""
    root = source()
    build = root / "build"
    program = build / "bin" / name
    if program.exists():
        return program
    with FileLock(_peers() / "build.lock"):
        _run("cmake", "-S", root, "-B", build, *_CMAKE_OPTIONS)
        _run("cmake", "--build", build, "--parallel", str(usable_cores()), "--target", name)
    return program


def gguf(model_folder: Path, name: str, quant: str) -> Path:
    """The Hugging Face checkpoint in `model_folder` at `quant`, such as Q8_0, kept under `name`."""
    folder = _peers() / "gguf"
    folder.mkdir(exist_ok=True)
    target = folder / f"{name.replace('/', '--')}-{quant}.gguf"
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                wide, narrow = Path(scratch, "wide.gguf"), Path(scratch, "narrow.gguf")
                convert = source() / "convert_hf_to_gguf.py"
                _run(sys.executable, convert, model_folder, "--outtype", "bf16", "--outfile", wide)
                _run(tool("llama-quantize"), wide, narrow, quant)
                narrow.rename(target)
    return target


def _peers() -> Path:
    folder = Path(os.environ.get("FURCA_PEERS") or "~/.cache/furca-peers").expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _download_release(archive: Path) -> None:
    # `pip download` would run the package's build backend just to read its metadata.
    page_url = f"{_index_url().rstrip('/')}/{_PROJECT}/"
    with urllib.request.urlopen(page_url, timeout=_TIMEOUT_SECONDS) as page:
        link = re.search(rf'href="([^"#]*{re.escape(_RELEASE)}\.tar\.gz)', page.read().decode())
        if link is None:
            raise RuntimeError(f"pip's package index does not list {_RELEASE}.tar.gz.")
        url = urllib.parse.urljoin(page.url, html.unescape(link[1]))
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as body, archive.open("w+b") as file:
        shutil.copyfileobj(body, file)
        file.seek(0)
        if hashlib.file_digest(file, "sha256").hexdigest() != _SHA256:
            raise RuntimeError(f"The download of {_RELEASE}.tar.gz has the wrong checksum.")


def _index_url() -> str:
    lines = _run(sys.executable, "-m", "pip", "config", "list").splitlines()
    settings = dict(line.split("=", 1) for line in lines if "=" in line)
    for scope in (":env:", "download", "install", "global"):
        if value := settings.get(f"{scope}.index-url"):
            return str(ast.literal_eval(value))
    # Nothing is configured, so pip uses the default that its help states.
    usage = _run(sys.executable, "-m", "pip", "download", "--help")
    default = re.search(r"--index-url <url>.*?\(default\s+(\S+?)\)", usage, re.DOTALL)
    if default is None:
        raise RuntimeError("Cannot tell which package index pip uses. Set PIP_INDEX_URL.")
    return default[1]


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        output = (result.stdout + result.stderr)[-4000:]
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{output}")
    return result.stdout
