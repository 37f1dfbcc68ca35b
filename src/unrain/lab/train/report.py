"""The outputs of validation: scores, curves and a sheet of sample pictures."""

import io
import math

import cv2
import torch
from matplotlib.figure import Figure
from torch import Tensor

from unrain.engine.inputs import Kind
from unrain.lab.checkpoint import Report
from unrain.lab.data.inputs import Batch
from unrain.lab.isp.stages import demosaic_bilinear
from unrain.lab.nets.encoding import encode_input, select_target
from unrain.lab.nets.network import Network

_PREVIEW_COUNT = 10
_CHUNK_SIZE = 16
_MIN_MSE = 1e-6  # 60 dB


@torch.no_grad()
def validate_network(network: Network, batch: Batch) -> tuple[dict[str, float], bytes]:
    """Return mean PSNRs on the encoded scale, and a PNG of rainy, derained and clean rows."""

    def remove_rain(kind: Kind, encoded: Tensor) -> Tensor:
        rain = []
        for start in range(0, len(encoded), _CHUNK_SIZE):
            rows = slice(start, start + _CHUNK_SIZE)
            guides = {name: guide[rows] for name, guide in batch.guides.items()}
            with torch.autocast("cuda", torch.bfloat16, encoded.is_cuda):
                rain.append(network({kind: encoded[rows]}, guides)[kind])
        return select_target(kind, encoded) - torch.cat(rain)

    scores: dict[str, float] = {}
    rows = []
    for kind in batch.rainy:
        rainy, clean = encode_input(kind, batch.rainy[kind]), encode_input(kind, batch.clean[kind])
        derained, target = remove_rain(kind, rainy), select_target(kind, clean)
        scores[kind] = _compute_psnr(derained, target)
        if not network.shape.guided:
            scores[f"{kind} dry"] = _compute_psnr(remove_rain(kind, clean), target)
        for images in (select_target(kind, rainy), derained, target):
            preview = images[:_PREVIEW_COUNT]
            preview = demosaic_bilinear(preview, "RGGB") if kind == "mosaic" else preview
            rows.append(torch.cat(list(preview), 2))
    sample_grid = (torch.cat(rows, 1).clamp(0, 1) * 255).round().byte().permute(1, 2, 0)
    return scores, cv2.imencode(".png", sample_grid.flip(2).cpu().numpy())[1].tobytes()


def _compute_psnr(result: Tensor, target: Tensor) -> float:
    errors = (result - target).square().mean((1, 2, 3)).clamp_min(_MIN_MSE)
    return float(-10 * errors.log10().mean())


def plot_curves(reports: list[Report]) -> bytes:
    """Return a PNG of the loss and the validation scores in `reports`."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    loss, psnr = figure.subplots(1, 2)
    steps = [report.step for report in reports]
    loss.plot(steps, [report.loss for report in reports], marker=".")
    loss.set(xlabel="step", ylabel="training loss")
    for name in reports[-1].psnr:
        psnr.plot(steps, [x.psnr.get(name, math.nan) for x in reports], marker=".", label=name)
    psnr.set(xlabel="step", ylabel="validation PSNR (dB)")
    psnr.legend()
    return encode_figure(figure)


def encode_figure(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
