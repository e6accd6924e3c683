import hashlib
import io
import json
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import gymnasium
import msgspec
import pytest

from rlcompopt import InputError, ToolchainError, archives
from rlcompopt.corpus import datasets
from rlcompopt.corpus.selection import select


@pytest.fixture
def serve(compilergym, samples, tmp_path, monkeypatch):
    """Put an archive on a local server in place of a data set's own, and keep the download out of the real cache."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("RLCOMPOPT_DATASET_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("COMPILER_GYM_SITE_DATA", str(tmp_path / "site"))
    monkeypatch.setattr(datasets.paths, "cache", partial(tmp_path.joinpath, "cache"))

    def publish(name, files, pinned=True):
        dataset = datasets.datasets()[name]
        path = tmp_path / dataset.url.rpartition("/")[2]
        with tarfile.open(path, "w:bz2") as archive:
            for file, contents in files.items():
                member = tarfile.TarInfo(f"{dataset.root}/{file}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
        if pinned:
            changed = msgspec.structs.replace(dataset, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
            monkeypatch.setitem(datasets.datasets(), name, changed)
        return path

    yield publish
    server.shutdown()
    server.server_close()


def test_a_data_set_is_downloaded_once(serve, compilergym, samples):
    bitcode = compilergym.read(samples["matrix"]).bitcode
    archive = serve("cbench-v1", {"crc32.bc": bitcode, "qsort.bc": bitcode})
    items = select(compilergym, "benchmark://cbench-v1")
    assert (items[0].name, items[0].suite) == ("benchmark://cbench-v1/crc32", "cbench-v1")
    archive.unlink()
    with gymnasium.make("rlcompopt/CompilerGym-v0", program="benchmark://cbench-v1/qsort") as env:
        assert env.reset()[1]["size"] > 100
    for missing in ("sha", "../../../secret"):
        with pytest.raises(InputError, match="has no program"):
            select(compilergym, f"benchmark://cbench-v1/{missing}")[0].load()


@pytest.mark.parametrize(
    ("name", "file", "text", "member"),
    [
        ("anghabench-v1", "a/b.c", b"int main() { return 0; }", "a/b"),
        ("chstone-v0", "motion/mpeg2.c", b"int main() { return 0; }", "motion"),
        ("poj104-v1", "1/2.txt", b"void main() { int a[MAX]; cin >> a[0]; /* \xb0\xa1 */ }", "1/2"),
    ],
)
def test_data_sets_of_sources_are_compiled(serve, compilergym, name, file, text, member):
    serve(name, {file: text})
    program = select(compilergym, f"benchmark://{name}/{member}")[0].load()
    assert "main" in [function.name for function in compilergym.functions(program)]


def test_bad_downloads_are_refused(serve, compilergym, tmp_path, monkeypatch):
    with pytest.raises(ToolchainError, match=r"cannot download.*404"):
        select(compilergym, "benchmark://npb-v0")
    serve("npb-v0", {"1.bc": b"other"}, pinned=False)
    with pytest.raises(ToolchainError, match="pinned checksum"):
        select(compilergym, "benchmark://npb-v0")
    serve("npb-v0", {"../../../escaped": b""})
    with pytest.raises(ToolchainError, match="unpacked safely"):
        select(compilergym, "benchmark://npb-v0")
    assert not list(tmp_path.rglob("escaped"))
    serve("npb-v0", {"1.bc": bytes(2000)})
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ToolchainError, match="holds over"):
        select(compilergym, "benchmark://npb-v0")


def test_compilergyms_own_copy_and_the_papers_benchmark_set(serve, compilergym, samples, tmp_path):
    home = tmp_path / "site" / "llvm-v0" / "benchmark" / "blas-v0"
    (home / "contents" / "blas-v0").mkdir(parents=True)
    (home / ".extracted").touch()
    original = compilergym.read(samples["matrix"])
    (home / "contents" / "blas-v0" / "7.bc").write_bytes(original.bitcode)
    uris = ["benchmark://blas-v0/7", "generator://csmith-v0/3", "generator://llvm-stress-v0/3"]
    (tmp_path / "set.json").write_text(json.dumps({"name": "mine", "split": "test", "benchmarks": uris}))
    items = select(compilergym, tmp_path / "set.json")
    assert [item.load().name for item in items] == uris
    assert items[0].load().digest == original.digest
