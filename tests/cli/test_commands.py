import csv
import io
import json
import shutil
import subprocess
import sys

import pytest

import wsidask
from tests.support import run_cli, write_slides
from wsidask.cli.output import print_rows

HOSTILE = "=HYPERLINK(1)\x1b[2J[bold]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    write_slides(folder / "slides", range(3))
    (folder / "slides/junk.svs").write_text("not a slide")
    (folder / "cases.csv").write_text("slide,diagnosis\nslide-000,a\nslide-001,b\nslide-002,b\n")
    done = run_cli("index", "slides", "--store", "store", "--metadata", "cases.csv", cwd=folder)
    assert (done.returncode, done.stdout) == (3, ""), done.stderr
    assert "junk.svs failed" in done.stderr
    return folder


def test_json_and_nothing_else_goes_to_standard_output(folder):
    done = run_cli(
        "search", "store", "--slide", "slide-000", "--box", "0,0,256,256", "--format", "json", cwd=folder
    )
    expected = wsidask.open(folder / "store").search(slide="slide-000", box=(0, 0, 256, 256))
    assert json.loads(done.stdout) == expected.to_dicts() != []
    assert "similar cases: 2 b (weight " in done.stderr
    rows = json.loads(run_cli("slides", "store", "--format", "json", cwd=folder).stdout)
    assert list(rows[0]) == ["slide_id", "url", "state", "reason", "tiles", "mpp", "diagnosis"]
    assert [row["state"] for row in rows] == ["failed", "indexed", "indexed", "indexed"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("index nowhere --store store", "nowhere"),
        ("index slides --store slides", "is not a wsidask store"),
        ("status nowhere", "there is no store"),
        ("search store --image cases.csv --mpp 1", "not a slide"),
        ("search store --slide slide-000 --box 9000,0,256,256", "outside"),
        ("search store --slide slide-000 --where organ=lung", "organ"),
    ],
)
def test_an_error_is_one_line_that_names_the_cause(folder, arguments, cause):
    done = run_cli(*arguments.split(), cwd=folder)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    "arguments", ["search store", "search store --slide a --box 1,2", "remove store", "index"]
)
def test_wrong_usage_exits_with_2(arguments):
    assert run_cli(*arguments.split()).returncode == 2


def test_upkeep_from_the_command_line(folder, tmp_path):
    store = shutil.copytree(folder / "store", tmp_path / "store")
    (tmp_path / "amended.csv").write_text("slide;diagnosis\nslide-001;c\n")
    assert run_cli("metadata", store, tmp_path / "amended.csv").returncode == 0
    assert run_cli("remove", store, "slide-000").returncode == 0
    assert run_cli("refit", store).returncode == 0
    assert "compact after" in run_cli("compact", store).stderr
    assert "nothing removed or replaced is left" in run_cli("compact", store, "--now").stderr
    assert [row.diagnosis for row in wsidask.open(store).slides()] == [None, "c", "b"]
    assert json.loads(run_cli("status", store, "--format", "json").stdout)["fitted_on"] == 2
    assert run_cli("verify", store).returncode == 0
    lost = next(store.glob("segments/*/slide_keys/c.0"))
    lost.unlink()
    done = run_cli("verify", store)
    assert (done.returncode, done.stdout) == (1, f"{lost.relative_to(store)} is missing\n")


def test_text_stays_text(capsys):
    rows = [{HOSTILE: HOSTILE, "number": -1.5}]
    print_rows(rows, list(rows[0]), "csv")
    inert = "'=HYPERLINK(1)\\x1b[2J[bold]"
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [[inert, "number"], [inert, "-1.5"]]
    print_rows(rows, list(rows[0]), "table")
    assert capsys.readouterr().out.count(inert[1:]) == 2
    print_rows(rows, list(rows[0]), "json")
    assert json.loads(capsys.readouterr().out) == rows


def test_help_and_a_local_search_import_only_what_they_need(folder):
    script = """
import sys, wsidask.cli
assert not {"numpy", "rich", "fsspec"} & sys.modules.keys()
assert wsidask.open("store").search(slide="slide-000.tiff", box=(0, 0, 256, 256))
assert not {"dask", "pandas", "zarr", "sklearn", "cv2"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


@pytest.mark.parametrize("command", [["slides"], ["slides", "--format", "csv"], ["status"]])
def test_a_reader_that_leaves_early_is_no_error(folder, command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-m", "wsidask", *command, "store"], cwd=folder, **pipes
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
