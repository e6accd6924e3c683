import json
import shlex

import pytest

from rlcompopt.cli.main import main


@pytest.fixture
def validate(capfd, tmp_path, monkeypatch):
    """Run the command in the test's folder, with time to spare for a loaded machine. Returns its report."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        capfd.readouterr()
        found = main(["validate", "--json", "-j2", "--run-seconds=60", *map(str, words)])
        output = capfd.readouterr()
        assert found == status, output
        return json.loads(output.out)

    return run


@pytest.fixture
def replay(validate):
    def run(finding):
        words = shlex.split(finding["replay"])
        assert words[:2] == ["rlcompopt", "validate"]
        (again,) = validate(*words[2:], status=1)["findings"]
        return again

    return run
