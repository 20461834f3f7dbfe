import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.encoding.tiles import batch
from wsidask.encoding import Model, foundation, weights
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


def test_the_checksum_covers_weights_and_configuration_and_refuses_pickles(tmp_path):
    with pytest.raises(InputError, match=r"no config\.json"):
        weights.checksum(tmp_path)
    for name in ("config.json", "pytorch_model.bin"):
        (tmp_path / name).write_text("0")
    with pytest.raises(InputError, match="pickled weights are not loaded"):
        weights.checksum(tmp_path)
    found = []
    for name in ("model.safetensors", "config.json", "preprocessor_config.json", "README.md"):
        (tmp_path / name).write_text("1")
        found.append(weights.checksum(tmp_path))
    assert len(set(found)) == 3
    assert found[-1] == found[-2]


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
def test_a_short_name_applies_its_cards_preprocessing_and_pooling(vit, monkeypatch):
    import torch

    monkeypatch.setenv(weights.VARIABLE, str(vit[0]))
    resized = np.array([picture.resize((224, 224), Image.BILINEAR) for picture in PICTURES])
    tokens = vit[1](torch.tensor(resized).permute(0, 3, 1, 2) / 127.5 - 1).last_hidden_state
    assert_near(create("midnight").features(TILES), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


@needs_extra
def test_virchow2s_card_builds_gated_layers_and_skips_the_registers(tmp_path, monkeypatch):
    import timm
    import torch
    from safetensors.torch import save_file

    shape = {
        "embed_dim": 16,
        "depth": 1,
        "num_heads": 2,
        "reg_tokens": 4,
        "global_pool": "",
        "num_classes": 0,
    }
    gated = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    reference = timm.create_model("vit_base_patch32_224", **shape, **gated).eval()
    config = {"architecture": "vit_base_patch32_224", "model_args": shape, "num_classes": 0}
    (tmp_path / "config.json").write_text(json.dumps(config | {"pretrained_cfg": reference.pretrained_cfg}))
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    tokens = reference(torch.stack([transform(picture) for picture in PICTURES]))
    monkeypatch.setenv(weights.VARIABLE, str(tmp_path))
    assert_near(create("virchow2").features(TILES), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))


@needs_extra
def test_padded_batches_give_a_row_a_tile(vit):
    from wsidask.encoding.networks import Network

    network = Network(vit[0], Card(""))
    alone, network.batch = network(TILES), 2
    assert np.allclose(network(TILES), alone, atol=1e-2)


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
