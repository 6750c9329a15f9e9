import numpy as np

from tests.ops.cases import Case, case


def corner_boxes(r, *leading):
    """Crowded. In half the draws they are whole, so some are equal, empty or inside out."""
    if r.flag():
        low, size = r.whole((*leading, 2), -1, 3), r.whole((*leading, 2), -1, 5)
    else:
        low, size = r.array((*leading, 2), -1, 3), r.array((*leading, 2), 1, 5)
    return np.concatenate([low, low + size], -1)


def tied_scores(r, shape):
    """With many ties. In some draws, one image or all have nothing above 0."""
    scores = r.whole(shape, 0, 8) / 8
    scores[: r.pick(0, 0, 0, 1, len(scores))] = 0
    return scores


@case(*["_contrib_box_nms"] * 3)
def suppression(r, op):
    leading = (*r.ints(r.pick(0, 1, 1, 1, 2), 1, 3), r.pick(1, 7, 30, 30))
    parts = {
        "coord_start": corner_boxes(r, *leading),
        "score_index": tied_scores(r, (*leading, 1)),
        "id_index": r.whole((*leading, 1), -1, 2),
        "unused": r.array((*leading, 1)),
    }
    order = r.generator.permutation(list(parts))
    starts = np.cumsum([0, *(parts[name].shape[-1] for name in order)])
    attrs = dict(zip(order, starts, strict=False))
    for name in ("unused", *["id_index"] * r.pick(0, 0, 1)):
        del attrs[name]
    attrs |= r.some(
        overlap_thresh=r.pick(0, 0.25, 0.3, 1, 1.5),
        valid_thresh=r.pick(-1, 0.25),
        topk=r.pick(0, 1, 5, 20, 100),
        background_id=r.int(0, 1),
        force_suppress=r.pick(False, False, True),
        in_format=r.pick("corner", "center"),
        out_format=r.pick("corner", "center"),
    )
    return Case([np.concatenate([parts[name] for name in order], -1)], attrs)


@case("_contrib_box_iou")
def overlap(r, op):
    sides = [corner_boxes(r, *r.shape(r.int(1, 2))) for _ in range(2)]
    return Case(sides, r.some(format="center"))


@case("_contrib_box_decode")
def decoding(r, op):
    rows, count = r.shape(2)
    attrs = r.some(std0=0.1, std1=0.3, std2=0.2, std3=2, clip=r.pick(0, 0.5), format="corner")
    return Case([r.array((rows, count, 4)), corner_boxes(r, 1, count)], attrs, weights=(1,))


@case("_contrib_MultiBoxPrior")
def priors(r, op):
    attrs = r.some(
        sizes=(0.2, 0.5, 0.9)[: r.int(1, 3)],
        ratios=(2, 1, 0.3)[: r.int(1, 3)],
        clip=True,
        steps=(0.1, 0.3),
        offsets=(0.2, 1),
    )
    return Case([r.array(r.shape(4))], attrs)


@case(*["_contrib_MultiBoxDetection"] * 2)
def multibox(r, op):
    rows, count = r.int(1, 3), r.pick(1, 7, 30, 30)
    offsets = r.array((rows, 4 * count)) * r.flag()  # unmoved boxes meet the threshold exactly
    attrs = r.some(
        clip=r.flag(),
        threshold=r.pick(0, 0.5, 0.75),
        nms_threshold=r.pick(0, 0.25, 0.25, 0.3, 1, 2),
        force_suppress=r.flag(),
        variances=(0.1, 0.2, 0.3, 0.4),
        nms_topk=r.pick(0, 3, 12, 100),
    )
    scores = tied_scores(r, (rows, r.int(2, 4), count))
    return Case([scores, offsets, corner_boxes(r, 1, count) / 8], attrs, weights=(2,))


@case("_contrib_Proposal", "_contrib_MultiProposal")
def proposals(r, op):
    rows, (height, width) = r.int(1, 3) if "Multi" in op else 1, r.ints(2, 3, 6)
    stride, scales, ratios = r.pick(4, 16), (1, 2.5)[: r.int(1, 2)], (0.5, 1, 3)[: r.int(1, 3)]
    kinds = len(scales) * len(ratios)
    scores = tied_scores(r, (rows, 2 * kinds, height, width))
    offsets = r.array((rows, 4 * kinds, height, width), -0.7, 0.7)
    info = np.float32([height * stride, width * stride, 1.5]) * r.array((rows, 3), 0.6, 1)
    attrs = {"feature_stride": stride, "scales": scales, "ratios": ratios} | r.some(
        rpn_pre_nms_top_n=r.pick(-1, 5, 40),
        rpn_post_nms_top_n=r.pick(1, 8, 30),
        threshold=0.3,
        rpn_min_size=r.pick(0, 3),
        output_score=True,
        iou_loss=r.flag(),
    )
    return Case([scores, offsets, info], attrs)


def maps_and_regions(r, channels, scale, least=-2):
    """Regions may overhang the map, and with a negative `least` size be inside out."""
    data, count = r.array((r.int(1, 3), channels, *r.ints(2, 1, 12))), r.int(1, 6)
    low, size = r.array((count, 2), -3, 7), r.array((count, 2), least, 12)
    box = np.concatenate([low, low + size], 1)
    box = np.ceil(box * 2) / 2 if r.flag() else box
    return [data, np.concatenate([r.whole((count, 1), 0, len(data) - 1), box / scale], 1)]


def pooled(r):
    return {"pooled_size": r.ints(2, 1, 4), "spatial_scale": r.pick(1, 0.5, 1 / 16)}


@case(*["ROIPooling"] * 2)
def roi_pooling(r, op):
    attrs = pooled(r)
    data, rois = maps_and_regions(r, r.int(1, 4), attrs["spatial_scale"])
    rois[0, 0] = r.pick(0, 0, -1, 40)  # no such image
    return Case([data, rois], attrs)


@case(*["_contrib_ROIAlign"] * 2)
def roi_align(r, op):
    attrs = pooled(r) | r.some(
        sample_ratio=r.int(0, 3), position_sensitive=r.flag(), aligned=r.flag()
    )
    channels = r.int(1, 3) * (np.prod(attrs["pooled_size"]) if "position_sensitive" in attrs else 1)
    least = 1 if attrs.get("aligned") else -2
    return Case(maps_and_regions(r, channels, attrs["spatial_scale"], least), attrs)


@case("_contrib_RROIAlign")
def rotated(r, op):
    attrs = pooled(r) | r.some(sampling_ratio=r.int(0, 3))
    data, rois = maps_and_regions(r, r.int(1, 3), attrs["spatial_scale"])
    return Case([data, np.concatenate([rois, r.array((len(rois), 1), -180, 180)], 1)], attrs)


@case(*["_contrib_PSROIPooling", "_contrib_DeformablePSROIPooling"] * 2)
def position_sensitive(r, op):
    side, group, sets, scale = r.int(1, 4), r.int(1, 3), r.int(1, 2), r.pick(1, 0.5, 1 / 16)
    depth = sets * r.int(1, 3)
    attrs = {"pooled_size": side, "group_size": group, "output_dim": depth, "spatial_scale": scale}
    if "Deformable" not in op and r.flag():
        group, attrs["group_size"] = side, 0
    inputs = maps_and_regions(r, depth * group**2, scale)
    if "Deformable" in op:
        attrs |= r.some(part_size=r.int(1, 3), sample_per_part=r.int(2, 4), trans_std=0.1)
        attrs["no_trans"] = r.pick(False, False, True)
        parts = attrs.get("part_size", side)
        inputs += [] if attrs["no_trans"] else [r.array((len(inputs[1]), 2 * sets, parts, parts))]
    return Case(inputs, attrs)


@case("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution")
def deformable(r, op):
    kernel, stride, pad, dilate = r.ints(2, 1, 3), r.ints(2, 1, 2), r.ints(2, 0, 2), r.ints(2, 1, 2)
    rows, sizes, groups, fields = r.int(1, 3), r.ints(2, 5, 8), r.int(1, 2), r.int(1, 2)
    axes = zip(sizes, kernel, stride, pad, dilate, strict=True)
    positions = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    taps, filters, no_bias = fields * np.prod(kernel), 2 * r.int(1, 3), r.flag()
    offsets = r.pick(r.array, r.whole)((rows, 2 * taps, *positions))
    mask = [r.array((rows, taps, *positions))] * ("Modulated" in op)
    weights = [r.array((filters, 4 // groups, *kernel)), r.array(filters)][: 2 - no_bias]
    attrs = {"kernel": kernel, "stride": stride, "pad": pad, "dilate": dilate, "no_bias": no_bias}
    attrs |= {"num_filter": filters, "num_group": groups, "num_deformable_group": fields}
    return Case([r.array((rows, 4, *sizes)), offsets, *mask, *weights], attrs)
