"""Lists and streams a model's files from the Hugging Face Hub.

huggingface_hub supplies the login, the proxies and the HTTP client. Its own download functions
print bars and warnings, and start again from nothing after an interruption.
"""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from furca.core.errors import ModelNotFoundError
from furca.store.model_files import FOLDERS

_PART = r"\w(?:[\w.-]{0,94}\w)?"
_NAME = re.compile(rf"(?!.*(?:--|\.\.))(?:{_PART}/)?{_PART}", re.ASCII)
_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


class TransferError(ModelNotFoundError):
    """The connection or the Hub failed, so another attempt may succeed."""


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size_bytes: int
    checksum: str
    is_lfs: bool
    """Whether `checksum` is the SHA-256 of the content rather than the id of a Git blob."""


@dataclass(frozen=True)
class Revision:
    model: str
    commit: str
    files: dict[str, RemoteFile]


def is_hub_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def split_quant(name: str) -> tuple[str, str] | None:
    """The two halves of `owner/repo:QUANT`, the second in capitals."""
    repository, _, quant = name.partition(":")
    well_formed = "/" in repository and is_hub_name(repository) and is_hub_name(quant)
    return (repository, quant.upper()) if well_formed and "/" not in quant else None


def latest_revision(model: str, *, every_folder: bool = False) -> Revision:
    try:
        commit = _hash(_commit_served(model) or _get_json(model, f"api/models/{model}")["sha"])
        tree = f"api/models/{model}/tree/{commit}"
        entries = _get_json(model, tree)
        for folder in [entry["path"] for entry in entries if entry["type"] == "directory"]:
            if every_folder or folder in FOLDERS:
                entries += _get_json(model, f"{tree}/{quote(folder)}")
        files = [_remote_file(entry) for entry in entries if entry["type"] == "file"]
    except (KeyError, TypeError, ValueError):
        raise _not_the_hub(model) from None
    return Revision(model, commit, {file.name: file for file in files})


def stream_file(revision: Revision, file: RemoteFile, offset: int) -> Generator[bytes, None, None]:
    """The file's bytes from `offset` on."""
    url = f"{_endpoint()}/{revision.model}/resolve/{revision.commit}/{quote(file.name)}"
    headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"} if offset else {}
    with _request(revision.model, url, headers) as response:
        # A server may ignore the range and send everything.
        unwanted = 0 if response.status_code == 206 else offset
        for chunk in response.iter_bytes():
            yield chunk[unwanted:]
            unwanted = max(unwanted - len(chunk), 0)


def _commit_served(model: str) -> str | None:
    """The commit that the model's config.json comes from, if it has one that we may read.

    A caching mirror can keep a model's description long after the commit named in it is gone.
    """
    url = f"{_endpoint()}/{model}/resolve/main/config.json"
    try:
        with _request(model, url, {}, method="HEAD") as response:
            commits = [step.headers.get("X-Repo-Commit") for step in (*response.history, response)]
    except TransferError:
        raise
    except ModelNotFoundError:
        return None
    return next(filter(None, commits), None)


def _remote_file(entry: dict[str, Any]) -> RemoteFile:
    is_lfs = bool(entry.get("lfs"))
    checksum = (entry["lfs"] if is_lfs else entry)["oid"]
    return RemoteFile(str(entry["path"]), int(entry["size"]), str(checksum), is_lfs)


def _hash(value: str) -> str:
    # A commit becomes the name of a folder.
    if not _HASH.fullmatch(value):
        raise ValueError(value)
    return value


def _get_json(model: str, route: str) -> Any:
    pages: list[Any] = []
    url = f"{_endpoint()}/{route}"
    # The token goes with each request, so a link to the next page must stay on the Hub.
    while url.startswith(f"{_endpoint()}/"):
        with _request(model, url, {}) as response:
            response.read()
        pages.append(response.json())
        url = response.links.get("next", {}).get("url", "")
    return pages[0] if len(pages) == 1 else [entry for page in pages for entry in page]


@contextmanager
def _request(model: str, url: str, headers: dict[str, str], method: str = "GET") -> Iterator[Any]:
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise ModelNotFoundError(
            f"Cannot download {model} while HF_HUB_OFFLINE is set. Unset it, or name a folder."
        )
    from huggingface_hub import constants, get_session

    headers = {"User-Agent": "furca", **headers, **_authorization()}
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    try:
        with get_session().stream(
            method, url, headers=headers, timeout=timeout, follow_redirects=True
        ) as response:
            if response.status_code not in (200, 206):
                raise _refusal(model, response.status_code, response.headers)
            yield response
    except ModelNotFoundError:
        raise
    # The HTTP library, and so its exceptions, differs between releases of huggingface_hub.
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise TransferError(
            f"Cannot download {model} from {_endpoint()}: {cause.rstrip('.')}. "
            "Check the network connection and try again."
        ) from error


def _authorization() -> dict[str, str]:
    from huggingface_hub import constants, get_token

    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    if not token:
        return {}
    # The HTTP library's complaint about a bad header would quote the secret.
    if not re.fullmatch(r"[!-~]+", token):
        raise ModelNotFoundError(f"The Hugging Face token is malformed. To replace it, {_LOG_IN}.")
    return {"Authorization": f"Bearer {token}"}


def _refusal(model: str, status: int, headers: Any) -> ModelNotFoundError:
    if headers.get("X-Error-Code") == "GatedRepo":
        return ModelNotFoundError(
            f"{model} is gated. Accept its terms at {_endpoint()}/{model}, then {_LOG_IN}."
        )
    if status == 401 and "Invalid credentials" in headers.get("X-Error-Message", ""):
        return ModelNotFoundError(
            f"Hugging Face refused your token for {model}. To replace it, {_LOG_IN}."
        )
    # The Hub answers alike for a private model and for one that does not exist.
    if status in (401, 403, 404):
        return ModelNotFoundError(
            f"{model} is neither a folder nor a model that you can see on Hugging Face. "
            f"Check the name; if the model is private, {_LOG_IN}."
        )
    if status == 429:
        return ModelNotFoundError(
            f"Hugging Face is limiting requests for {model}. Wait a few minutes, or {_LOG_IN}."
        )
    return TransferError(
        f"Cannot download {model}: {_endpoint()} answered with status {status}. Try again later."
    )


def _not_the_hub(model: str) -> ModelNotFoundError:
    return ModelNotFoundError(
        f"Cannot download {model}: {_endpoint()} did not answer as the Hugging Face Hub does. "
        "Check HF_ENDPOINT, and any proxy or sign-in page on this network."
    )


def _endpoint() -> str:
    from huggingface_hub import constants

    return (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
