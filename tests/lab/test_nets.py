import numpy as np
import pytest
import torch
from lab.helpers import (
    REPOSITORY_ROOT,
)

import unrain
from unrain.lab.isp.stages import demosaic_bilinear
from unrain.lab.nets.backbones import make_backbone
from unrain.lab.nets.build import build_network
from unrain.lab.nets.detail import extract_details
from unrain.lab.nets.encoding import decode_correction, encode_correction, encode_input
from unrain.lab.nets.jorrrp import ColourBranch
from unrain.lab.nets.layers import pack_cells
from unrain.lab.nets.shapes import (
    COLOUR_LEVELS,
    JorderShape,
    JorrrpShape,
    Levels,
    ReferenceShape,
    RefinerShape,
    UNetShape,
)
from unrain.lab.nets.unet import UNet
from unrain.lab.paper.presets import PRESETS, VARIANTS
from unrain.lab.train.recipe import read_recipe

RECIPES_DIRECTORY = REPOSITORY_ROOT / "recipes"


def run_network(network, x):
    [kind] = network.shape.kinds
    return network({kind: x if kind == "reference" else x[:, 1:]})[kind]


def test_details_match_guided_filter_residual():
    x = np.random.default_rng(0).uniform(0, 3, (40, 50))

    def apply_box_filter(a):
        windows = (
            a[max(y - 15, 0) : y + 16, max(x - 15, 0) : x + 16] for y, x in np.ndindex(40, 50)
        )
        return np.reshape([window.mean() for window in windows], a.shape)

    variance = apply_box_filter(x * x) - apply_box_filter(x) ** 2
    slope = variance / (variance + 1)
    base = apply_box_filter(slope) * x + apply_box_filter((1 - slope) * apply_box_filter(x))
    assert np.allclose(extract_details(torch.tensor(x)[None, None])[0, 0], x - base)


# The papers' totals for RDN (22.0 M), RCAN (15.3 M) and IMDN (0.69 M), less their upsamplers.
@pytest.mark.parametrize(
    ("name", "weights"), [("resn", 56.5e3), ("rdn", 21.97e6), ("rcan", 15.29e6), ("imdn", 0.687e6)]
)
def test_backbone_weight_count_matches_publication(name, weights):
    with torch.device("meta"):
        backbone, _ = make_backbone(name, "published", 3)
    assert sum(weight.numel() for weight in backbone.parameters()) == pytest.approx(
        weights, rel=0.005
    )


def test_ddn_has_26_convolutions():
    ddn = build_network(read_recipe(RECIPES_DIRECTORY / "ddn.toml").network)
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in ddn.modules()) == 26


@pytest.mark.parametrize(
    ("name", "model"), [("ddn", "resn-only-rgb"), ("jorrrp", "resn-full"), ("jorder", "jorder")]
)
def test_recipe_matches_paper_preset(name, model):
    shapes = {row.model: row.shape for row in PRESETS["paper"].list_rows()}
    assert read_recipe(RECIPES_DIRECTORY / f"{name}.toml").network == shapes[model]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (UNetShape(), (1344, None, True, True)),
        (UNetShape(kinds=("picture", "binned")), (4096, None, True, True)),
        (RefinerShape(), (1536, None, True, True)),
        (ReferenceShape(guided=True), (1024, None, True, True)),
        (JorrrpShape(), (512, 384, False, False)),
        (JorderShape(size="small"), (1344, 384, False, False)),
    ],
)
def test_export_settings_match_released_models(shape, expected):
    assert build_network(shape).export_settings[:4] == expected


def test_colour_branch_applies_affine_transform():
    branch = ColourBranch(COLOUR_LEVELS["small"], 6, 0)
    matrix, offset, residual = torch.randn(3, 3), torch.randn(3), torch.randn(1, 3, 8, 8)
    coefficients = torch.cat([(matrix - torch.eye(3)).T.flatten(), 10 * offset])
    branch.head.weight.data.zero_()
    branch.head.bias.data = coefficients.repeat_interleave(4)
    expected = torch.einsum("ij,njyx->niyx", matrix, residual) + offset[:, None, None]
    torch.testing.assert_close(
        branch(pack_cells(residual), torch.rand(1, 24, 4, 4), None), expected
    )


def test_ablation_variants_use_expected_inputs():
    def find_used_inputs(variant):
        x = torch.rand(1, 4, 16, 16, requires_grad=True)
        run_network(
            build_network(VARIANTS[variant][1].model_copy(update={"size": "small"})), x
        ).sum().backward()
        return bool(x.grad[:, 0].any()), bool(x.grad[:, 1:].any())

    assert len({shape for _, shape in VARIANTS.values()}) == 7
    assert find_used_inputs("no-colour") == (True, False)
    assert find_used_inputs("full") == find_used_inputs("no-fusion") == (True, True)
    assert {find_used_inputs(name) for name in ("only-rgb", "no-pack", "pack-dc", "dc-pack")} == {
        (False, True)
    }


@pytest.mark.parametrize("row", PRESETS["smoke"].list_rows(), ids=lambda row: row.model)
def test_gradient_reaches_all_weights_and_lowers_loss(row):
    torch.manual_seed(0)
    network, [kind] = build_network(row.shape), row.shape.kinds
    x = torch.rand(2, 4 if kind == "reference" else 3, 32, 32)
    inputs, rain = {kind: x}, {kind: 0.1 * torch.rand(2, 3, 32, 32)}
    loss = network.compute_loss(inputs, rain, {}, 1e-5)
    loss.backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []
    torch.optim.SGD(network.parameters(), 1e-3).step()
    assert network.compute_loss(inputs, rain, {}, 1e-5) < loss


@pytest.mark.parametrize(
    "shape",
    [
        *(variant.model_copy(update={"size": "small"}) for _, variant in VARIANTS.values()),
        JorrrpShape(backbone="rdn", size="small"),
        JorderShape(),
        ReferenceShape(),
    ],
)
def test_halo_bounds_receptive_field(shape):
    network, x = (
        build_network(shape).double().eval(),
        torch.rand(1, 4, 16, 512).double().requires_grad_(),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "float", torch.Tensor.double)
        run_network(network, x)[..., 256 : 256 + shape.multiple].sum().backward()
    receptive_field = (x.grad.abs().sum((0, 1, 2)) > 1e-13).nonzero()
    assert max(
        256 - receptive_field.min(), receptive_field.max() + 1 - 256 - shape.multiple
    ) <= network.compute_halo(0)


def test_jorder_learns_rain_mask():
    torch.manual_seed(0)
    network, rain = build_network(JorderShape(size="small")), torch.zeros(1, 3, 16, 16)
    rain[..., ::5] = 0.4
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(60):
        optimiser.zero_grad()
        network.compute_loss({"picture": 0.3 + rain}, {"picture": rain}, {}, 1e-2).backward()
        optimiser.step()
    _, logits, streaks, _ = next(network._run_recurrences(0.3 + rain))
    assert torch.equal(logits > 0, rain[:, :1] > 0)
    assert (streaks - rain).abs().mean() < 0.03


def test_reference_demosaic_is_initially_bilinear():
    mosaic = torch.rand(1, 1, 12, 12)
    packed_rgb = build_network(ReferenceShape()).demosaic(torch.pixel_unshuffle(mosaic, 2))
    actual, expected_rgb = torch.pixel_shuffle(packed_rgb, 2), demosaic_bilinear(mosaic, "RGGB")
    torch.testing.assert_close(actual[..., 1:-1, 1:-1], expected_rgb[..., 1:-1, 1:-1])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('type = "transformer"', "expected tags: 'unet', 'refiner'"),
        ('type = "jorrrp"\npacking = "none"', "packed first"),
        ('type = "jorrrp"', "batch needs"),
        ('kinds = ["reference"]', "'mosaic', 'picture' or 'binned'"),
    ],
)
def test_read_recipe_rejects_invalid_network(tmp_path, table, cause):
    (tmp_path / "r.toml").write_text(f"version = 1\n[network]\n{table}")
    with pytest.raises(unrain.RecipeError, match=cause):
        read_recipe(tmp_path / "r.toml")


def test_reference_logits_use_network_cell_size():
    rain = Levels(widths=(8, 8), encoder_blocks=(1, 1), decoder_blocks=(0,))
    network = build_network(ReferenceShape(rain=rain, detector=True))
    logits = network.estimate_rain({"reference": torch.rand(1, 4, 32, 48)}).logits
    assert (network.shape.multiple, logits.shape) == (8, (1, 1, 4, 6))


def test_encode_correction_inverts_decode_correction():
    rainy, clean = torch.cartesian_prod(*[torch.linspace(0, 2, 21).double()] * 2).unbind(1)
    encoded_input, rain = (
        encode_input("mosaic", rainy),
        (rainy + 0.01).sqrt() - (clean + 0.01).sqrt(),
    )
    torch.testing.assert_close(decode_correction("mosaic", encoded_input, rain), rainy - clean)
    torch.testing.assert_close(encode_correction(encoded_input, rainy - clean), rain)


@pytest.mark.parametrize("blocks", [((1, 1, 1, 2), (1, 1, 1)), ((0, 3), (2,)), ((2,), ())])
def test_unet_halo_equals_receptive_field(blocks):
    encoder, decoder = blocks
    torch.manual_seed(0)
    shape = UNetShape(widths=(8,) * len(encoder), encoder_blocks=encoder, decoder_blocks=decoder)
    network, x = UNet(shape), torch.rand(1, 1, 32, 512, requires_grad=True)
    network({"mosaic": x})["mosaic"][..., 256 - 4 : 256 + shape.multiple + 4].sum().backward()
    receptive_field = x.grad.abs().sum((0, 1, 2)).nonzero()
    assert (
        256 - receptive_field.min()
        == receptive_field.max() + 1 - 256 - shape.multiple
        == network.compute_halo(4)
    )
