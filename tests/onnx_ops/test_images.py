"""Ops on images, against ONNX Runtime, over the attributes and opsets that the node tests miss."""

import math

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from single_nodes import Draws, assert_agrees, assert_gives, drawn, model_of


def sliding(draw, most_dilation=2, automatic=True):
    """The attributes of a window, and an image that it fits."""
    rank = draw.pick(1, 2, 2, 3)
    kernel, dilations = draw.numbers(rank, 1, 4), draw.numbers(rank, 1, most_dilation)
    attributes = {"kernel_shape": kernel, "strides": draw.numbers(rank, 1, 3)}
    if automatic and draw.number(0, 2) == 0:
        attributes["auto_pad"] = draw.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        # ONNX Runtime would otherwise crop by a negative padding, or ignore the dilation.
        attributes["strides"] = [*map(min, attributes["strides"], kernel)]
    else:
        attributes["pads"] = [draw.number(0, it - 1) for it in kernel * 2]
        attributes["dilations"] = dilations if most_dilation > 1 else None
    image = [(k - 1) * d + draw.number(1, 5) for k, d in zip(kernel, dilations, strict=True)]
    return attributes, image


@drawn
def test_convolution(draw):
    (attributes, image), groups = sliding(draw), draw.number(1, 3)
    batch, channels, filters = draw.numbers(3, 1, 3)
    x = draw.floats(batch, groups * channels, *image)
    weights = draw.floats(groups * filters, channels, *attributes["kernel_shape"])
    bias, opset = draw.maybe(draw.floats(len(weights))), draw.pick(7, 11, 22)
    assert_agrees("Conv", x, weights, bias, group=groups, opset=opset, **attributes)


@drawn
def test_transposed_convolution(draw):
    (attributes, image), groups = sliding(draw, 3), draw.number(1, 2)
    batch, channels, filters = draw.numbers(3, 1, 2)
    image = [it + 1 for it in image]
    x = draw.floats(batch, groups * channels, *image)
    weights = draw.floats(groups * channels, filters, *attributes["kernel_shape"])
    attributes["output_padding"] = [draw.number(0, it - 1) for it in attributes["strides"]]
    if "pads" in attributes and draw.flag():
        del attributes["pads"]
        steps = zip(image, attributes["strides"], strict=True)
        attributes["output_shape"] = [(extent - 1) * step + 1 for extent, step in steps]
    bias, opset = draw.maybe(draw.floats(groups * filters)), draw.pick(11, 22)
    assert_agrees("ConvTranspose", x, weights, bias, group=groups, opset=opset, **attributes)


@drawn
def test_columns_to_image(draw):
    attributes, image = sliding(draw, automatic=False)
    kernel, pads = attributes.pop("kernel_shape"), np.reshape(attributes["pads"], (2, -1)).sum(0)
    room = image + pads - (np.array(kernel) - 1) * attributes["dilations"] - 1
    x = draw.floats(2, 2 * math.prod(kernel), math.prod(room // attributes["strides"] + 1))
    # ONNX Runtime mixes up uneven pads unless there are two axes.
    model, feeds = model_of("Col2Im", (x, image, kernel), 18, 1, attributes)
    assert_gives(
        ReferenceEvaluator(model).run(None, feeds), "Col2Im", x, image, kernel, **attributes
    )


@drawn
def test_max_pooling(draw):
    opset = draw.pick(8, 10, 12, 22, 22)
    attributes, image = sliding(draw, 1 + (opset >= 10))
    attributes["ceil_mode"] = draw.flag() if opset == 22 else None
    # Few values make ties, of which the first must be found.
    x = draw.integers(-3, 3, 2, 2, *image, dtype=draw.pick("f", "b") if opset >= 12 else "f")
    options = {"outputs": 1 + draw.flag(), "storage_order": draw.flag(), "opset": opset}
    assert_agrees("MaxPool", x, **options, **attributes)


@drawn
def test_average_and_norm_pooling(draw):
    opset, with_pads = draw.pick(7, 11, 22, 22), draw.flag()
    attributes, image = sliding(draw, 1 + (opset == 22 and not with_pads))
    attributes["ceil_mode"] = draw.flag() if opset == 22 else None
    x = draw.floats(2, 2, *image)
    assert_agrees("AveragePool", x, count_include_pad=with_pads, opset=opset, **attributes)
    assert_agrees("LpPool", x, p=draw.number(1, 3), opset=opset, **attributes)


def resizing(draw, mode):
    x, opset = draw.floats(1, 2, *draw.numbers(2, 2, 9)), draw.pick(11, 13, 19, 19)
    transformations = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    transformations += ["tf_crop_and_resize", *["half_pixel_symmetric"] * (opset == 19)]
    attributes = {"coordinate_transformation_mode": draw.pick(*transformations), "mode": mode}
    region = np.float32([0, 0, *draw.between(-0.2, 0.4, 2), 1, 1, *draw.between(0.6, 1.2, 2)])
    # ONNX Runtime copies an axis whose extent stays, whatever the region.
    sizes = [1, 2, *(it + draw.pick(-1, 1, 3, 4, it, 1 - it) for it in x.shape[2:])]
    if draw.flag():
        scales = np.float32([])
    else:
        scales, sizes = (
            np.float32([1, 1, draw.pick(0.5, 0.7, 1.5, 2), draw.pick(0.6, 2, 3.3)]),
            None,
        )
    scales = scales if opset == 11 or scales.size else None
    return (x, region, scales, sizes), {"opset": opset, "extrapolation_value": 9.0, **attributes}


@drawn
def test_resizing_to_the_nearest(draw):
    inputs, options = resizing(draw, "nearest")
    rounding = draw.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    assert_agrees("Resize", *inputs, nearest_mode=rounding, **options)


@drawn
def test_resizing_by_interpolation(draw):
    inputs, options = resizing(draw, draw.pick("linear", "cubic"))
    if options["mode"] == "cubic":
        options |= {"exclude_outside": draw.flag(), "cubic_coeff_a": draw.pick(-0.5, -0.75)}
    if options["opset"] == 19 and options["coordinate_transformation_mode"] == "half_pixel":
        options["antialias"] = draw.flag()
    assert_agrees("Resize", *inputs, **options)


@drawn
def test_resizing_in_old_opsets(draw):
    x, mode = draw.floats(1, 2, *draw.numbers(2, 2, 7)), draw.pick("nearest", "linear")
    scales = np.float32([1, 1, draw.pick(1.5, 2, 3), draw.pick(1, 2, 2.6)])
    assert_agrees("Upsample", x, mode=mode, scales=scales.tolist(), opset=7)
    assert_agrees("Upsample", x, scales, mode=mode, opset=9)
    assert_agrees("Resize", x, scales * np.float32([1, 1, 1, 0.6]), mode=mode, opset=10)


@drawn
def test_grid_sampling(draw):
    mode = draw.pick("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else draw.pick(2, 2, 3)
    x = draw.floats(2, 3, *draw.numbers(rank, 2, 5))
    grid = draw.between(-2.5, 2.5, 2, *draw.numbers(rank, 1, 4), rank)
    padding = draw.pick("zeros", "border", "reflection")
    assert_agrees("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=draw.flag())


@drawn
def test_regions(draw):
    x, count = draw.floats(2, 3, 9, 11), draw.number(1, 5)
    starts, numbers = draw.between(-3, 12, count, 2), draw.integers(0, 1, count)
    regions = np.hstack([starts, starts + draw.between(0, 14, count, 2)])
    (height, width), scale = draw.numbers(2, 1, 3), draw.pick(0.5, 1.0)
    options = {"output_height": height, "output_width": width, "spatial_scale": scale}
    options |= {"mode": draw.pick("avg", "max"), "sampling_ratio": draw.number(0, 2)}
    assert_agrees("RoiAlign", x, regions, numbers, opset=draw.pick(10, 16), **options)
    labelled = np.column_stack([numbers, regions]).astype("f")
    assert_agrees("MaxRoiPool", x, labelled, pooled_shape=[height, width], spatial_scale=scale)


@drawn
def test_deformable_convolution(draw):
    groups, sets, stride, dilation = draw.numbers(4, 1, 2)
    x, weights = draw.floats(2, 4, 6, 5), draw.floats(2, 4 // groups, 2, 3)
    counts = (7 - dilation) // stride + 1, (6 - 2 * dilation) // stride + 1
    offsets, mask = draw.floats(2, sets * 12, *counts), draw.floats(2, sets * 6, *counts)
    options = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [1] * 4}
    inputs = x, weights, offsets, draw.floats(2), draw.maybe(mask)
    assert_agrees("DeformConv", *inputs, group=groups, offset_group=sets, **options)


@drawn
def test_suppression(draw):
    batch, classes, count = *draw.numbers(2, 1, 3), draw.number(1, 40)
    boxes, scores = draw.between(0, 4, batch, count, 4), draw.integers(0, 9, batch, classes, count)
    most = draw.pick([3], [2**62], np.array([draw.number(0, 9)]))
    limits = draw.between(0, 0.6, 1), draw.maybe(np.float32([4]))
    inputs = boxes, scores.astype("f"), most, *limits
    assert_agrees("NonMaxSuppression", *inputs, center_point_box=draw.flag())


@drawn
def test_normalisation(draw):
    x = draw.floats(2, 3, *draw.numbers(2, 2, 4))
    scale, bias, mean = draw.floats(3, 3)
    statistics = mean, draw.between(0.1, 2, 3)
    assert_agrees("BatchNormalization", x, scale, bias, *statistics, opset=draw.pick(7, 9, 15))
    each = draw.between(0.1, 2, 4, *x.shape[1:])
    assert_agrees("BatchNormalization", x, *each, spatial=0, opset=7)
    assert_agrees("InstanceNormalization", x, scale, bias, opset=7)
    assert_agrees("LRN", x, size=draw.pick(1, 3, 5), alpha=0.3, opset=7)


@pytest.mark.parametrize("size", [[1, 3, 4, 5], [2, 1, 2, 3], [1, 2, 3, 2, 4]])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(size, align_corners):
    theta = Draws(0).floats(size[0], len(size) - 2, len(size) - 1)
    assert_agrees("AffineGrid", theta, size, align_corners=align_corners)


def test_an_affine_grid_of_one_element_lies_in_the_middle():
    theta, middle = np.float32([[[1, 2, 3], [4, 5, 6]]]), np.float32([[[[3, 6]]]])
    assert_gives([middle], "AffineGrid", theta, [1, 1, 1, 1], align_corners=1)
