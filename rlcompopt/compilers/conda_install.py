"""Install conda packages: NAME CHANNEL PREFIX PACKAGE... Prints the cause of a failure.

It is a process of its own, because nothing short of a kill stops rattler's threads.
"""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path


async def _install(name: str, channel: str, prefix: str, *packages: str) -> None:
    import rattler

    installed = [rattler.PrefixRecord.from_path(path) for path in Path(prefix, "conda-meta").glob("*.json")]
    # Inside the prefix, so that the next try removes what a kill has left.
    for leftover in Path(prefix).glob(".downloads*"):
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=".downloads", dir=prefix, ignore_cleanup_errors=True) as downloads:
        records = await rattler.solve(
            [channel],
            packages,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            pinned_packages=installed,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        installed_names = {record.name.normalized for record in installed}
        new_records = (record for record in records if record.name.normalized not in installed_names)
        megabytes = sum(record.size or 0 for record in new_records) // 10**6
        print(f"Installing {name} ({megabytes} MB to download) into {prefix}", file=sys.stderr, flush=True)
        await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=True)


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
