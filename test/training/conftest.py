import shutil

import pytest

from degman_core.frames.files import list_images


@pytest.fixture(scope="session")
def images(data, tmp_path_factory):
    """A few labelled images, and a damaged one."""
    root = tmp_path_factory.mktemp("training")
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for path in list_images(data / "coco/images/train")[:24]:
        shutil.copyfile(path, root / "images" / path.name)
        shutil.copyfile(
            data / f"coco/labels/train/{path.stem}.txt", root / f"labels/{path.stem}.txt"
        )
    (root / "images/broken.jpg").write_text("not a picture")
    return root / "images"
