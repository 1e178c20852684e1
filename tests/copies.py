"""The same few frames, written out in each layout that people have.

A maker returns the targets that reading its copy must give, by split and id.
"""

import json
from itertools import count

import h5py
import numpy as np
import scipy.io
import yaml
from cityscapesscripts.helpers.labels import labels as cityscapes_labels

from helpers import save, scenes_at
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import load_spec

SIZE = 24, 32
CAMVID_NAMES = {
    "train": ["0001TP_006690", "0006R0_f00930", "0016E5_08190"],
    "val": ["0016E5_07959"],
    "test": ["0001TP_008550", "Seq05VD_f00000"],
}
# A colour of each scene class, with SegNet's label for it; then Child, which is void.
CAMVID_COLOURS = [
    ((128, 128, 128), 0),
    ((64, 192, 0), 1),
    ((128, 0, 192), 3),
    ((0, 0, 192), 4),
    ((192, 192, 0), 5),
    ((192, 192, 128), 2),
    ((192, 128, 192), 8),
    ((64, 64, 0), 9),
    ((0, 128, 192), 10),
    ((192, 128, 64), VOID),
]
NYU_NUMBERS = {"train": [3, 4, 5], "val": [44], "test": [1, 2, 9]}
CITIES = {"train": ["aachen", "ulm"], "holdout": ["jena"], "val": ["lindau", "munster"]}


def labelled_scenes():
    for image, labels in scenes_at("scenes", SIZE):
        labels[0] = 9
        yield image, labels


def millimetre_scenes(size=SIZE):
    for image, depth in scenes_at("scenes-depth", size):
        yield image, (depth * 200).astype(np.uint16)


def metres(stored, scale=1000):
    return (stored / scale).astype(np.float32)


def _camvid(root, folders, in_colour):
    colours, indices = (np.array(x, np.uint8) for x in zip(*CAMVID_COLOURS, strict=True))
    expected, scenes = {split: {} for split in CAMVID_NAMES}, labelled_scenes()
    for split, names in CAMVID_NAMES.items():
        for name, (image, labels) in zip(names, scenes, strict=False):
            images, targets = folders(split)
            save(root / images / f"{name}.png", image)
            if in_colour:
                save(root / targets / f"{name}_L.png", colours[labels])
            else:
                save(root / targets / f"{name}.png", np.minimum(indices[labels], 11))
            expected[split][name] = indices[labels]
    return expected


def camvid_segnet(root):
    return _camvid(root, lambda split: (split, f"{split}annot"), False)


def camvid_original(root):
    return _camvid(root, lambda _: ("701_StillsRaw_full", "LabeledApproved_full"), True)


def camvid_kaggle(root):
    other = {"train": "test", "val": "val", "test": "train"}
    return _camvid(root, lambda split: (other[split], f"{other[split]}_labels"), True)


def _cities():
    for split, cities in CITIES.items():
        folder = "train" if split == "holdout" else split
        for city in cities:
            for sequence in 0, 10:
                yield split, folder, f"{city}/{city}_{sequence:06d}_000019"


def cityscapes(root, kind="labelIds", convert=False, unpacked_into=""):
    """Every label id occurs, and the publisher's own table says what it must become."""
    train_ids = np.array([label.trainId for label in cityscapes_labels if label.id >= 0], np.uint8)
    of_scene = np.array([23, 11, 7, 8, 21, 17, 26, 24, 33, 0], np.uint8)
    expected = {split: {} for split in CITIES}
    for (split, folder, name), (image, labels) in zip(_cities(), labelled_scenes(), strict=False):
        ids = of_scene[labels]
        ids[1:3, :17] = np.arange(34).reshape(2, 17)
        images, targets = (
            root / unpacked_into.format(part) / part / folder for part in ("leftImg8bit", "gtFine")
        )
        save(images / f"{name}_leftImg8bit.png", image)
        save(targets / f"{name}_gtFine_{kind}.png", train_ids[ids] if convert else ids)
        save(targets / f"{name}_gtFine_color.png", image)
        expected[split][f"{name}_leftImg8bit"] = train_ids[ids]
    return expected


def cityscapes_train_ids(root):
    return cityscapes(root, "labelTrainIds", convert=True, unpacked_into="{}_trainvaltest")


def cityscapes_converted_in_place(root):
    return cityscapes(root, convert=True)


def cityscapes_depth(root):
    expected = {split: {} for split in CITIES}
    frames = zip(_cities(), labelled_scenes(), count(2000, 100), strict=False)
    for (split, folder, name), (image, labels), focal in frames:
        save(root / "leftImg8bit" / folder / f"{name}_leftImg8bit.png", image)
        stored = np.array([0, 1, *(256 * 8 * x + 1 for x in range(1, 9))], np.uint16)[labels]
        save(root / "disparity" / folder / f"{name}_disparity.png", stored)
        camera = root / "camera" / folder / f"{name}_camera.json"
        camera.parent.mkdir(parents=True, exist_ok=True)
        camera.write_text(json.dumps({"extrinsic": {"baseline": 0.2}, "intrinsic": {"fx": focal}}))
        depths = np.array([0, 0, *(0.2 * focal / (8 * x) for x in range(1, 9))], np.float32)
        expected[split][f"{name}_leftImg8bit"] = depths[labels]
    return expected


def make3d(root, counts=(4, 2)):
    expected, scenes = {"train": {}, "test": {}}, scenes_at("scenes", (32, 24))
    folders = ("Train400Img", "Train400Depth"), ("Test134", "Gridlaserdata")
    for split, (images, lasers), number in zip(expected, folders, counts, strict=True):
        (root / lasers).mkdir(parents=True)
        for index in range(number):
            name, depth = f"{split}{index}.1-p-{index:03d}t000", 5.0 + index % 50
            save(root / images / f"img-{name}.jpg", next(scenes)[0])
            grid = {"Position3DGrid": np.full((55, 305, 4), [-1, -2, -3, depth])}
            scipy.io.savemat(
                root / lasers / f"depth_sph_corr-{name}.mat", grid, do_compression=True
            )
            expected[split][f"img-{name}"] = np.full((460, 345), depth, np.float32)
    return expected


def _nyu_frames(size):
    numbers = ((split, n) for split, listed in NYU_NUMBERS.items() for n in listed)
    for (split, number), scene in zip(numbers, millimetre_scenes(size), strict=False):
        yield split, number, *scene


def nyuv2_numbered(root, size=SIZE):
    expected = {split: {} for split in NYU_NUMBERS}
    for split, number, image, depth in _nyu_frames(size):
        folder = root / split.replace("val", "train")
        save(folder / f"rgb/{number:04d}.jpg", image)
        save(folder / f"depth/{number:04d}.png", depth)
        expected[split][f"{number:04d}"] = metres(depth)
    return expected


def _nyuv2_mat(root, size):
    """Gives depths and labels. Classes 21, 11 and 894 are wall, floor and otherprop."""
    depths, labels = ({split: {} for split in NYU_NUMBERS} for _ in range(2))
    root.mkdir(parents=True, exist_ok=True)
    with h5py.File(root / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        for name, kind in {"images": "u1", "depths": "f4", "labels": "u2"}.items():
            shape = (*[3][: name == "images"], *size[::-1])
            file.create_dataset(name, (44, *shape), kind, chunks=(1, *shape))
        for split, number, image, depth in _nyu_frames(size):
            band = depth // 1000 % 4
            file["images"][number - 1], file["depths"][number - 1] = image.T, metres(depth).T
            file["labels"][number - 1] = np.array([0, 21, 11, 894])[band].T
            depths[split][f"{number:04d}"] = metres(depth)
            labels[split][f"{number:04d}"] = np.array([VOID, 0, 1, 39], np.uint8)[band]
    indices = {"trainNdxs": [[3], [4], [5], [44]], "testNdxs": [[1], [2], [9]]}
    scipy.io.savemat(root / "splits.mat", indices)
    return depths, labels


def nyuv2_mat(root, size=SIZE):
    return _nyuv2_mat(root, size)[0]


def nyuv2_seg(root):
    return _nyuv2_mat(root, SIZE)[1]


def nyuv2_bts(root, size=SIZE, folder="official_splits/{}"):
    expected = {split: {} for split in NYU_NUMBERS}
    for split, number, image, depth in _nyu_frames(size):
        scene = "kitchen" if split == "test" else "office"
        into = root / folder.format(split.replace("val", "train")) / scene
        save(into / f"rgb_{number - 1:05d}.jpg", image)
        save(into / f"sync_depth_{number - 1:05d}.png", depth)
        expected[split][f"{scene}/rgb_{number - 1:05d}"] = metres(depth)
    return expected


def _videos(size):
    names = "bedroom_0001", "kitchen_0028a", "kitchen_0028b"
    return zip(names, millimetre_scenes(size), strict=False)


def nyuv2_bts_videos(root, size=SIZE):
    """Videos and labelled frames side by side, as many repositories ask for them."""
    expected = {"train": {}, "test": nyuv2_bts(root, size, folder="")["test"]}
    for video, (image, depth) in _videos(size):
        save(root / video / "rgb_00045.jpg", image)
        save(root / video / "sync_depth_00045.png", depth)
        expected["train"][f"{video}/rgb_00045"] = metres(depth)
    return expected


def nyuv2_densedepth(root, size=SIZE):
    expected = {"train": {}, "test": {}}
    for video, (image, depth) in _videos(size):
        save(root / f"nyu2_train/{video}_out/1.jpg", image)
        stored = (depth // 40).astype(np.uint8)
        save(root / f"nyu2_train/{video}_out/1.png", stored)
        expected["train"][f"{video}_out/1"] = metres(stored, 25.5)
    for split, number, image, depth in _nyu_frames(size):
        if split == "test":
            save(root / f"nyu2_test/{number - 1:05d}_colors.png", image)
            save(root / f"nyu2_test/{number - 1:05d}_depth.png", depth)
            expected["test"][f"{number - 1:05d}_colors"] = metres(depth)
    return expected


def nyuv2_fastdepth(root, size=SIZE):
    frames = [("train", f"{video}/00001", *scene) for video, scene in _videos(size)]
    frames += [
        (s, f"official/{n:05d}", *scene) for s, n, *scene in _nyu_frames(size) if s == "test"
    ]
    expected = {"train": {}, "test": {}}
    for split, name, image, depth in frames:
        path = root / split.replace("test", "val") / f"{name}.h5"
        path.parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(path, "w") as file:
            file["rgb"], file["depth"] = image.transpose(2, 0, 1), metres(depth)
        expected[split][name] = metres(depth)
    return expected


def _own(root, facts, scenes, to_target):
    expected = {"train": {}, "test": {}}
    for split, number in {"train": 4, "test": 2}.items():
        for index, (image, stored) in zip(range(number), scenes, strict=False):
            save(root / split / f"images/{index}.png", image)
            save(root / split / f"targets/{index}.png", stored)
            expected[split][str(index)] = to_target(stored)
    splits = {name: {kind: f"{name}/{kind}" for kind in ("images", "targets")} for name in expected}
    (root / "mine.yaml").write_text(yaml.safe_dump(facts | {"splits": splits}))
    return expected


def _chase(root, images, raters):
    expected, scenes = {"train": {}, "test": {}}, labelled_scenes()
    for split, numbers in {"train": ["01L", "01R", "02L"], "test": ["11L", "14R"]}.items():
        for key in (f"Image_{number}" for number in numbers):
            image, labels = next(scenes)
            save(root / images / f"{key}.jpg", image | 64)  # all of it is lit
            for folder, suffix, least in zip(raters, ("1stHO", "2ndHO"), (2, 3), strict=True):
                save(root / folder / f"{key}_{suffix}.png", labels >= least)
            expected[split][key] = (labels >= 2).astype(np.uint8)
    return expected


def chase_flat(root):
    return _chase(root, ".", (".", "."))


def chase_foldered(root):
    expected = _chase(root, "images", ("1st_label", "2nd_label"))
    for key, labels in (expected["train"] | expected["test"]).items():
        labels[:, :3] = VOID
        save(root / f"mask/{key}.png", labels != VOID)
    return expected


def own_segmentation(root):
    facts = {"task": "segmentation", "classes": load_spec("scenes").classes, "ignore": [9]}
    return _own(root, facts, labelled_scenes(), lambda x: np.where(x == 9, VOID, x))


def own_depth(root):
    return _own(root, {"task": "depth", "units_per_metre": 1000}, millimetre_scenes(), metres)


def _anomalies(root, photo, mask, values=(0, 1, 255), names=("a cow", "rocks")):
    """People are the anomalies. Only with a third value is anything ignored."""
    expected = {}
    for name, (image, labels) in zip(names, labelled_scenes(), strict=False):
        labels[5:9, 5:9] = 7
        kinds = np.select([labels == 7, (labels == 9) & (len(values) > 2)], [1, 2])
        save(root / photo.format(name), image)
        save(root / mask.format(name), np.array(values, np.uint8)[kinds])
        expected[name] = np.array([0, 1, VOID], np.uint8)[kinds]
    return {"test": expected}


def road_anomaly(root):
    save(root / "frames/rocks.labels/labels_instance.png", np.ones(SIZE, np.uint8))
    return _anomalies(root, "frames/{}.jpg", "frames/{}.labels/labels_semantic.png", (0, 2))


def road_anomaly_renumbered(root):
    return _anomalies(root, "images/{}.jpg", "labels_masks/{}.png", (0, 2), "01")


def smiyc(root, photo="jpg"):
    for unlabelled in (
        f"images/sheep0000.{photo}",
        "labels_masks/validation0_labels_semantic_color.png",
    ):
        save(root / unlabelled, np.zeros((*SIZE, 3), np.uint8))
    names = "validation0", "validation1"
    return _anomalies(
        root, f"images/{{}}.{photo}", "labels_masks/{}_labels_semantic.png", names=names
    )


def smiyc_obstacle(root):
    return smiyc(root, "webp")


def fishyscapes(root):
    photo, names = (
        "leftImg8bit/test/04_Weg_8/{}_leftImg8bit.png",
        ["04_Weg_8_000000_000030", "04_Weg_8_000001_000020"],
    )
    save(root / photo.format("04_Weg_8_000000_000040"), np.zeros((*SIZE, 3), np.uint8))
    return _anomalies(root, photo, "fishyscapes_lostandfound/0007_{}_labels.png", names=names)


def renumbered(root):
    return _anomalies(root, "images/{}.png", "labels_masks/{}.png", names="01")


def own_anomalies(root):
    splits = {"test": {"images": "images", "targets": "labels_masks"}}
    facts = {"task": "anomaly", "normal": [0], "anomaly": [200], "ignore": [7], "splits": splits}
    expected = _anomalies(root, "images/{}.png", "labels_masks/{}.png", (0, 200, 7))
    (root / "mine.yaml").write_text(yaml.safe_dump(facts))
    return expected


ANOMALY_MAKERS = [
    (road_anomaly, "road-anomaly", "official"),
    (road_anomaly_renumbered, "road-anomaly", "renumbered"),
    (smiyc, "smiyc-anomaly", "official"),
    (smiyc_obstacle, "smiyc-obstacle", "official"),
    (fishyscapes, "fishyscapes-laf", "official"),
    *(
        (renumbered, x, "renumbered")
        for x in ("smiyc-anomaly", "smiyc-obstacle", "fishyscapes-laf")
    ),
    (own_anomalies, None, "own"),
]
# By maker: the data set (None for a user's own), and what the record says of the copy.
MAKERS = {
    camvid_segnet: ("camvid", {"layout": "segnet"}),
    camvid_original: ("camvid", {"layout": "original"}),
    camvid_kaggle: ("camvid", {"layout": "kaggle"}),
    chase_flat: ("chase-db1", {"layout": "flat"}),
    chase_foldered: ("chase-db1", {"layout": "foldered"}),
    cityscapes: ("cityscapes", {"layout": "official"}),
    cityscapes_train_ids: ("cityscapes", {"layout": "official"}),
    cityscapes_converted_in_place: ("cityscapes", {"layout": "official"}),
    cityscapes_depth: ("cityscapes-depth", {"layout": "official"}),
    make3d: ("make3d", {"layout": "official"}),
    nyuv2_numbered: ("nyuv2", {"layout": "numbered", "depth": "raw"}),
    nyuv2_mat: ("nyuv2", {"layout": "mat", "depth": "in-painted"}),
    nyuv2_bts: ("nyuv2", {"layout": "bts", "depth": "raw"}),
    nyuv2_bts_videos: ("nyuv2", {"layout": "bts", "depth": "raw"}),
    nyuv2_densedepth: ("nyuv2", {"layout": "densedepth", "depth": "in-painted"}),
    nyuv2_fastdepth: ("nyuv2", {"layout": "fastdepth", "depth": "in-painted"}),
    nyuv2_seg: ("nyuv2-seg", {"layout": "mat"}),
    own_segmentation: (None, {"layout": "own"}),
    own_depth: (None, {"layout": "own"}),
}
