import numpy as np
import pytest
from PIL import Image

from edge.errors import EdgeError
from edge.graph import Tensor
from edge.inputs.labels import Truth, read_labels
from edge.inputs.samples import Reader
from edge.options import Picture

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")
X = np.arange(3, dtype="float32")[None]


def reader(*names):
    return Reader([{name: Tensor.new(name, (1, 3), "float32") for name in names}])


def pixels_of(path, shape=(4, 6, 3), **options):
    signature = {"x": Tensor.new("x", shape, "uint8")}
    return Reader([signature], Picture("x", (0,), (1,), **options)).arguments([str(path)])["x"]


def test_every_way_to_name_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("lr=1.npy", X)
    np.savez("both.npz", **{"a": X, "b=c": X + 1})
    np.savez("unnamed.npz", X)
    for arguments in (["lr=1.npy"], ["a=lr=1.npy"], ["unnamed.npz"], ["a=both.npz"]):
        np.testing.assert_array_equal(reader("a").arguments(arguments)["a"], X)
    for arguments in (["both.npz"], ["a=unnamed.npz", "b=c=both.npz"]):
        np.testing.assert_array_equal(reader("a", "b=c").arguments(arguments)["b=c"], X + 1)
    for arguments, message in [
        (["lr=1.npy"], "NAME=FILE"),
        (["a=lr=1.npy"], "'b=c' is missing"),
        (["both.npz", "a=lr=1.npy"], "given twice"),
        (["z=both.npz"], "none of the inputs"),
        (["a=absent.npy"], "No such file"),
        (["a=photo.jpg"], "--image a"),
    ]:
        with pytest.raises(EdgeError, match=message):
            reader("a", "b=c").arguments(arguments)


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.png"])
def test_damaged_files_are_refused(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(PIXELS).save(path) if name == "x.png" else (np.save if name == "x.npy" else np.savez)(path, PIXELS)
    whole = path.read_bytes()
    for length in (0, 5, 20, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(EdgeError, match=name):
            pixels_of(path)


def test_pictures_come_out_as_a_viewer_shows_them(tmp_path):
    path, grey = tmp_path / "x.png", PIXELS[..., :1].repeat(3, 2)
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    hidden = np.dstack([PIXELS, np.zeros((4, 6), "uint8")])
    for picture, extras, expected in [
        (Image.fromarray(PIXELS), {}, PIXELS),
        (Image.fromarray(PIXELS).convert("RGBA"), {}, PIXELS),
        (Image.fromarray(PIXELS).quantize(), {}, PIXELS),
        (Image.fromarray(PIXELS[..., 0]), {}, grey),
        (Image.fromarray(PIXELS[..., 0].astype("uint16") * 257), {}, grey),
        (Image.fromarray(np.rot90(PIXELS)), {"exif": turned}, PIXELS),
        (Image.fromarray(hidden), {}, np.full_like(PIXELS, 255)),
    ]:
        picture.save(path, **extras)
        np.testing.assert_array_equal(pixels_of(path), expected)


def test_a_16_bit_pgm_is_scaled(tmp_path):
    (path := tmp_path / "x.pgm").write_bytes(b"P5 6 4 65535 " + PIXELS[..., 0].repeat(2).tobytes())
    np.testing.assert_array_equal(pixels_of(path, (4, 6, 1)), PIXELS[..., :1])


def test_pictures_that_cannot_be_read_are_not_passed_over(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jfif")
    (tmp_path / "b.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    samples = Reader([{"x": Tensor.new("x", PIXELS.shape, "uint8")}]).samples(tmp_path)
    assert next(samples)[0] == "a.jfif"
    with pytest.raises(EdgeError, match=r"b\.HEIC as a picture"):
        next(samples)


def test_pictures_are_fitted_and_ordered(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "x.png")
    np.testing.assert_array_equal(pixels_of(path, pixel_order="bgr"), PIXELS[..., ::-1])
    np.testing.assert_array_equal(pixels_of(path, (4, 4, 3), resize="crop"), PIXELS[:, 1:5])
    boxed = np.pad(PIXELS, [(1, 1), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(pixels_of(path, (6, 6, 3), resize="letterbox"), boxed)
    assert pixels_of(path, (1, 8, 3, 1)).shape == (1, 8, 3, 1)


def test_a_folder_gives_its_samples_in_order(tmp_path):
    (tmp_path / "b").mkdir()
    np.save(tmp_path / "a.npy", X[0])
    np.save(tmp_path / "b/stack.npy", np.concatenate([X + 1, X + 2]))
    np.savez(tmp_path / "c.npz", x=np.stack([X + 3]))
    for name in ("._a.npy", "Thumbs.db"):
        (tmp_path / name).write_text("not a sample")
    samples = dict(reader("x").samples(tmp_path))
    assert list(samples) == ["a.npy", "b/stack.npy[0]", "b/stack.npy[1]", "c.npz[0]"]
    np.testing.assert_array_equal([feeds["x"] for feeds in samples.values()], [X, X + 1, X + 2, X + 3])


def test_labels_saved_on_windows(tmp_path):
    (path := tmp_path / "labels.txt").write_bytes("\ufeffcat\r\ncafé, au lait\r\n\r\n".encode())
    assert read_labels(path, 2) == ["cat", "café, au lait"]
    with pytest.raises(EdgeError, match="2 lines, but the model has 3 classes"):
        read_labels(path, 3)
    path.write_text("cat\ndog", "utf-16")
    with pytest.raises(EdgeError, match="UTF-8"):
        read_labels(path, 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff2\r\n1\r\n\r\n",
        "2.000e+00\n1.0",
        "file,class\nsub\\b.png,1,\na 1.png,2,\n,,",
        '"a 1.png";2\nsub/b.png 1\nother.png\t0',
    ],
)
def test_truth(tmp_path, text):
    (path := tmp_path / "truth.txt").write_text(text)
    assert Truth(path, 3).of(["a 1.png", "sub/b.png"]).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1", "1 classes for 2"),
        ("1\n3", "numbered 0 to 2"),
        ("class\n1\n2", "line 1"),
        ("file,class\na,N/A\nb,1", "line 2"),
        ("1\n1.5", "class 1.5"),
        ("a,1\nc,1", "no line for b"),
        ("a,1\nb,1\na,2", "two classes"),
    ],
)
def test_doubtful_truth_is_refused(tmp_path, text, message):
    (path := tmp_path / "truth.txt").write_text(text)
    with pytest.raises(EdgeError, match=message):
        Truth(path, 3).of(["a", "b"])


def test_numbered_files_come_as_people_count_and_need_named_truth(tmp_path):
    for number in (9, 10):
        np.save(tmp_path / f"{number}.npy", X)
    names = list(dict(reader("x").samples(tmp_path)))
    assert names == ["9.npy", "10.npy"]
    (path := tmp_path / "truth.txt").write_text("1\n2")
    with pytest.raises(EdgeError, match="order is in doubt"):
        Truth(path, 3).of(names)
