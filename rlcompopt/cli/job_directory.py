"""The directory for submitit's pickles. Whoever can write or replace it can run code as the user."""

import grp
import os
import pwd
import re
import stat
from itertools import takewhile
from pathlib import Path

from rlcompopt.errors import InputError

DIRECTORY_NAME = ".submitit"
# submitit replaces these with the job, task and array identifiers.
_PLACEHOLDER = re.compile("%[jtAa]")
_ADVICE = "submitit loads pickles from there, so choose an output directory that no other user can write"


def _is_private_group(group_id: int) -> bool:
    """Many systems give each user a group of the same name, and a umask of 002."""
    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(group_id)
    except KeyError:
        return False
    return group_id == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}


def _is_granted_to_others(status: os.stat_result, group_bit: int, other_bit: int) -> bool:
    return bool(status.st_mode & other_bit or (status.st_mode & group_bit and not _is_private_group(status.st_gid)))


def _is_writable_by_others(status: os.stat_result) -> bool:
    return _is_granted_to_others(status, stat.S_IWGRP, stat.S_IWOTH)


def _check_ancestors(directory: Path) -> None:
    for ancestor in reversed(directory.parents):
        status = ancestor.stat()
        if status.st_uid not in (0, os.geteuid()):
            raise InputError(f"user {status.st_uid} owns {ancestor}, and could replace {directory}; {_ADVICE}")
        # With the sticky bit, as on /tmp, others cannot rename or delete the user's entries.
        if _is_writable_by_others(status) and not status.st_mode & stat.S_ISVTX:
            raise InputError(
                f"other users can write {ancestor}, and could replace {directory}; {_ADVICE}, "
                f"or run: chmod go-w {ancestor}"
            )
        if not _is_granted_to_others(status, stat.S_IXGRP, stat.S_IXOTH):
            return


def _create_private_directory(directory: Path) -> Path:
    """Give `directory` mode 0700, and return its path without symbolic links, which others might redirect."""
    directory = directory.resolve()
    for path in reversed(directory.parents):
        if not path.exists():
            path.mkdir(mode=0o755, exist_ok=True)
    _check_ancestors(directory)
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or _is_writable_by_others(status):
        raise InputError(f"another user owns or can write {directory}; submitit loads pickles from there, so delete it")
    directory.chmod(0o700)
    return directory


def create_job_directory(template: Path) -> Path:
    """Return `template`, a submitit folder with placeholders such as %j, below a private `DIRECTORY_NAME`."""
    prefix = Path(*takewhile(lambda part: not _PLACEHOLDER.search(part), template.parts))
    # The prefix could be the home directory, whose mode must not change.
    directory = prefix if prefix.name == DIRECTORY_NAME else prefix / DIRECTORY_NAME
    return _create_private_directory(directory) / template.relative_to(prefix)
