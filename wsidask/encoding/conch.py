"""CONCH's image encoder (Lu et al. 2024), which neither timm nor transformers can build."""

from typing import Any, Self

import torch
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import nn

_HEAD_LENGTH, _POOLING_HEADS, _PATCH_PX = 64, 8, 16


class Conch(nn.Module):  # type: ignore[misc]
    """A vision transformer whose tokens one learned query pools. The parts have the checkpoint's names.

    Features are taken before the projection into the text's space, as the makers advise for images alone.
    """

    def __init__(self, side_px: int, token_length: int, depth: int, feature_length: int) -> None:
        super().__init__()
        heads = token_length // _HEAD_LENGTH
        self.trunk = VisionTransformer(
            side_px, _PATCH_PX, num_classes=0, embed_dim=token_length, depth=depth, num_heads=heads
        )
        pool = self.attn_pool_contrast = nn.Module()
        pool.query = nn.Parameter(torch.empty(1, feature_length))
        pool.ln_q, pool.ln_k = nn.LayerNorm(feature_length), nn.LayerNorm(token_length)
        pool.attn = nn.MultiheadAttention(
            feature_length, _POOLING_HEADS, kdim=token_length, vdim=token_length, batch_first=True
        )
        self.ln_contrast = nn.LayerNorm(feature_length)

    @classmethod
    def of(cls, checkpoint: dict[str, Any], side_px: int) -> Self:
        """The image encoder in a checkpoint, which also holds the text's encoder and decoder."""
        tensors = {name.removeprefix("visual."): tensor for name, tensor in checkpoint.items()}
        places, depth = tensors["trunk.pos_embed"], sum(name.endswith("attn.qkv.weight") for name in tensors)
        module = cls(side_px, places.shape[-1], depth, len(tensors["ln_contrast.weight"]))
        tensors["trunk.pos_embed"] = resample_abs_pos_embed(
            places, module.trunk.patch_embed.grid_size, interpolation="bilinear", antialias=False
        )
        module.load_state_dict({name: tensors[name] for name in module.state_dict()})
        return module

    def forward(self, pixels: Any) -> Any:
        pool = self.attn_pool_contrast
        tokens = pool.ln_k(self.trunk.forward_features(pixels))
        query = pool.ln_q(pool.query).expand(len(tokens), 1, -1)
        return self.ln_contrast(pool.attn(query, tokens, tokens, need_weights=False)[0][:, 0])
