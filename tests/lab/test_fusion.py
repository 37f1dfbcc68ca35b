"""Training the fusion network, and its exported graph."""

import numpy as np
import pytest
import torch
from lab.helpers import make_recipe
from scenes import add_rain, make_textured_scene, to_pixels

from unrain.engine.model import Model
from unrain.engine.runtime import Session
from unrain.lab.export.graphs import GraphModule
from unrain.lab.nets.shapes import FusionShape
from unrain.lab.train.run import train
from unrain.lab.weights import load_network
from unrain.sequence.features import build_features
from unrain.sequence.images import make_working_image
from unrain.sequence.registration import register_pair


@pytest.fixture(scope="module")
def features():
    """A frame with two of the four neighbours."""
    scene = make_textured_scene(64, 96)
    frames = [(to_pixels(add_rain(scene, seed)) / 255).astype(np.float32) for seed in range(3)]
    target, *sources = (make_working_image(frame, 0 * frame) for frame in frames)
    return build_features(
        target, [register_pair(target, source)[0] for source in sources], (64, 96)
    )


def test_training_lowers_loss(photo_directory, tmp_path):
    shape = FusionShape(widths=(8, 8), encoder_blocks=(1, 1), decoder_blocks=(0,))
    settings = {"steps": 40, "report_steps": 8, "buffer_steps": 8, "sample_reuse": 5}
    recipe = make_recipe(network=shape, batch={"burst": 5}, **settings)
    first, *_, last = train(recipe, photo_directory, tmp_path, base="fast").reports
    assert last.loss < first.loss  # each report is one pass over the same crops


def test_shipped_graph_matches_network_and_ignores_absent_neighbours(features):
    with torch.no_grad():
        module = GraphModule(load_network("fast", "fusion")[0], "burst")
        expected = module(torch.tensor(features[None]))["weights"][0].numpy()
    actual = Session(Model.load("fast").stages["fusion"], "burst").run({"values": features})
    np.testing.assert_allclose(actual["weights"], expected, atol=1e-3)
    single_weight, _, *neighbour_weights = actual["weights"]
    assert (single_weight + sum(neighbour_weights)).max() <= 1 + 1e-5
    assert np.max(neighbour_weights[:2]) > 0.3
    assert np.max(neighbour_weights[2:]) < 1e-4
