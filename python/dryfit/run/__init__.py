"""The half of `dryfit run` that lives in the script's process.

It watches, and keeps the script from doing harm. It judges nothing: src/run/ reads its record.
This runs in every Python that the command starts, so it imports only what the script imports.
"""

import os


def start() -> None:
    if os.environ.get("LOCAL_RANK", "0") not in ("0", "-1", ""):
        os._exit(0)  # rank 0 stands for all

    from dryfit.run import hub, libraries, network, ranks  # noqa: F401 (each registers its patches)
    from dryfit.run.patches import after_import

    @after_import("torch")
    def watch(_: object) -> None:
        from dryfit.run import watcher

        watcher.start()
