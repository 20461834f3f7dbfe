import json
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.encoding.tiles import batch
from wsidask.encoding import Model, folders, foundation, weights
from wsidask.encoding.cards import CARDS, Card, find_card
from wsidask.errors import InputError, StoreError
from wsidask.recipe import Recipe

HAS_EXTRA = all(map(find_spec, ("torch", "timm", "transformers")))
needs_extra = pytest.mark.skipif(not HAS_EXTRA, reason="the models extra is not installed")
TILES = batch(96, 3)
PICTURES = [Image.fromarray(tile) for tile in TILES]


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setattr(foundation, "_loaded", {})
    monkeypatch.delenv(weights.VARIABLE, raising=False)
    monkeypatch.setenv(foundation.PRECISION_VARIABLE, "float32")


def create(encoder):
    return Model.create(Recipe(tile_px=96, encoder=str(encoder)))


def assert_near(features, expected):
    """Tensors are resized a little differently from Pillow's pictures."""
    expected = expected.detach().flatten(1).numpy()
    assert features.shape == expected.shape
    assert np.linalg.norm(features - expected) < 0.05 * np.linalg.norm(expected)


@pytest.fixture
def vit(tmp_path):
    """A tiny classifier with random weights. Its checkpoint has no pooling layer."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ViTConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, patch_size=32
    )
    model = transformers.ViTForImageClassification(config).eval()
    model.save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor().save_pretrained(tmp_path / "vit")
    return tmp_path / "vit", model.vit


def test_names():
    assert find_card("UNI") is find_card("hf:mahmoodlab/uni") is CARDS["uni"]
    assert find_card("timm:resnet18.a1_in1k") == find_card("timm/resnet18.a1_in1k")
    assert find_card("hf:facebook/dinov2-small") == Card("facebook/dinov2-small")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(foundation, "find_spec", lambda package: package != "timm")
    with pytest.raises(InputError, match=r"needs timm; install wsidask's `models` extra"):
        create("phikon")


def test_the_checksum_covers_the_weights_that_are_read_and_the_configuration(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        folders.checksum(tmp_path, Card(""))
    (tmp_path / "config.json").write_text("0")
    with pytest.raises(InputError, match=r"no model\.safetensors or pytorch_model\.bin"):
        folders.checksum(tmp_path, Card(""))
    found = []
    read = "pytorch_model.bin", "model.safetensors", "config.json", "preprocessor_config.json"
    for number, name in enumerate([*read, "README.md", "pytorch_model.bin"], 1):
        (tmp_path / name).write_text(str(number))
        found.append(folders.checksum(tmp_path, Card("")))
    assert len(set(found[:4])) == 4
    assert len(set(found[3:])) == 1


@needs_extra
def test_resnet_from_the_hub_gives_timms_features():
    import timm
    import torch

    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    model = create("timm/resnet18.a1_in1k")
    assert_near(model.features(TILES), reference(torch.stack([transform(p) for p in PICTURES])))
    assert create("timm:resnet18").settings == model.settings


@needs_extra
def test_dinov2_from_the_hub_gives_its_own_features_and_then_needs_no_hub(monkeypatch):
    import huggingface_hub
    from transformers import AutoImageProcessor, AutoModel

    name = "facebook/dinov2-small"
    pixels = AutoImageProcessor.from_pretrained(name)(PICTURES, return_tensors="pt")
    expected, model = AutoModel.from_pretrained(name)(**pixels).pooler_output, create(name)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    features = model.features(TILES)
    assert_near(features, expected)
    with ThreadPoolExecutor(3) as threads:
        assert np.array_equal(np.concatenate(list(threads.map(model.features, TILES[:, None]))), features)


@needs_extra
def test_a_folder_is_loaded_once_and_its_random_pooler_is_not_used(vit):
    import transformers

    folder, reference = vit
    pixels = transformers.ViTImageProcessor()(PICTURES, return_tensors="pt")
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda model: model.features(TILES), [create(folder) for _ in range(3)]))
    assert_near(found[2], reference(**pixels).last_hidden_state[:, 0])
    assert len(foundation._loaded) == 1
    assert create(folder).features(TILES[:0]).shape == (0, 16)


@needs_extra
def test_a_folder_given_by_its_bare_name_serves_in_any_directory(vit, monkeypatch):
    monkeypatch.chdir(vit[0].parent)
    model = create(vit[0].name)
    monkeypatch.chdir(vit[0])
    assert replace(model).features(TILES).shape == (len(TILES), 16)


@needs_extra
def test_a_copy_elsewhere_serves_only_if_its_checksum_matches(vit, tmp_path, monkeypatch):
    model = create(vit[0])
    features = model.features(TILES)
    copy = Path(shutil.move(vit[0], tmp_path / "copy"))
    foundation._loaded.clear()
    with pytest.raises(InputError, match=weights.VARIABLE):
        replace(model).features(TILES)
    monkeypatch.setenv(weights.VARIABLE, str(copy))
    assert np.array_equal(replace(model).features(TILES), features)
    foundation._loaded.clear()
    content = (copy / "model.safetensors").read_bytes()
    (copy / "model.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(StoreError, match="not those that this store was made with"):
        replace(model).features(TILES)


@needs_extra
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModel": "own.M"}},
            "cannot be loaded",
        ),
        ({"attn_implementation": "someone/kernel"}, "asks for code"),
        ({"num_hidden_layers": 2}, "its weights lack"),
    ],
)
def test_models_that_need_code_or_lack_weights_are_refused(vit, change, cause):
    config = vit[0] / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    (vit[0] / "own.py").write_text(f"open({str(vit[0] / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match=cause):
        create(vit[0]).features(TILES)
    assert not (vit[0] / "ran").exists()


@needs_extra
def test_a_missing_folder_is_not_sought_on_the_hub(tmp_path):
    with pytest.raises(InputError, match="neither a folder nor"):
        create(tmp_path / "missing")


@needs_extra
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_real_tissue_and_glass_in_8_bits_keep_a_cosine_of_099_whatever_the_batch(data, monkeypatch, name):
    fields = sorted(data.glob("fields/*/*"))[::16]
    tiles = np.array(
        [Image.open(field).convert("RGB").resize((96, 96), box=(0, 0, 512, 512)) for field in fields]
    )
    tiles = np.concatenate([tiles, np.full_like(tiles[:1], 240)])
    plain = create(name).features(tiles)
    monkeypatch.delenv(foundation.PRECISION_VARIABLE)
    model = create(name)
    quick = model.features(tiles)
    cosines = (plain * quick).sum(1) / np.linalg.norm(plain, axis=1) / np.linalg.norm(quick, axis=1)
    assert cosines.min() >= 0.99
    assert platform.machine() != "x86_64" or not np.array_equal(plain, quick)
    with ThreadPoolExecutor(3) as threads:
        assert np.array_equal(np.concatenate(list(threads.map(model.features, tiles[:, None]))), quick)
    older = {name: value for name, value in model.settings.items() if name != "cpu_precision"}
    assert np.array_equal(replace(model, settings=older).features(tiles), plain)
