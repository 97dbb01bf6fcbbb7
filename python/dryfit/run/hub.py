"""Takes only the headers of weights from the Hub, and gives nothing to it."""

from __future__ import annotations

import inspect
from typing import Any

from dryfit.run import channel
from dryfit.run.patches import Function, after_import, around

LARGEST_HEADER = 100_000_000  # as safetensors has it
SECONDS_TO_ANSWER = 30
UPLOADS = (
    "create_commit",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
    "preupload_lfs_files",
)


def _first_bytes(url: str, headers: dict[str, str], count: int) -> bytes:
    import urllib.request

    request = urllib.request.Request(url, headers={"Range": f"bytes=0-{count - 1}"})
    for name, value in headers.items():
        request.add_unredirected_header(name, value)  # the token must not follow a redirect
    with urllib.request.urlopen(request, timeout=SECONDS_TO_ANSWER) as response:
        return bytes(response.read(count))


@after_import("huggingface_hub.file_download")
def _download_headers(module: Any) -> None:
    @around(module, "_download_to_tmp_and_move")
    def download(original: Function, *args: Any, **kwargs: Any) -> Any:
        asked = inspect.signature(original).bind(*args, **kwargs).arguments
        url, headers, name = asked["url_to_download"], asked["headers"], asked["filename"]
        if not name.endswith(".safetensors"):
            return original(*args, **kwargs)
        channel.progress(f"fetching the header of {name}")
        length = int.from_bytes(_first_bytes(url, headers, 8), "little")
        if length > LARGEST_HEADER:
            raise OSError(f"{name} on the Hub is not a safetensors file")
        header = _first_bytes(url, headers, 8 + length)
        with open(asked["destination_path"], "wb") as hollow:
            hollow.write(header)
            hollow.truncate(asked["expected_size"])
        return None


@after_import("huggingface_hub.hf_api")
def _pretend_to_upload(module: Any) -> None:
    def create_repo(self: Any, repo_id: str, **_: Any) -> Any:
        channel.note("blocked", "the Hub")
        return module.RepoUrl(f"{self.endpoint}/{repo_id}", endpoint=self.endpoint)

    def upload(self: Any, *_: Any, run_as_future: bool = False, **__: Any) -> Any:
        channel.note("blocked", "the Hub")
        url = f"{module.constants.ENDPOINT}/dryfit/dry-run/commit/0"
        commit = module.CommitInfo(url, commit_message="", commit_description="", oid="0")
        return self.run_as_future(lambda: commit) if run_as_future else commit

    for name in ("create_repo", *UPLOADS):
        setattr(module.HfApi, name, create_repo if name == "create_repo" else upload)
        setattr(module, name, getattr(module.api, name))


@after_import("transformers.utils.hub")
def _skip_the_model_card(module: Any) -> None:
    # It would be looked for in a repository that was never made.
    module.create_and_tag_model_card = lambda *_, **__: module.ModelCard("---\n{}\n---\n")
