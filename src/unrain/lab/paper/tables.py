"""Tables 1 to 4 and their plot, from finished rows, beside the paper's figures."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from matplotlib.figure import Figure

from unrain.errors import InvalidValueError
from unrain.lab.paper.presets import BACKBONES, COMPARED_MODELS, TEST_ISPS, VARIANTS
from unrain.lab.paper.results import Plan, Result
from unrain.lab.train.report import encode_figure
from unrain.score.evaluate import Scores

_TITLES = {name: title for name, (title, _) in VARIANTS.items()}
_METHODS = {
    "resn-only-rgb": "DDN",
    "jorder": "JORDER",
    "resn-full": "JoRRRP, ResN",
    "rcan-full": "JoRRRP, RCAN",
}
# The paper's PSNR and SSIM on MIT-Adobe FiveK.
_PAPER_SCORES = {
    "resn-only-rgb": (28.95, 0.9174),
    "resn-no-colour": (27.28, 0.8858),
    "resn-no-pack": (28.73, 0.9182),
    "resn-pack-dc": (29.07, 0.9225),
    "resn-dc-pack": (29.04, 0.9221),
    "resn-no-fusion": (29.51, 0.9272),
    "resn-full": (29.53, 0.9278),
    "rdn-only-rgb": (29.00, 0.9229),
    "rdn-pack-dc": (29.36, 0.9261),
    "rdn-full": (29.94, 0.9332),
    "rcan-only-rgb": (29.34, 0.9263),
    "rcan-pack-dc": (29.46, 0.9270),
    "rcan-full": (30.80, 0.9339),
    "imdn-only-rgb": (28.48, 0.9205),
    "imdn-pack-dc": (29.16, 0.9239),
    "imdn-full": (29.74, 0.9303),
    "jorder": (28.33, 0.9088),
}
# Its Table 3 on FiveK, in the order of TEST_ISPS: the RGB model's PSNR, and what RAW adds.
_PAPER_ISPS = {
    "resn": ((28.602, 0.511), (26.243, 0.642), (27.864, 0.635), (30.221, 0.793)),
    "rdn": ((28.784, 0.542), (26.081, 0.708), (28.042, 0.718), (30.374, 0.923)),
}
_CELL_FORMAT, _MISSING_CELL = "{:.2f} / {:.4f}", "not run"


def render_tables(plan: Plan, results: dict[str, Result]) -> dict[str, bytes]:
    """Return the contents of ``tables.md`` and ``gains.png``. `results` are by row name."""
    tables = _Tables(plan, results)
    markdown, figure = tables.format_markdown(), tables.plot_gains()
    return {"tables.md": markdown.encode(), "gains.png": encode_figure(figure)}


class _Tables:
    def __init__(self, plan: Plan, results: dict[str, Result]) -> None:
        self._sets, self._seeds = list(plan.tests), range(plan.preset.seeds)
        self._inputs: dict[tuple[str, str], Scores] = {}
        self._outputs: dict[tuple[str, str, str], Scores] = {}  # by row, test set and ISP
        for row, result in results.items():
            for name, scores_by_isp in result.figures.items():
                for isp, figures in scores_by_isp.items():
                    self._outputs[row, name, isp] = figures.output
                    first_scores = self._inputs.setdefault((name, isp), figures.input)
                    if abs(first_scores.psnr - figures.input.psnr) > 0.01:
                        raise InvalidValueError(f"{row} was scored on another {name} than the rest")

    def format_markdown(self) -> str:
        columns = [*self._sets, "Paper, FiveK"]
        inputs = (_format_scores(self._inputs.get((name, "simple"))) for name in self._sets)
        variants = ([title, *self._format_cells(f"resn-{name}")] for name, title in _TITLES.items())
        ablation = [["rainy input", *inputs, ""], *variants]
        backbones = (
            [title, _TITLES[variant], *self._format_cells(f"{backbone}-{variant}")]
            for backbone, title in BACKBONES.items()
            for variant in COMPARED_MODELS
        )
        isps = (
            [title, isp, *self._format_gains(backbone, isp), f"{psnr:.2f}, {gain:+.2f}"]
            for backbone, title in BACKBONES.items()
            for isp, (psnr, gain) in zip(TEST_ISPS, _PAPER_ISPS.get(backbone, ()), strict=False)
        )
        methods = ([title, *self._format_cells(model)] for model, title in _METHODS.items())
        seeds = ([_TITLES[name], *self._format_seeds(f"resn-{name}")] for name in COMPARED_MODELS)
        sections = {
            "Table 1: ablation, with ResN": _format_table(["Row", *columns], ablation),
            "Table 2: backbones": _format_table(["Backbone", "Row", *columns], backbones),
            "Table 3: other ISPs": "Each cell has the RGB model's figures, then what the full "
            "model adds to them.\n\n" + _format_table(["Backbone", "ISP", *columns], isps),
            "Table 4: other methods": _format_table(["Method", *columns], methods),
            "Seeds, with ResN": "Each seed's PSNR, then their mean and their range.\n\n"
            + _format_table(["Row", *self._sets], seeds),
        }
        caption = "Cells are luma PSNR in dB / SSIM. Tables 1 to 4 are of seed 0.\n"
        return caption + "".join(f"\n### {title}\n\n{body}" for title, body in sections.items())

    def plot_gains(self) -> Figure:
        """Return a plot of each model's gain over its backbone's "only rgb" row."""
        baselines = {
            model: f"{model.split('-')[0].replace('jorder', 'resn')}-only-rgb"
            for model in _PAPER_SCORES
            if not model.endswith("only-rgb")
        }
        figure = Figure(figsize=(8, 5), layout="constrained")
        axes = figure.subplots()
        paper = [_PAPER_SCORES[x][0] - _PAPER_SCORES[base][0] for x, base in baselines.items()]
        axes.barh(list(baselines), paper, color="0.85", label="paper, FiveK")
        for name in self._sets:
            points = [
                (scores.psnr - base.psnr, model)
                for model, baseline in baselines.items()
                for seed in self._seeds
                if (scores := self._outputs.get((f"{model}-{seed}", name, "simple")))
                and (base := self._outputs.get((f"{baseline}-{seed}", name, "simple")))
            ]
            axes.scatter([x for x, _ in points], [y for _, y in points], label=name, zorder=2)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(xlabel="dB over the same backbone on RGB alone (JORDER: over DDN); a dot a seed")
        axes.invert_yaxis()
        figure.legend(loc="outside upper center", ncols=len(self._sets) + 1)
        return figure

    def _format_cells(self, model: str) -> list[str]:
        runs = [self._outputs.get((f"{model}-0", name, "simple")) for name in self._sets]
        return [*map(_format_scores, runs), _CELL_FORMAT.format(*_PAPER_SCORES[model])]

    def _format_gains(self, backbone: str, isp: str) -> Iterator[str]:
        for name in self._sets:
            rgb_scores = self._outputs.get((f"{backbone}-only-rgb-0", name, isp))
            full_scores = self._outputs.get((f"{backbone}-full-0", name, isp))
            if rgb_scores and full_scores:
                psnr_gain = full_scores.psnr - rgb_scores.psnr
                gains = f"{psnr_gain:+.2f} / {full_scores.ssim - rgb_scores.ssim:+.4f}"
                yield f"{_format_scores(rgb_scores)}, {gains}"
            else:
                yield _MISSING_CELL

    def _format_seeds(self, model: str) -> Iterator[str]:
        for name in self._sets:
            runs = [self._outputs.get((f"{model}-{seed}", name, "simple")) for seed in self._seeds]
            cell = ", ".join(f"{x.psnr:.2f}" if x else _MISSING_CELL for x in runs)
            if len(scores := [x.psnr for x in runs if x]) == len(runs):
                cell += f": {statistics.mean(scores):.2f}, range {max(scores) - min(scores):.2f}"
            yield cell


def _format_scores(scores: Scores | None) -> str:
    return _CELL_FORMAT.format(scores.psnr, scores.ssim) if scores else _MISSING_CELL


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
