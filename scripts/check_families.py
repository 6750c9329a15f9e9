"""Compare one network of each GluonCV family with MXNet, layer by layer. Needs GluonCV.

    python -m scripts.check_families [NAME...] [--engine torch]

Each is exported with seeded weights at a small size, and given to `mxinspect.verify`.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import mxinspect
from benchmarks.gluoncv_networks import export


def image(side, width=None):
    return (1, 3, side, width or side)


def clip(frames, side):
    return (1, 3, frames, side, side)


BARE = {"pretrained_base": False}
SEGMENTING = {**BARE, "crop_size": 64}

# The name, the shapes of the inputs, and GluonCV's options.
NETWORKS = {
    # Classification
    "alexnet": ([image(96)], {}),
    "vgg11_bn": ([image(32)], {}),
    "resnet18_v2": ([image(64)], {}),
    "resnet50_v1d": ([image(64)], {}),
    "resnet18_v1b_0.89": ([image(64)], {}),
    "resnest14": ([image(64)], {}),
    "se_resnext50_32x4d": ([image(64)], {}),
    "senet_154": ([image(32)], {}),
    "densenet121": ([image(224)], {}),
    "squeezenet1.1": ([image(224)], {}),
    "shufflenet_v2": ([image(224)], {}),
    "googlenet": ([image(224)], {}),
    "inceptionv3": ([image(299)], {}),
    "xception": ([image(64)], {}),
    "mobilenetv2_0.5": ([image(64)], {}),
    "mobilenetv3_small": ([image(64)], {}),
    "darknet53": ([image(64)], {}),
    "nasnet_4_1056": ([image(224)], {}),
    "cifar_residualattentionnet56": ([image(32)], {}),
    "cifar_resnet20_v1": ([image(32)], {}),
    "cifar_wideresnet16_10": ([image(32)], {}),
    "cifar_resnext29_32x4d": ([image(32)], {}),
    "dla34": ([image(224)], {}),
    "hrnet_w18_small_v1_c": ([image(64)], {}),
    # Detection and instance segmentation
    "ssd_300_mobilenet0.25_voc": ([image(128)], BARE),
    "yolo3_mobilenet0.25_voc": ([image(96)], BARE),
    "center_net_resnet18_v1b_dcnv2_voc": ([image(96)], BARE),
    "faster_rcnn_resnet50_v1b_voc": ([image(64, 96)], BARE),
    "doublehead_rcnn_resnet50_v1b_voc": ([image(64, 96)], BARE),
    "mask_rcnn_fpn_resnet18_v1b_coco": ([image(128, 160)], {**BARE, "rcnn_max_dets": 20}),
    # Semantic segmentation
    "fcn_resnet50_voc": ([image(64)], SEGMENTING),
    "psp_resnet50_ade": ([image(64)], SEGMENTING),
    "deeplab_resnet50_ade": ([image(64)], SEGMENTING),
    "deeplab_v3b_plus_wideresnet_citys": ([image(64)], SEGMENTING),
    "icnet_resnet50_citys": ([image(192)], {**BARE, "crop_size": 192}),
    "fastscnn_citys": ([image(192)], {"height": 192, "width": 192}),
    "danet_resnet50_citys": ([image(64)], SEGMENTING),
    "hrnet_w18_small_v1_s": ([image(64)], {}),
    # Pose
    "simple_pose_resnet18_v1b": ([image(64)], BARE),
    "mobile_pose_mobilenet1.0": ([image(64)], BARE),
    "alpha_pose_resnet101_v1b_coco": ([image(64)], BARE),
    # Video
    "vgg16_ucf101": ([image(32)], BARE),
    "inceptionv1_kinetics400": ([image(224)], BARE),
    "inceptionv3_kinetics400": ([image(299)], BARE),
    "resnet18_v1b_kinetics400": ([image(64)], BARE),
    "c3d_kinetics400": ([clip(16, 112)], {}),
    "p3d_resnet50_kinetics400": ([clip(16, 32)], {}),
    "r2plus1d_resnet18_kinetics400": ([clip(8, 32)], {}),
    "i3d_nl5_resnet50_v1_kinetics400": ([clip(8, 64)], BARE),
    "i3d_inceptionv1_kinetics400": ([clip(8, 64)], BARE),
    "i3d_inceptionv3_kinetics400": ([clip(8, 96)], BARE),
    "i3d_slow_resnet101_f16s4_kinetics700": ([clip(4, 32)], BARE),
    "slowfast_4x16_resnet50_kinetics400": ([clip(36, 32)], BARE),
    # Tracking, depth and camera motion
    "siamrpn_alexnet_v2_otb15": ([image(127), image(287)], {}),
    "monodepth2_resnet18_kitti_stereo_640x192": ([image(64, 96)], BARE),
    "monodepth2_resnet18_posenet_kitti_mono_640x192": ([(1, 6, 64, 96)], BARE),
}


def largest_error(name, engine):
    shapes, options = NETWORKS[name]
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        export(name, prefix := Path(folder, "net"), shapes, **options)
        names = [f"data{index or ''}" for index in range(len(shapes))]
        samples = [
            {
                n: random.standard_normal(s[1:], np.float32)
                for n, s in zip(names, shapes, strict=True)
            }
            for _ in range(2)
        ]
        found = mxinspect.verify(mxinspect.load(prefix), samples, engine=engine, against="mxnet")
    assert not found.first_divergence, found.first_divergence
    assert not found.ignores_input, "the input is lost"
    return max(difference.error for difference in found.differences)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--engine", default="onnxruntime")
    arguments = parser.parse_args()
    logging.getLogger("mxinspect").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    errors, failed = [], []
    for name in arguments.names or NETWORKS:
        try:
            errors.append(largest_error(name, arguments.engine))
            print(f"{name:<48} {errors[-1]:.1e}", flush=True)
        except Exception as failure:
            failed.append(name)
            print(f"{name:<48} FAILED: {failure!r:.300}", flush=True)
    print(f"{len(errors)} agree, to {max(errors, default=0):.1e} at worst; {len(failed)} failed.")
    sys.exit(" ".join(failed) or 0)


if __name__ == "__main__":
    main()
