"""The docs' Python and shell examples run, in the demo's folder, with a snapshot and annotations added.

A comment `<!-- not run: why -->` on the line above an example exempts it.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import wsidask
from tests.evaluation.archives import annotate
from tests.support import run_cli, running_cluster

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: .+ -->\n)?```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples(page):
    found = EXAMPLE.finditer(page.read_text())
    return [(example[2], example[3]) for example in found if not example[1]]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    done = run_cli("demo", folder)
    assert done.returncode == 0, done.stderr
    archive = wsidask.open(folder / "archive.zarr")
    hit = archive.search(slide="synthetic-01.tiff", box=(1024, 768, 768, 768))[0]
    Image.fromarray(hit.pixels()).save(folder / "snapshot.png")
    annotate(folder / "marks", "synthetic-01", ("glands", 4, 2, 8, 6), ("stroma", 1, 3, 2, 5))
    return folder, done


@pytest.fixture(scope="module")
def scheduler(demo, s3_endpoint, tmp_path_factory):
    """The examples' cluster, and their buckets `slides` and `search`."""
    import s3fs

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        s3fs.S3FileSystem.clear_instance_cache()
        fs = s3fs.S3FileSystem()
        fs.mkdir("slides"), fs.mkdir("search")
        for slide in sorted(demo[0].glob("slides/*"))[:3]:
            fs.put_file(str(slide), f"slides/{slide.name}")
        with running_cluster(tmp_path_factory.mktemp("cluster"), workers=1) as cluster:
            wsidask.index("s3://slides", "s3://search/archive.zarr", client=cluster.client)
            yield cluster.address
    s3fs.S3FileSystem.clear_instance_cache()


def test_the_demo_finds_its_own_kind_of_tissue_and_says_that_it_is_synthetic(demo):
    folder, done = demo
    assert "synthetic slides" in done.stderr
    assert all("adenoma (synthetic)" in line for line in done.stdout.splitlines()[1:4])
    assert "<img" in (folder / "report.html").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, demo, scheduler, tmp_path, monkeypatch):
    # The store names the slides by their place, so each page gets its copy in that same place.
    folder, pristine = demo[0], shutil.copytree(demo[0], tmp_path / "pristine")
    monkeypatch.chdir(folder)
    names = {}
    try:
        for language, text in examples(page):
            text = text.replace("tcp://scheduler:8786", scheduler)
            if language == "python":
                exec(compile(text, str(page), "exec"), names)
            else:
                path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
                subprocess.run(["bash", "-ec", text], env=os.environ | {"PATH": path}, check=True)
    finally:
        monkeypatch.undo()
        shutil.rmtree(folder)
        shutil.move(pristine, folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]
