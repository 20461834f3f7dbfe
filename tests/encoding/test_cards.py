"""Each card against its maker's instructions, on tiny models with random weights in the maker's files."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.encoding.tiles import batch
from wsidask.encoding import Model, foundation, recipe_defaults, weights
from wsidask.encoding.cards import CARDS, card_called
from wsidask.errors import InputError
from wsidask.recipe import Recipe

torch, timm, transformers = map(pytest.importorskip, ("torch", "timm", "transformers"))
TILES = batch(96, 3)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TINY = {"embed_dim": 16, "depth": 1, "num_heads": 2}
TINY_DINO = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 224}
GATED = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setattr(foundation, "_loaded", {})
    monkeypatch.delenv(weights.VARIABLE, raising=False)
    monkeypatch.setenv(foundation.PRECISION_VARIABLE, "float32")
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def create(encoder):
    return Model.create(Recipe(tile_px=96, encoder=str(encoder)))


def prepared(mean, deviation, resampling=Image.BILINEAR, resized=224, side=224):
    box = ((resized - side) // 2,) * 2 + ((resized + side) // 2,) * 2
    pictures = np.array([Image.fromarray(t).resize((resized,) * 2, resampling).crop(box) for t in TILES])
    return torch.tensor((pictures / 255 - mean) / deviation, dtype=torch.float32).permute(0, 3, 1, 2)


def assert_near(features, expected):
    assert features.shape == expected.shape
    assert np.linalg.norm(features - expected.numpy()) < 0.02 * np.linalg.norm(expected)


def shaken(module):
    """Registers, biases and layer scales begin near zero, where a mistake in them would not show."""
    for parameter in module.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    return module.eval()


def save_timm(folder, architecture, stated, **unstated):
    """As a pickle, with options that the configuration leaves to the model's card."""
    module = shaken(timm.create_model(architecture, num_classes=0, **stated, **unstated))
    trained = {"input_size": [3, 224, 224], "mean": IMAGENET[0], "std": IMAGENET[1], "crop_pct": 1.0}
    config = {"architecture": architecture, "model_args": stated, "pretrained_cfg": trained}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    torch.save(module.state_dict(), folder / "pytorch_model.bin")
    return module


def save_dino(folder, **config):
    module = shaken(transformers.Dinov2Model(transformers.Dinov2Config(**TINY_DINO | config)))
    module.save_pretrained(folder)
    return module


def test_other_tools_names_find_the_card():
    names = {"uni_v2": "uni2-h", "hoptimus0": "h-optimus-0", "mahmood/conch_v1": "conch", "UNI": "uni"}
    assert all(card_called(name) is CARDS[card] for name, card in names.items())
    assert card_called("conch_v15") is None


def test_a_pathology_model_brings_its_resolution_and_tile_size(tmp_path):
    (tmp_path / "UNI2-h").mkdir()
    assert recipe_defaults(str(tmp_path / "UNI2-h")) == {"tile_px": 256, "tile_mpp": 0.5}
    assert recipe_defaults("paige-ai/Virchow2") == {"tile_px": 224, "tile_mpp": 0.5}
    assert all(recipe_defaults(name)["tile_mpp"] == 0.5 for name in CARDS)
    assert recipe_defaults("texture") == recipe_defaults("facebook/dinov2-small") == {}


@pytest.mark.parametrize("registers", [0, 4])
def test_virchow_is_known_by_its_configuration_and_its_registers_are_skipped(tmp_path, registers):
    stated = TINY | {"embed_dim": 32, "mlp_ratio": 5.3375, "reg_tokens": registers, "global_pool": ""}
    module = save_timm(tmp_path / "copy", "vit_huge_patch14_224", stated, **GATED)
    tokens = module(prepared(*IMAGENET, Image.BICUBIC))
    expected = torch.cat([tokens[:, 0], tokens[:, 1 + registers :].mean(1)], 1)
    assert_near(create(tmp_path / "copy").features(TILES), expected)


def test_h0_mini_gives_its_class_token(tmp_path):
    stated = TINY | {"img_size": 224, "global_pool": ""}
    module = save_timm(tmp_path / "H0-mini", "vit_base_patch14_reg4_dinov2", stated, **GATED)
    assert_near(
        create(tmp_path / "H0-mini").features(TILES), module(prepared(*IMAGENET, Image.BICUBIC))[:, 0]
    )


def test_uni_keeps_the_layer_scales_that_its_configuration_leaves_out(tmp_path):
    module = save_timm(tmp_path / "uni", "vit_large_patch16_224", TINY, init_values=1e-5)
    assert_near(create(tmp_path / "uni").features(TILES), module(prepared(*IMAGENET)))


def test_gigapath_sees_the_centre_of_its_tile(tmp_path):
    stated = TINY | {"embed_dim": 24, "img_size": 224, "patch_size": 16}
    module = save_timm(tmp_path / "copy", "vit_giant_patch14_dinov2", stated)
    assert_near(create(tmp_path / "copy").features(TILES), module(prepared(*IMAGENET, Image.BICUBIC, 256)))


def test_midnight_gives_either_published_length(tmp_path):
    tokens = save_dino(tmp_path / "midnight")(prepared(0.5, 0.5)).last_hidden_state
    model = create(tmp_path / "midnight")
    assert_near(model.features(TILES), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))
    assert_near(model.noting({"feature_length": "16"}).features(TILES), tokens[:, 0])


def test_hibou_keeps_its_registers_and_runs_none_of_its_code(tmp_path):
    folder = tmp_path / "hibou-b"
    config = transformers.Dinov2WithRegistersConfig(**TINY_DINO, use_swiglu_ffn=True)
    module = shaken(transformers.Dinov2WithRegistersModel(config))
    module.save_pretrained(folder)
    shipped = {"model_type": "dinov2", "auto_map": {"AutoModel": "own.Model", "AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config.to_dict() | shipped))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    pixels = prepared((0.7068, 0.5755, 0.722), (0.195, 0.2316, 0.1816), Image.BICUBIC)
    assert_near(create(folder).features(TILES), module(pixels).pooler_output)
    assert not (tmp_path / "ran").exists()


def test_openmidnight_loads_from_a_checkpoint_with_dinov2s_names(tmp_path, monkeypatch):
    shape = TINY | {"embed_dim": 24, "img_size": 224}
    monkeypatch.setattr(foundation, "find_card", lambda _: replace(CARDS["openmidnight"], options=shape))
    module = shaken(timm.create_model("vit_giant_patch14_reg4_dinov2", **shape))
    tensors = {k.replace("fc1", "w12").replace("fc2", "w3"): v for k, v in module.state_dict().items()}
    first = torch.randn(1, 1, 24)
    tensors |= {
        "register_tokens": tensors.pop("reg_token"),
        "mask_token": torch.zeros(1, 24),
        "cls_token": tensors["cls_token"] - first,
        "pos_embed": torch.cat([first, tensors["pos_embed"]], 1),
    }
    torch.save(tensors, tmp_path / "teacher_checkpoint_load.pt")
    assert_near(create(tmp_path).features(TILES), module(prepared(*IMAGENET)))


def test_conch_pools_its_tokens_with_one_learned_query(tmp_path):
    trunk = shaken(timm.models.VisionTransformer(448, num_classes=0, embed_dim=64, depth=1, num_heads=1))
    attention = shaken(torch.nn.MultiheadAttention(16, 8, kdim=64, vdim=64))
    of_query, of_keys, last = (shaken(torch.nn.LayerNorm(length)) for length in (16, 64, 16))
    pool, query = "attn_pool_contrast", torch.randn(1, 16)
    parts = {"trunk": trunk, f"{pool}.attn": attention, f"{pool}.ln_q": of_query, f"{pool}.ln_k": of_keys}
    tensors = {f"visual.{pool}.query": query, "text.cls_emb": torch.zeros(4)}
    for name, part in (parts | {"ln_contrast": last}).items():
        tensors |= part.state_dict(prefix=f"visual.{name}.")
    (tmp_path / "CONCH").mkdir()
    torch.save(tensors, tmp_path / "CONCH/pytorch_model.bin")
    pixels = prepared((0.4815, 0.4578, 0.4082), (0.2686, 0.2613, 0.2758), Image.BICUBIC, 448, 448)
    tokens = of_keys(trunk.forward_features(pixels)).transpose(0, 1)
    expected = last(attention(of_query(query).expand(1, len(TILES), 16), tokens, tokens)[0][0])
    assert_near(create(tmp_path / "CONCH").features(TILES), expected)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, library):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    if library == "timm":
        save_timm(tmp_path / "midnight", "vit_large_patch16_224", TINY)
    else:
        transformers.Dinov2Config(**TINY_DINO).save_pretrained(tmp_path / "midnight")
    (tmp_path / "midnight/pytorch_model.bin").write_bytes(pickle.dumps({"cls_token": Opens()}, 2))
    with pytest.raises(InputError, match="more than tensors"):
        create(tmp_path / "midnight").features(TILES)
    assert not (tmp_path / "ran").exists()


def test_weights_that_the_configuration_has_no_place_for_are_refused(tmp_path):
    save_timm(tmp_path / "mine", "vit_large_patch16_224", TINY, qk_norm=True)
    with pytest.raises(InputError, match="no place for"):
        create(tmp_path / "mine").features(TILES)


@pytest.mark.parametrize(
    ("folder", "config", "name", "taken"),
    [
        ("phikon-v2", {"hidden_size": 1024}, "phikon-v2", True),
        ("weights/Phikon_v2", {"hidden_size": 1024}, "owkin/phikon-v2", True),
        ("copy", {"_name_or_path": "owkin/phikon-v2"}, "phikon-v2", True),
        ("dinov2-large", {"hidden_size": 1024}, "facebook/dinov2-large", True),
        ("copy", {"architecture": "resnet18", "pretrained_cfg": {"tag": "a1_in1k"}}, "timm:resnet18", True),
        ("dinov2-large", {"hidden_size": 1024}, "phikon-v2", False),
        ("copy", {"hidden_size": 1024}, "phikon-v2", False),
        ("phikon-v2", {"hidden_size": 384}, "phikon-v2", False),
        ("phikon-v2", {"hidden_size": 1024}, "facebook/dinov2-large", False),
        ("virchow", {"model_args": {"mlp_ratio": 5.3375, "reg_tokens": 4}}, "virchow", False),
    ],
)
def test_the_weights_variable_serves_only_the_model_that_it_holds(
    tmp_path, monkeypatch, folder, config, name, taken
):
    def offline(card, revision):
        raise InputError(f"cannot download {card.repository}")

    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "config.json").write_text(json.dumps(config))
    (tmp_path / folder / "model.safetensors").write_text("0")
    monkeypatch.setenv(weights.VARIABLE, str(tmp_path / folder.partition("/")[0]))
    monkeypatch.setattr(weights, "_download", offline)
    if taken:
        assert weights.find(weights.card_for(name), weights.pin(name)) == tmp_path / folder
    else:
        with pytest.raises(InputError, match="cannot download"):
            weights.pin(name)
