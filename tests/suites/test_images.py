"""The image task, and the user's own images in every form that it takes."""

import os
import pickle
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import crlbench
from crlbench import UsageError
from crlbench.suites.images import pools
from crlbench.suites.images.env import Images

CLASSES = ["ant", "Bee", "cat 2", "cat 10", "éland"]
# Few colours, so that a palette holds them.
PIXELS = np.random.default_rng(0).choice(np.uint8([0, 102, 255]), (5, 3, 4, 6, 3))
LABELS = np.repeat(np.arange(5), 3)
FLAT = PIXELS.reshape(15, 4, 6, 3)
HASH = pools.fingerprint(list(PIXELS))


def folder(pixels=PIXELS, name="{}.png", convert=lambda image: image):
    for label, images in zip(CLASSES, pixels, strict=False):
        Path("pets", label).mkdir(parents=True, exist_ok=True)
        for number, image in zip((1, 2, 10), images, strict=True):
            convert(Image.fromarray(image)).save(Path("pets", label, name.format(number)))
    return Path("pets")


def npz(**arrays):
    np.savez("pets.npz", **arrays)
    return Path("pets.npz")


@pytest.mark.parametrize(
    ("shift", "epsilon", "reward", "moves"),
    [(1, 0, 1, 0.8), (1, 0.2, 0.792, 0.704), (1, 1, -0.04, 0.32), (0, 0.2, -0.248, 0.224)],
)
def test_expected_rewards_and_moves(shift, epsilon, reward, moves):
    env, rng, rewards, moved = Images(), np.random.default_rng(0), [], []
    env.reset(seed=0)
    env.switch(phase=1)
    for _ in range(10_000):
        state = env.state
        action = rng.integers(5) if rng.random() < epsilon else (state + shift) % 5
        _, got, *ends, _ = env.step(action)
        rewards.append(got), moved.append((env.state - state) % 5)
        assert not any(ends)
    assert np.mean(rewards) == pytest.approx(reward, abs=0.02)
    assert np.mean(moved) == pytest.approx(moves, abs=0.02) and set(moved) == {0, 1}
    assert np.std(rewards) == pytest.approx(0.01, rel=0.05) or epsilon


def test_by_default_a_state_shows_an_even_digit_and_the_table_says_so():
    from sklearn.datasets import load_digits

    digits, env = load_digits(), Images()
    label = {one.tobytes(): y for one, y in zip(digits.images, digits.target, strict=True)}
    env.reset(seed=0)
    for _ in range(100):
        image = env.step(0)[0]
        assert label[np.rint(image[..., 0] / 255 * 16).tobytes()] == 2 * env.state
    assert [len(images) for images in env.pools] == [178, 177, 181, 181, 174]
    assert pools.fingerprint(env.pools) == "5f716758b53433a5"  # or the suite needs a new version
    assert "digits" in crlbench.leaderboard("images").render()


def test_her_data_is_another_suite_and_is_not_called_digits(cli):
    suite = f"images:{folder()}"
    out = cli("evaluate", "--agent", "ptq-minhash", "--suite", suite, "--steps-per-task", 40)
    assert f"images-{HASH[:8]}" in out and "digits" not in out
    assert '"bins": 128' in crlbench.load_results("results").runs["settings"][0]
    changed = PIXELS.copy()
    changed[4, 2, 0, 0, 0] ^= 1
    assert pools.digest(folder(changed)) != HASH != pools.digest(folder(PIXELS[::-1]))


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("{}.png", lambda image: image),
        ("IMG_{}.PNG", lambda image: image.convert("RGBA")),
        ("Zoë's [copy] {}.Bmp", lambda image: image),
        ("{}.gif", lambda image: image.quantize(27)),
        ("-{}.tar.TIFF", lambda image: image),
    ],
)
def test_names_formats_and_stray_files_leave_the_hash_alone(name, convert):
    pets = folder(name=name, convert=convert)
    strays = ".DS_Store README.md ant/.DS_Store ant/Thumbs.db ant/._1.png ant/desktop.ini"
    strays += " __MACOSX/ant/._1.png .git/HEAD ant/.ipynb_checkpoints/1.png ant/@eaDir/1.png"
    for stray in strays.split():
        (pets / stray).parent.mkdir(parents=True, exist_ok=True)
        (pets / stray).write_bytes(b"\0\5\26\7")
    assert pools.digest(pets) == HASH


def test_images_look_as_in_a_viewer():
    grey = PIXELS[..., 0]
    expected = pools.digest(folder(grey))
    assert pools.read(Path("pets"))[0].shape == (3, 4, 6, 1)
    assert pools.digest(folder(grey, convert=lambda image: image.convert("RGB"))) == expected
    assert pools.digest(folder(grey.astype(np.uint16) * 257)) == expected
    ink = np.stack([0 * grey, 255 - grey], -1)  # black, on nothing
    assert pools.digest(folder(ink)) == expected

    exif = Image.Exif()
    exif[0x0112] = 6  # taken with the camera on its side
    Image.fromarray(np.rot90(grey[0, 0])).save("pets/ant/1.png", exif=exif)
    assert pools.digest(Path("pets")) == expected
    assert pools.read(folder(name="0{}.JPG"))[0].shape == (6, 4, 6, 3)


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": FLAT, "labels": LABELS},
        {"X": FLAT / 255, "y": LABELS.astype(float)},
        {"x_train": FLAT.astype(int), "y_train": LABELS[:, None], "x_test": FLAT[:1]},
        {"arr_0": FLAT.transpose(0, 3, 1, 2), "arr_1": np.array(list("abcde"))[LABELS]},
    ],
    ids=lambda arrays: next(iter(arrays)),
)
def test_an_npz_of_the_same_pixels_is_the_same_data(arrays):
    assert pools.digest(npz(**arrays)) == HASH


def python_2_batch(pixels, labels):
    """As CIFAR-10's were written: protocol 2, with byte strings, and NumPy's old module names."""

    def text(data):
        return b"T" + struct.pack("<I", len(data)) + data

    dtype = b"cnumpy\ndtype\nU\2u1K\0K\1\x87R(K\3U\1|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85U\1b\x87R(K\1"
    array += b"K%cM\0\x0c\x86" % len(labels) + dtype + b"\x89" + text(pixels.tobytes()) + b"tb"
    listed = b"](" + b"".join(b"K%c" % label for label in labels) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + listed + b"u."


@pytest.mark.parametrize("kind", ["py", "bin"])
def test_cifar_as_it_is_downloaded_or_unpacked(kind):
    pixels = np.random.default_rng(0).integers(256, size=(5, 10, 3072), dtype=np.uint8)
    labels, batches = np.arange(10, dtype=np.uint8)[::-1], Path(f"data/cifar-10-batches-{kind}")
    batches.mkdir(parents=True)
    for number, batch in enumerate(pixels, 1):
        if kind == "py":
            (batches / f"data_batch_{number}").write_bytes(python_2_batch(batch, labels))
        else:
            np.column_stack([labels, batch]).tofile(batches / f"data_batch_{number}.bin")
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(batches, batches.name)
    expected = pixels[:, ::-2].reshape(5, 5, 3, 32, 32).transpose(1, 0, 3, 4, 2)
    for path in (batches, batches.parent, Path("cifar.tar.gz")):
        assert np.array_equal(pools.read(path), expected)

    Path("cut.tar.gz").write_bytes(Path("cifar.tar.gz").read_bytes()[:50_000])
    with pytest.raises(UsageError, match="cut short"):
        pools.read(Path("cut.tar.gz"))
    next(batches.glob("*_3*")).unlink()
    with pytest.raises(UsageError, match="lacks data_batch_3"):
        pools.read(batches)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_no_file_gets_to_run_code():
    Path("cifar").mkdir()
    Path("cifar/data_batch_1").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UsageError, match=r"data_batch_1 is not a batch of CIFAR-10.*mkdir"):
        pools.read(Path("cifar"))
    with pytest.raises(UsageError, match="Python objects"):
        pools.read(npz(images=np.array([MakesAFolder()]), labels=[0]))
    assert not Path("ran").exists()


def replace(name, content):
    path = folder() / name
    path.write_bytes(content(path.read_bytes())) if callable(content) else content.save(path)
    return "pets"


def written(name):
    Path(name).write_text("1,2,3")
    return name


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: replace("Bee/2.png", Image.new("L", (5, 5))), "Bee/2.png' is 5×5 and"),
        (lambda: replace("Bee/2.png", lambda data: b""), "Bee/2.png': it is not an image"),
        (lambda: replace("Bee/2.png", lambda data: data[:60]), "Bee/2.png': image file is trunc"),
        (lambda: replace("ant/1.png", Image.new("1", (600, 600))), "1.png' has 600×600 pixels"),
        (lambda: replace("ant/0.tif", Image.new("F", (6, 4))), "save it with 8 bits"),
        (lambda: folder(PIXELS[:2]), "needs 5 classes, but pets has 2: 'ant', 'Bee'"),
        (lambda: (folder() / "asp").mkdir() or "pets", "asp' has no PNG"),
        (lambda: npz(images=FLAT, labels=LABELS % 4), "pets.npz has 4"),
        (lambda: npz(pictures=FLAT), "it has ['pictures']"),
        (lambda: npz(images=FLAT, labels=LABELS[1:]), "a label for each of 15"),
        (lambda: npz(images=FLAT, labels=LABELS / 3), "whole numbers"),
        (lambda: npz(images=FLAT.reshape(15, -1), labels=LABELS), "shape (15, 72)"),
        (lambda: npz(images=FLAT * 1.0, labels=LABELS), "from 0.0 to 255.0"),
        (lambda: npz(images=FLAT * np.nan, labels=LABELS), "from nan"),
        (lambda: written("pets.npz"), "not an .npz"),
        (lambda: written("pets.csv"), "Give a folder"),
        (lambda: "nowhere", "no data at nowhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_refused_by_name(make, said, cli):
    assert said in cli("evaluate", "--agent", "random", "--suite", f"images:{make()}", status=2)
    assert not Path("results").exists()


def test_a_checkpoint_holds_no_images_and_notices_a_change_in_them():
    large = np.random.default_rng(0).integers(256, size=(15, 64, 64), dtype=np.uint8)
    env = Images(data=str(npz(images=large, labels=LABELS).resolve()), pool=2)
    env.reset(seed=0)
    saved = pickle.dumps(env)
    again = pickle.loads(saved)
    assert len(saved) < large.nbytes / 2 and len(again.pools[0]) == 2
    for action in range(20):
        assert pickle.dumps(env.step(action % 5)) == pickle.dumps(again.step(action % 5))
    npz(images=large[::-1], labels=LABELS)
    with pytest.raises(ValueError, match="have changed"):
        pickle.loads(saved)
