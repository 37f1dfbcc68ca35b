"""A model as one standalone ONNX graph, from float values of any size to derained values.

The graph repeats the engine's steps in ONNX operators: binning, the stages and the dry decision.
"""

import onnx
import onnx.inliner
import onnx.parser

from unrain.engine.inputs import BINNED_KINDS, CHANNEL_COUNTS, Kind
from unrain.engine.model import Model, Stage
from unrain.engine.rain_score import DryThresholds
from unrain.errors import InvalidValueError

_HEADER = '<domain: "unrain", opset_import: ["" : 18, "unrain" : 1]>'

# A `size` is (height, width).
_FUNCTIONS = (
    """RoundUp (size, multiple) => (rounded) {
        negated = Neg(size)
        padding = Mod(negated, multiple)
        rounded = Add(size, padding)
    }""",
    # Unlike Pad, this reflects any number of times. The border is not repeated, as in the engine.
    """MirrorAxis <axis> (x, length, start, stop) => (y) {
        one = Constant<value_int = 1>()
        last_index = Sub(length, one)
        last = Max(last_index, one)
        period = Add(last, last)
        positions = Range(start, stop, one)
        phases = Mod(positions, period)
        reversed = Sub(period, phases)
        indices = Min(phases, reversed, last_index)
        y = Gather<axis: int = @axis>(x, indices)
    }""",
    """Mirror (x, start, stops) => (y) {
        zero = Constant<value_int = 0>()
        one = Constant<value_int = 1>()
        size = Shape<start = 2>(x)
        height = Gather(size, zero)
        width = Gather(size, one)
        bottom = Gather(stops, zero)
        right = Gather(stops, one)
        rows = unrain.MirrorAxis<axis = 2>(x, height, start, bottom)
        y = unrain.MirrorAxis<axis = 3>(rows, width, start, right)
    }""",
    """PadToMultiple (x, multiple) => (y) {
        zero = Constant<value_int = 0>()
        size = Shape<start = 2>(x)
        stops = unrain.RoundUp(size, multiple)
        y = unrain.Mirror(x, zero, stops)
    }""",
    """Crop (x, size) => (y) {
        starts = Constant<value_ints = [0, 0]>()
        axes = Constant<value_ints = [2, 3]>()
        y = Slice(x, starts, size, axes)
    }""",
    """AverageBlocks (x, side) => (y) {
        leading_shape = Shape<end = 2>(x)
        height = Shape<start = 2, end = 3>(x)
        row_count = Div(height, side)
        inferred = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(leading_shape, row_count, side, inferred, side)
        blocks = Reshape(x, shape)
        axes = Constant<value_ints = [3, 5]>()
        y = ReduceMean<keepdims = 0>(blocks, axes)
    }""",
    """Bin_picture (x, factor) => (y) { y = unrain.AverageBlocks(x, factor) }""",
    """Bin_mosaic (x, factor) => (y) {
        two = Constant<value_int = 2>()
        side = Div(factor, two)
        cells = SpaceToDepth<blocksize = 2>(x)
        sites = unrain.AverageBlocks(cells, side)
        red, first_green, second_green, blue = Split<axis = 1, num_outputs = 4>(sites)
        green = Mean(first_green, second_green)
        y = Concat<axis = 1>(red, green, blue)
    }""",
    """Interpolate <low, high> (x) => (y) {
        start = Constant<value_float: float = @low>()
        stop = Constant<value_float: float = @high>()
        offset = Sub(x, start)
        span = Sub(stop, start)
        fraction = Div(offset, span)
        y = HardSigmoid<alpha = 1.0, beta = 0.0>(fraction)
    }""",
)


def build_plain_onnx(model: Model, kind: Kind | None) -> bytes:
    """Return an ONNX model that derains a ``(1, C, H, W)`` input of `kind` with `model`.

    `kind` defaults to ``picture``, or to the only kind that `model` accepts.
    """
    kinds = [x for x in model.kinds if x != "reference" or not model.has_guided_reference]
    kind = kind or ("picture" if "picture" in kinds else kinds[0])
    if kind not in kinds:
        raise InvalidValueError(f"`kind` must be {' or '.join(kinds)} for this model, not {kind}")
    stage = model.stages["reference" if kind == "reference" else "base"]
    networks = [_convert_graph("Base", stage, kind)]
    texts = [*_FUNCTIONS, _format_score(model.dry_thresholds), _format_base(stage, kind)]
    estimate = "correction, score = unrain.RunBase(values)"
    if model.working_pixels and kind != "reference":
        networks.append(_convert_graph("BinnedBase", stage, BINNED_KINDS[kind]))
        networks.append(_convert_graph("Refiner", model.stages["refiner"], kind))
        texts.append(_format_two_stages(model, kind))
        estimate = f"""
            pixel_count = ReduceProd<keepdims = 0>(size)
            working_pixels = Constant<value_int = {model.working_pixels}>()
            is_large = Greater(pixel_count, working_pixels)
            correction, score = If(is_large) <
                then_branch = large () => (float[1, ?, ?, ?] a, float b) {{
                    a, b = unrain.RunTwoStages(values, pixel_count, working_pixels)
                }},
                else_branch = small () => (float[1, ?, ?, ?] c, float d) {{
                    c, d = unrain.RunBase(values)
                }}
            >"""
    channel_count = 1 if kind == "mosaic" else 3
    limit = "Identity" if kind == "mosaic" else "HardSigmoid<alpha = 1.0, beta = 0.0>"
    proto = onnx.parser.parse_model(f"""
        <ir_version: 10, producer_name: "unrain", opset_import: ["" : 18, "unrain" : 1]>
        {kind} (float[1, {CHANNEL_COUNTS[kind]}, height, width] values)
        => (float[1, {channel_count}, height, width] derained) {{
            size = Shape<start = 2>(values)
            {estimate}
            cropped = unrain.Crop(correction, size)
            scaled = Mul(cropped, score)
            channels = Constant<value_ints = {list(range(-channel_count, 0))}>()
            target = Gather<axis = 1>(values, channels)
            difference = Sub(target, scaled)
            derained = {limit}(difference)
        }}""")
    proto.functions.extend([*networks, *(onnx.parser.parse_function(_HEADER + x) for x in texts)])
    proto = onnx.inliner.inline_local_functions(proto)
    del proto.functions[:], proto.opset_import[1:]
    onnx.checker.check_model(proto)
    return bytes(proto.SerializeToString())


def _convert_graph(name: str, stage: Stage, kind: Kind) -> onnx.FunctionProto:
    """Return the graph of `stage` for `kind` as the function `name`, with its weights inside."""
    proto = onnx.load_model_from_string(stage.build_onnx(kind))
    graph = proto.graph
    used_names = {name for node in graph.node for name in node.input}
    constants = [
        onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in graph.initializer
        if tensor.name in used_names
    ]
    inputs, outputs = ([x.name for x in values] for values in (graph.input, graph.output))
    nodes = [*constants, *graph.node]
    return onnx.helper.make_function("unrain", name, inputs, outputs, nodes, proto.opset_import)


def _format_base(stage: Stage, kind: Kind) -> str:
    """Return the function from values to the padded correction and the score, without binning."""
    outputs = stage.graphs[kind].outputs
    return f"""RunBase (values) => (correction, score) {{
        multiple = Constant<value_int = {stage.geometry.multiple}>()
        padded = unrain.PadToMultiple(values, multiple)
        {", ".join(outputs)} = unrain.Base(padded)
        score = {"unrain.Score(logits)" if "logits" in outputs else "Constant<value_float = 1.0>()"}
    }}"""


def _format_two_stages(model: Model, kind: Kind) -> str:
    """Return the counterpart of `_format_base` for a frame over the working size."""
    base, refiner = model.stages["base"], model.stages["refiner"]
    return f"""RunTwoStages (values, pixel_count, working_pixels) => (correction, score) {{
        numerator = Cast<to = 11>(pixel_count)
        denominator = Cast<to = 11>(working_pixels)
        area_ratio = Div(numerator, denominator)
        side_ratio = Sqrt(area_ratio)
        ceiling = Ceil(side_ratio)
        min_factor = Cast<to = 7>(ceiling)
        two = Constant<value_ints = [2]>()
        factor = unrain.RoundUp(min_factor, two)
        base_multiple = Constant<value_int = {base.geometry.multiple}>()
        block_multiple = Mul(base_multiple, factor)
        blocks = unrain.PadToMultiple(values, block_multiple)
        binned = unrain.Bin_{kind}(blocks, factor)
        {", ".join(base.graphs[BINNED_KINDS[kind]].outputs).replace("correction", "unused")}
            = unrain.BinnedBase(binned)
        score = unrain.Score(logits)
        multiple = Constant<value_int = {refiner.geometry.multiple}>()
        padded = unrain.PadToMultiple(values, multiple)
        pads = Constant<value_ints = [0, 0, 0, 0, 0, 0, {refiner.geometry.multiple // 2},
            {refiner.geometry.multiple // 2}]>()
        padded_guide = Pad<mode = "edge">(guide, pads)
        half_factor = Div(factor, two)
        ones = Constant<value_ints = [1, 1]>()
        integer_scales = Concat<axis = 0>(ones, half_factor, half_factor)
        scales = Cast<to = 1>(integer_scales)
        resized_guide = Resize<mode = "linear">(padded_guide, , scales)
        size = Shape<start = 2>(padded)
        half_size = Div(size, two)
        cropped_guide = unrain.Crop(resized_guide, half_size)
        correction = unrain.Refiner(padded, cropped_guide)
    }}"""


def _format_score(thresholds: DryThresholds) -> str:
    """Return `compute_rain_score` as a function."""
    side = thresholds.window_cells
    mean_range, partial_range = (
        "low = {:f}, high = {:f}".format(*x)
        for x in (thresholds.mean_range, thresholds.partial_range)
    )
    return f"""Score (logits) => (score) {{
        mean = ReduceMean<keepdims = 0>(logits)
        mean_score = unrain.Interpolate<{mean_range}>(mean)
        size = Shape<start = 2>(logits)
        start = Constant<value_int = {-(side // 2)}>()
        margin = Constant<value_int = {(side - 1) // 2}>()
        stops = Add(size, margin)
        padded = unrain.Mirror(logits, start, stops)
        local_means = AveragePool<kernel_shape = [{side}, {side}]>(padded)
        count = ReduceProd(size)
        flat_means = Reshape(local_means, count)
        descending, indices = TopK(flat_means, count)
        one = Constant<value_int = 1>()
        last_indices = Sub(count, one)
        last_index = Squeeze(last_indices)
        last_position = Cast<to = 1>(last_index)
        fraction = Constant<value_float = {thresholds.partial_fraction:f}>()
        position = Mul(last_position, fraction)
        index = Cast<to = 7>(position)
        incremented = Add(index, one)
        next_index = Min(incremented, last_index)
        upper = Gather(descending, index)
        lower = Gather(descending, next_index)
        floor = Floor(position)
        weight = Sub(position, floor)
        step = Sub(lower, upper)
        offset = Mul(step, weight)
        quantile = Add(upper, offset)
        partial_score = unrain.Interpolate<{partial_range}>(quantile)
        score = Max(mean_score, partial_score)
    }}"""
