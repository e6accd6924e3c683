import os
import socket
import subprocess

import pytest

from rlcompopt.compilers.toolchain import install_once


def test_two_first_uses_at_once_install_one_working_toolchain(command, tmp_path):
    environment = os.environ | {"RLCOMPOPT_CACHE": str(tmp_path / "a cache")}
    racing = [
        subprocess.Popen([*command, "toolchain", "clang"], env=environment, stdout=-1, stderr=-1, text=True)
        for _ in range(2)
    ]
    (first, said), (second, also_said) = (process.communicate() for process in racing)
    assert first == second
    assert (said + also_said).count("Installing llvm-22") == 1
    assert "version 22" in subprocess.check_output([first.strip(), "--version"], text=True)


def test_offline_is_explained(command, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        channel = f"http://127.0.0.1:{closed.getsockname()[1]}/channel"
        environment = os.environ | {"RLCOMPOPT_CACHE": str(tmp_path), "RLCOMPOPT_CONDA_CHANNEL": channel}
        done = subprocess.run([*command, "toolchain", "clang"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "offline" in done.stderr and "Traceback" not in done.stderr


def test_an_interrupted_installation_is_done_again(tmp_path):
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install_once(tmp_path / "tool", interrupted)
    install_once(tmp_path / "tool", lambda folder: (folder / "whole").touch())
    install_once(tmp_path / "tool", interrupted)
    assert [path.name for path in (tmp_path / "tool").glob("[a-z]*")] == ["whole"]


def test_a_setting_names_another_llvm(llvm, command, samples, tmp_path):
    environment = os.environ | {"RLCOMPOPT_CACHE": str(tmp_path), "RLCOMPOPT_LLVM": str(llvm.tool("clang").parents[1])}
    subprocess.run([*command, "replay", samples["matrix"]], env=environment, check=True)
    assert not any(tmp_path.iterdir())
