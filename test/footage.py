"""Streams for tests: healthy ones that are hard to tell from a freeze, and broken ones."""

import av
import cv2
import numpy as np

from degman_core.frames import Frame


def stream(images, rate=10):
    return [Frame(index / rate, image) for index, image in enumerate(images)]


def noisy(image, sigma, seed):
    noise = np.empty(image.shape, np.int16)
    cv2.setRNGSeed(seed + 1)
    cv2.randn(noise, (0,) * 3, (sigma,) * 3)
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def through_jpeg(image, quality):
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


def write_video(path, images, rate=10, codec="libx264", **options):
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate, options={"preset": "veryfast", **options})
        for index, image in enumerate(images):
            height, width = (side // 2 * 2 for side in image.shape[:2])
            if not index:
                video.codec_context.height, video.codec_context.width = height, width
            frame = av.VideoFrame.from_ndarray(image[:height, :width].copy(), format="bgr24")
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def braking(picture, rate=10, seconds=2.0, waiting=4.0, sigma=1.5):
    """A vehicle that drives for a second, brakes evenly and waits, with its sensor's noise."""
    height, width = picture.shape[:2]
    speeds = np.clip((1 + seconds - np.arange(0, 1 + seconds + waiting, 1 / rate)) / seconds, 0, 1)
    for index, way in enumerate(np.cumsum(speeds) / rate):
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, 1.1 * np.exp(0.2 * way))
        matrix[0, 2] += 0.04 * width * way
        yield noisy(cv2.warpAffine(picture, matrix, (width, height)), sigma, index)


def _clock(fresh, stuck, index):
    text, height = f"12:00:{index:05}", len(stuck)
    return cv2.putText(stuck.copy(), text, (20, height // 8), 0, height / 400, (255, 255, 255), 2)


def _part_frozen(part):
    def fault(fresh, stuck, index):
        image, place = fresh.copy(), part(*fresh.shape[:2])
        image[place] = stuck[place]
        return image

    return fault


def _sheared(fresh, stuck, index):
    padded = np.pad(fresh.reshape(len(fresh), -1), ((0, 0), (0, 6)))
    return padded.ravel()[: fresh.size].reshape(fresh.shape)


def _filled(first, last, colour=None):
    def fault(fresh, stuck, index):
        image, top = fresh.copy(), int(first * len(fresh))
        image[top : int(last * len(fresh))] = fresh[top] if colour is None else colour
        return image

    return fault


def _bands(fresh, stuck, index):
    wave = np.sin(np.arange(len(fresh)) / len(fresh) * 40 + index)
    return (fresh * (0.6 + 0.4 * wave)[:, None, None].astype("f4")).astype(np.uint8)


def _stuck_buffers(fresh, stuck, index):
    return (stuck, stuck[:, ::-1].copy(), fresh // 128)[index % 3]


# By name: the frame that is sent in place of a fresh one, and the faults that may be named.
# `stuck` is the last healthy frame.
BROKEN = {
    "frozen and re-encoded": (lambda _, stuck, i: through_jpeg(stuck, 70 + i % 23), {"frozen"}),
    "frozen under a clock": (_clock, {"frozen"}),
    "frozen with noise": (lambda _, stuck, i: noisy(stuck, 3, i), {"frozen"}),
    "lower half frozen": (_part_frozen(lambda h, w: np.s_[h // 2 :]), {"frozen"}),
    "upper half frozen": (_part_frozen(lambda h, w: np.s_[: h // 2]), {"frozen"}),
    "left half frozen": (_part_frozen(lambda h, w: np.s_[:, : w // 2]), {"frozen"}),
    "99% frozen": (_part_frozen(lambda h, w: np.s_[h // 100 :]), {"frozen"}),
    "a stuck buffer in turn": (lambda fresh, stuck, i: (fresh, stuck)[i % 2], {"frozen"}),
    "noisy loop": (
        lambda _, stuck, i: noisy(np.roll(stuck, 40 * (i % 3), 1), 2, i),
        {"frozen"},
    ),
    "stuck buffers and black": (_stuck_buffers, {"frozen", "blank"}),
    "two of five black": (lambda fresh, _, i: fresh * (i % 5 > 1), {"blank"}),
    "frozen with changing gain": (
        lambda _, stuck, i: noisy(cv2.convertScaleAbs(stuck, alpha=1 + 0.05 * np.sin(i)), 1, i),
        {"frozen"},
    ),
    "sheared": (_sheared, {"corrupt"}),
    "repeated row": (_filled(0.5, 1), {"corrupt"}),
    "grey slice": (_filled(0.45, 0.65, 128), {"corrupt"}),
    "green slice": (_filled(0.7, 1, (0, 135, 0)), {"corrupt"}),
    "flicker": (_bands, {"corrupt"}),
}


def broken(images, name, start):
    fault, stuck = BROKEN[name][0], images[start - 1]
    return images[:start] + [fault(fresh, stuck, i) for i, fresh in enumerate(images[start:])]
