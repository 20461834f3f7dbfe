"""The script's BreakHis path, on drawn pictures under file names of the real fold format."""

import runpy
from pathlib import Path

import pytest
from PIL import Image

from wsidask.demo import draw_tissue
from wsidask.encoding import Model

SCRIPT = Path(__file__).parents[2] / "scripts" / "paper_experiments.py"
PATIENTS = {
    "SOB_B_A-14-22549AB": ("stroma", "train"),
    "SOB_B_A-14-22549G": ("stroma", "test"),
    "SOB_M_PC-14-12465": ("lymphoid", "train"),
    "SOB_M_PC-14-15704": ("lymphoid", "test"),
}


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.syspath_prepend(SCRIPT.parent)

    def script(folder, *options):
        monkeypatch.setattr("sys.argv", ["", str(folder), "--folds", str(folder / "dsfold1.txt"), *options])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr().out

    return script


@pytest.fixture(scope="module")
def breakhis(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("breakhis"), []
    for seed, (patient, (tissue, part)) in enumerate(PATIENTS.items()):
        (folder / patient / "40X").mkdir(parents=True)
        rgb = draw_tissue(tissue, 256, 128 * 15, seed)
        for number in range(15 if part == "train" else 2):
            name = f"{patient}-40-{number + 1:03}.png"
            Image.fromarray(rgb[128 * number :][:128]).save(folder / patient / "40X" / name)
            lines.append(f"{name}|40|1|{part}\r\n")
    (folder / "dsfold1.txt").write_text("".join(lines))
    return folder


def test_every_compared_method_beats_chance_on_two_unlike_tissues(run, breakhis):
    printed = run(breakhis, "--only", "compared")
    assert "BreakHis 40x: 34 images, 2 classes; 0 patients are on both sides" in printed
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("|")][2:]
    scores = {method: cell.split(" / ") for method, cell in rows}
    chance = scores.pop("chance")
    assert (len(scores), chance[1]) == (10, "0.500")
    assert all(mean_ap == "-" or float(mean_ap) > float(chance[0]) for mean_ap, _ in scores.values()), scores
    assert scores["SVM"] == scores["Softmax"] == ["-", "1.000"]


def test_counted_words_give_the_sift_encoders_features(breakhis, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from experiments import words

    paths = sorted(breakhis.rglob("*-001.png"))
    model = words.fit_vocabulary(Model.create(words.RECIPE), paths)
    grid = words.cells(paths[-1], model)
    assert words.describe(words.count(model, grid)[0]) == pytest.approx(model.features(grid[0]), abs=1e-3)


def test_a_missing_image_is_named(run, tmp_path):
    (tmp_path / "dsfold1.txt").write_text("SOB_B_A-14-22549AB-100-001.png|100|1|train\n")
    Image.new("RGB", (8, 8)).save(tmp_path / "other.png")
    with pytest.raises(SystemExit, match=r"lacks images that dsfold1.txt lists: SOB_B_A-14-22549AB-100-001"):
        run(tmp_path)
