"""submitit's pickles are kept where only the user can write."""

import os
import stat
import tempfile
from functools import partial
from pathlib import Path

import pytest

from rlcompopt.cli.job_directory import create_job_directory
from rlcompopt.cli.launch import launch
from rlcompopt.errors import InputError

LOCAL_LAUNCHER = ["hydra/launcher=submitit_local"]
OTHER_ID = 54321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="chown needs root")


@pytest.fixture
def public_directory():
    """Unlike tmp_path, other users can reach it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_pickles_are_written_below_a_private_directory(public_directory):
    output_directory = public_directory / "new" / "sweep"
    assert launch([partial(int, "7")], output_directory, LOCAL_LAUNCHER) == [7]
    pickles = list(public_directory.rglob("*.pkl"))
    assert pickles and all(path.is_relative_to(output_directory / ".submitit") for path in pickles)
    assert get_mode(output_directory / ".submitit") == 0o700


@pytest.mark.parametrize("name", [".", "sweep", "sweep/.submitit"])
@pytest.mark.parametrize(
    ("mode", "owner", "group"),
    [
        (0o777, -1, -1),
        pytest.param(0o775, -1, OTHER_ID, marks=needs_root),
        pytest.param(0o755, OTHER_ID, -1, marks=needs_root),
    ],
)
def test_a_directory_that_others_can_write_or_replace_is_refused(public_directory, name, mode, owner, group):
    (public_directory / "sweep" / ".submitit").mkdir(parents=True)
    os.chown(public_directory / name, owner, group)
    (public_directory / name).chmod(mode)
    with pytest.raises(InputError, match="submitit loads pickles"):
        launch([int], public_directory / "sweep", LOCAL_LAUNCHER)
    assert not list(public_directory.rglob("*.pkl"))


def test_an_overridden_submitit_folder_is_checked_too(public_directory, tmp_path):
    public_directory.chmod(0o777)
    with pytest.raises(InputError, match="other users can write"):
        launch([int], tmp_path, [*LOCAL_LAUNCHER, f"hydra.launcher.submitit_folder={public_directory}/%j"])


def test_a_sticky_parent_is_accepted_and_keeps_its_mode(public_directory):
    public_directory.chmod(0o1777)
    assert create_job_directory(public_directory / "%j") == public_directory / ".submitit" / "%j"
    assert (get_mode(public_directory), get_mode(public_directory / ".submitit")) == (0o1777, 0o700)


def test_an_existing_readable_directory_is_made_private_and_links_are_resolved(public_directory, tmp_path):
    (tmp_path / ".submitit").mkdir(mode=0o755)
    (public_directory / "link").symlink_to(tmp_path)
    assert create_job_directory(public_directory / "link" / ".submitit" / "%j") == tmp_path / ".submitit" / "%j"
    assert get_mode(tmp_path / ".submitit") == 0o700


def test_jobs_that_run_in_this_process_need_no_private_directory(public_directory):
    public_directory.chmod(0o777)
    assert launch([int], public_directory, []) == [0]
