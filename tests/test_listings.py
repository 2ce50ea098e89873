import numpy as np
import pytest
import torch
from PIL import Image

import augenc
from helpers import open_data

COLORS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}


def paint(path, color="red", size=(16, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, COLORS[color]).save(path)


def pixels(samples):
    return samples.read(torch.arange(len(samples)), torch.zeros(1, len(samples), 1))[0]


def contents(corpus):
    return {
        split: [
            (path, corpus.classes[label], subject)
            for path, label, subject in zip(s.paths, s.labels, s.subjects, strict=True)
        ]
        for split, s in corpus.splits.items()
    }


def test_labels_follow_their_videos_through_a_split_and_past_a_bad_file(videos, tmp_path):
    files = sorted(videos.rglob("*.mp4"))
    rows = [f"{file},{file.parent.name},{'test' if n % 2 else 'train'}" for n, file in enumerate(files)]
    (tmp_path / "index.csv").write_text("\n".join(["path,label,split", "missing.mp4,red,train", *rows]))
    corpus = open_data(kind="manifest", path=tmp_path / "index.csv", frames=1)
    for split in ("train", "test"):
        strongest = pixels(corpus.splits[split]).float().mean(dim=(1, 3, 4)).argmax(dim=1)
        assert [("red", "green", "blue")[c] for c in strongest] == [
            corpus.classes[n] for n in corpus.splits[split].labels
        ]
        assert len(strongest) == 12
    assert [skipped.reason for skipped in corpus.skipped] == ["it does not exist"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPath;Label;Split\r\nsub\\a (1).png;red;Train\r\n;;\r\nb.png;NA;TEST\r\n\r\n",
        'Path,D:\\clips\npath,label,split,note\nsub/a (1).png,red,train,"two,\nlines"\nb.png,NA,test,',
        "My clips, 2024\n\n label \t path \tsplit\nred\t sub/a (1).png\ttraining\nNA\tb.png\ttest",
        'sep=,\n"path", "label", "split",\n"sub/a (1).png", "red", "train",\npath,label,split,\nb.png,NA,test,',
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    paint(tmp_path / "sub" / "a (1).png")
    paint(tmp_path / "b.png")
    (tmp_path / "index.csv").write_bytes(text.encode())
    assert contents(open_data(kind="manifest", path=tmp_path / "index.csv")) == {
        "train": [(str(tmp_path / "sub" / "a (1).png"), "red", "")],
        "val": [],
        "test": [(str(tmp_path / "b.png"), "NA", "")],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,label\na.png,x", "no header with a column 'path'"),
        (b"path,split\na.png,train\nb.png,tset", "line 3: the split is 'tset'"),
        (b"path,label\na,b.png,x", "line 2: 3 cells"),
        (b'path,note\na.png,\nb.png,"Best of\nc.png,\nd.png,', "line 3: a double quote is not closed"),
        (b'path,note\na.png,"x\nb.png,\nc.png,y"', "line 2: a double quote is not closed"),
        (b"path,label,split\na.png,x,train\nb.png,test", "line 3: .* a cell is missing"),
        (b"path,label\n,x", "line 2: the path is empty"),
        ("path\na.png".encode("utf-16"), "not UTF-8"),
        (b"path,label\n", "no videos or images"),
    ],
)
def test_a_faulty_manifest_is_explained(tmp_path, content, message):
    (tmp_path / "index.csv").write_bytes(content)
    with pytest.raises(augenc.AugencError, match=message):
        open_data(kind="manifest", path=tmp_path / "index.csv")


def test_a_made_split_keeps_subjects_together(tmp_path):
    for number in range(40):
        paint(tmp_path / f"{number}.png")
    (tmp_path / "index.csv").write_text(
        "path,label,subject\n" + "".join(f"{n}.png,{n % 2},s{n // 4}\n" for n in range(40))
    )
    first, again, other = (
        open_data(kind="manifest", path=tmp_path / "index.csv", split_seed=seed) for seed in (0, 0, 1)
    )
    assert [len(set(samples.subjects)) for samples in first.splits.values()] == [7, 1, 2]
    assert contents(first) == contents(again) != contents(other)


def test_class_folders_are_split_within_each_class_and_stray_files_ignored(tmp_path):
    for color in COLORS:
        for number in range(10):
            paint(tmp_path / color / f"{number}.{'PNG' if number else 'jpg'}", color, (16, 16 + number))
    for stray in (".DS_Store", "red/._0.jpg", "notes.txt"):
        (tmp_path / stray).write_text("x")
    corpus = open_data(kind="folder", path=tmp_path)
    assert (corpus.spec.modality, corpus.classes, corpus.skipped) == ("image", list(COLORS), [])
    assert [samples.labels.bincount().tolist() for samples in corpus.splits.values()] == [[7] * 3, [1] * 3, [2] * 3]


def test_unlabelled_files_of_mixed_sizes_are_all_for_training(tmp_path):
    for number, size in enumerate([(40, 20), (90, 30), (64, 32)]):
        paint(tmp_path / f"{number}.png", size=size)
    corpus = open_data(kind="folder", path=tmp_path, source_size=16, center_crop=1)
    assert corpus.classes == [] and pixels(corpus.pretraining).shape == (3, 3, 16, 32)


def test_image_modes_and_orientation(tmp_path):
    Image.fromarray(np.full((8, 8), 128 * 257, np.uint16)).save(tmp_path / "0.png")
    Image.new("LA", (8, 8), (128, 255)).save(tmp_path / "1.png")
    Image.new("RGB", (8, 8), (128,) * 3).convert("CMYK").save(tmp_path / "2.tif")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (16, 8), (128,) * 3).save(tmp_path / "3.jpg", exif=exif)
    corpus = open_data(kind="folder", path=tmp_path)
    assert (pixels(corpus.pretraining) == 128).all()
    assert (corpus.items[3]["width"], corpus.items[3]["height"]) == (8, 16)


def test_an_image_is_shown_as_a_viewer_shows_it_or_refused(tmp_path):
    marked, exif = Image.new("RGB", (16, 16)), Image.Exif()
    marked.paste("white", (0, 0, 8, 8))
    exif[0x0112] = 6  # turn it clockwise
    marked.save(tmp_path / "0.png", exif=exif)
    Image.new("RGBA", (16, 16), (255, 0, 0, 0)).save(tmp_path / "1.png")
    for mode in "FI":
        Image.new(mode, (16, 16), 1).save(tmp_path / f"{mode}.tif")
    corpus = open_data(kind="folder", path=tmp_path)
    turned, transparent = pixels(corpus.pretraining)
    assert turned[0, ::15, ::15].tolist() == [[0, 255], [0, 0]] and (transparent == 128).all()
    assert ["32 bits" in skipped.reason for skipped in corpus.skipped] == [True, True]


def test_a_file_on_both_sides_is_noticed_under_two_spellings(tmp_path, caplog):
    paint(tmp_path / "sub" / "a.png")
    (tmp_path / "index.csv").write_text("path,split\nsub/a.png,train\nsub/../sub/a.png,test")
    open_data(kind="manifest", path=tmp_path / "index.csv")
    assert "1 files are in both" in caplog.text


def test_spellings_of_one_label_are_one_class(tmp_path, caplog):
    for number in range(9):
        paint(tmp_path / f"{number}.png")
    labels = ["CAFÉ", "café", "café", "cafe\u0301", "A", "a", "1", "1", "1.0"]
    (tmp_path / "index.csv").write_text(
        "path,label\n" + "".join(f"{n}.png,{x}\n" for n, x in enumerate(labels)), "utf-8"
    )
    assert open_data(kind="manifest", path=tmp_path / "index.csv").classes == ["1", "A", "a", "café"]
    assert "reading 'CAFÉ' as 'café'" in caplog.text


def test_a_column_or_folder_level_that_is_nearly_right_is_pointed_out(tmp_path, caplog):
    for split in ("train", "test"):
        paint(tmp_path / "set" / split / "red" / "a.png")
    with pytest.raises(augenc.AugencError, match="split folders are deeper down"):
        open_data(kind="folder", path=tmp_path)
    (tmp_path / "index.csv").write_text("path,class,splt,subject_id,trial\nset/test/red/a.png,x,test,1,1")
    open_data(kind="manifest", path=tmp_path / "index.csv")
    assert [f"'{name}'" in caplog.text for name in ("class", "splt", "subject_id", "trial")] == [
        True,
        True,
        True,
        False,
    ]


def test_an_overwritten_frame_is_read_again(tmp_path):
    (tmp_path / "index.csv").write_text("path\nclip")
    for color, values in COLORS.items():
        paint(tmp_path / "clip" / "1.png", color)
        frame = pixels(open_data(kind="manifest", path=tmp_path / "index.csv").pretraining)
        assert tuple(frame[0, 0, :, 0, 0].tolist()) == values


@pytest.mark.parametrize("last", ["Total,2", "Grand total:,2", "SUM,"])
def test_a_last_row_of_totals_is_no_sample(last, tmp_path):
    for color in ("red", "blue"):
        paint(tmp_path / f"{color}.png", color)
    (tmp_path / "index.csv").write_text(f"path,label\nred.png,red\nblue.png,blue\n{last}\n")
    corpus = open_data(kind="manifest", path=tmp_path / "index.csv")
    assert list(corpus.classes) == ["blue", "red"] and not corpus.skipped


def test_a_last_sample_whose_id_reads_like_a_total_is_kept(tmp_path):
    for name, color in (("plus", "red"), ("sum", "blue")):
        paint(tmp_path / "pictures" / f"{name}.png", color)
    (tmp_path / "index.csv").write_text("path,label\nplus,red\nsum,blue\n")
    corpus = open_data(kind="manifest", path=tmp_path / "index.csv")
    assert list(corpus.classes) == ["blue", "red"] and not corpus.skipped
