"""Which of a store's scales suits a query."""

import math
from collections.abc import Iterable

from wsidask.errors import InputError
from wsidask.recipe import MAX_ENLARGEMENT, Recipe

_NEARLY_A_TILE = 0.75


def suitable(recipes: Iterable[Recipe], mpp: float | None, side_um: float = math.inf) -> list[Recipe]:
    """The scales, given main first, for which a query has enough resolution; the most suitable first.

    Those whose tile its shorter side fills come first, by how near they are to the main one.
    The others follow from fine to coarse.
    """
    recipes = list(recipes)

    def unsuitability(recipe: Recipe) -> tuple[float, float]:
        shortfall = max(_NEARLY_A_TILE * tile_um(recipe) - side_um, 0)
        return shortfall, abs(math.log(recipe.tile_mpp / recipes[0].tile_mpp))

    return sorted((r for r in recipes if (mpp or 0) <= MAX_ENLARGEMENT * r.tile_mpp), key=unsuitability)


def tile_um(recipe: Recipe) -> float:
    return recipe.tile_px * recipe.tile_mpp


def too_coarse(recipes: Iterable[Recipe], mpp: float) -> InputError:
    coarsest = MAX_ENLARGEMENT * max(recipe.tile_mpp for recipe in recipes)
    return InputError(
        f"the query has {mpp:g} µm/px; take it at higher magnification, {coarsest:g} µm/px or finer, "
        f"or add a coarser scale with `wsidask index --add-scale {2.0 ** round(math.log2(mpp)):g}`"
    )


def finer_advice(recipe: Recipe, mpp: float | None, side_um: float) -> str:
    """How to get a scale whose tiles fit a query of this side, as far as its resolution allows."""
    wanted = max(round(math.log2(side_um / recipe.tile_px)), math.ceil(math.log2((mpp or 0.25) / 2)), -4)
    if 2.0**wanted >= recipe.tile_mpp:
        return "Its resolution allows no finer scale."
    return f"`wsidask index --add-scale {2.0**wanted:g}` adds a finer scale."
