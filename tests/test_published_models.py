"""Real weights, which are downloaded, against figures from an independent float64 implementation."""

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from focality import Probe

# For "The sum of 15 and 127 is" at the last layer: I of {The}, {is} and all words; R by type; κ by order.
EXPECTED = {
    "distilbert/distilgpt2": (
        [0.0866, 0.7196, 0.6047],
        [1.0049, 0.7543, 1.2161, 0.5826],
        [0.8981, 0.7724, 0.9044, 1.0574, 1.2283, 1.3583, 1.5269],
    ),
    "HuggingFaceTB/SmolLM2-135M": (
        [0.2230, 0.1953, 0.4959],
        [1.1697, 0.6907, 0.9675, 0.8977],
        [1.3735, 1.0660, 0.8775, 0.7668, 1.0633, 1.7759, 3.6919],
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_known_figures(name):
    [game] = Probe(AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name))(
        ["The sum of 15 and 127 is"]
    )
    found = (
        game.effects[-1, [1, 64, 127]],
        [r[-1] for r in game.focality_by_type().values()],
        game.focality_by_order()[-1],
    )
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(EXPECTED[name]), atol=0.001)
