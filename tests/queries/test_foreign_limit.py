from types import SimpleNamespace

import numpy as np
import pytest

from wsidask.encoding.typicality import Typicality
from wsidask.queries.foreign import is_foreign


@pytest.mark.parametrize(
    ("oddness", "given", "found"), [(2, False, False), (3.25, False, True), (5, True, True)]
)
def test_a_picture_that_chose_its_own_zoom_is_judged_more_strictly(oddness, given, found):
    features = np.random.default_rng(0).normal(size=(2000, 80)).astype(np.float32)
    model = SimpleNamespace(typicality=Typicality.fit(features, np.arange(2000) // 20))
    query = features[:200] * np.sqrt(oddness / model.typicality.oddness(features[:200]))
    assert (is_foreign(model, query), is_foreign(model, query, mpp_found=True)) == (given, found)
