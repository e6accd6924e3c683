"""Select lld for the links that the system's linker cannot do. All others keep clang's choice."""

import os
from itertools import pairwise

_STOPS_BEFORE_LINK = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"}
# For a command that turns out not to link, such as one that precompiles a header.
_USE_LLD = ["--start-no-unused-arguments", "-fuse-ld=lld", "--end-no-unused-arguments"]


def uses_lto(flags: list[str]) -> bool:
    settings = [flag for flag in flags if flag in ("-flto", "-fno-lto") or flag.startswith("-flto=")]
    return settings[-1:] not in ([], ["-fno-lto"])


def _lacks_cross_linker(clang: str, flags: list[str], environment: dict[bytes, bytes]) -> bool:
    """Whether the target is another architecture, for which clang finds only the host's `ld`."""
    triples = [
        value if option == "-target" else value.removeprefix("--target=")
        for option, value in pairwise(["", *flags])
        if option == "-target" or value.startswith("--target=")
    ]
    # The host's ld links 32-bit x86 too.
    if not triples or triples[-1].startswith((os.uname().machine, "i386", "i486", "i586", "i686")):
        return False
    import shutil
    import subprocess

    # Only the flags that locate programs: another could name a pipe, which can be read once.
    options = ("-B", "--prefix", "--gcc-", "--sysroot", "-ccc-")
    search_flags = [value for option, value in pairwise(["", *flags]) if value.startswith(options) or option in options]
    command = [clang, f"--target={triples[-1]}", *search_flags, "-print-prog-name=ld"]
    linker = os.fsdecode(subprocess.run(command, capture_output=True, env=environment).stdout).strip()
    return linker in ("ld", shutil.which("ld"))


def choose_linker_flags(clang: str, flags: list[str], environment: dict[bytes, bytes]) -> list[str]:
    """Flags to put before the user's. GNU ld needs the LLVMgold plugin for LTO, which the toolchain lacks."""
    if any(flag in _STOPS_BEFORE_LINK or flag.startswith(("-fuse-ld=", "--ld-path=")) for flag in flags):
        return []
    return _USE_LLD if uses_lto(flags) or _lacks_cross_linker(clang, flags, environment) else []
