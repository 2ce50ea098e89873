"""No command loses a file of the user's, and a model appears whole or not at all."""

import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

import augenc
from augenc import files
from augenc.files import locked, new_folder
from augenc.outputs import claim_output
from helpers import cli, small_config, write_toml

STORED = Path(__file__).parent / "released" / "each_modality" / "image"
MODEL_FILES = ["README.md", "model.json", "model.safetensors"]


def write(out, force=False, inputs=(), sources=(), meanwhile=lambda: None):
    output = claim_output(out, force, inputs, sources)
    meanwhile()
    with output.writing() as scratch:
        scratch.write_text("ours")


def refused(match):
    return pytest.raises(augenc.AugencError, match=match)


def test_only_an_unchanged_output_is_replaced_without_force(tmp_path):
    write(out := tmp_path / "a.csv")
    write(out)
    copy, before = Path(shutil.copy2(out, tmp_path / "b.csv")), out.stat()
    out.write_text("mine")
    os.utime(out, ns=(before.st_atime_ns, before.st_mtime_ns))
    for file in out, copy:
        with refused("--force"):
            write(file)
    assert out.read_text() == "mine"
    write(out, force=True)
    assert out.read_text() == "ours" and sorted(os.listdir(tmp_path)) == ["a.csv", "b.csv"]


def test_without_a_cache_it_writes_once_and_then_refuses(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AUGENC_CACHE", str(tmp_path / "file" / "cache"))
    write(out := tmp_path / "a.csv")
    with refused("--force"):
        write(out)
    write(out, force=True)


@pytest.mark.parametrize("way", ["named", "folder", "list", "config of a folder", "config of a list"])
@pytest.mark.parametrize("spelling", ["plain", "dots", "symlink", "hard link", "linked folder"])
def test_an_input_is_kept_even_with_force(tmp_path, way, spelling):
    (folder := tmp_path / "data" / "cats").mkdir(parents=True)
    (picture := folder / "0.png").write_text("mine")
    (listed := tmp_path / "list.csv").write_text("path,label\ndata/cats/0.png,cat\n")
    (tmp_path / "symlink.png").symlink_to(picture)
    (tmp_path / "hard link.png").hardlink_to(picture)
    (tmp_path / "linked").symlink_to(folder)
    outs = {"plain": picture, "dots": folder / ".." / "cats" / "0.png", "linked folder": tmp_path / "linked" / "0.png"}
    path = picture if way == "named" else folder.parent if way.endswith("folder") else listed
    config = augenc.load_config(small_config(path, kind="folder" if path.is_dir() else "manifest"))
    given = {"sources": [config]} if way.startswith("config") else {"inputs": [path]}
    with refused("one of the inputs"):
        write(outs.get(spelling, tmp_path / f"{spelling}.png"), force=True, **given)


def test_an_output_may_lie_in_an_input_folder_but_not_be_named_as_an_input(tmp_path):
    for _ in range(2):
        write(out := tmp_path / "a.csv", inputs=[tmp_path])
    with refused("one of the inputs"):
        write(out, force=True, inputs=[out])


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("existed", [False, True])
def test_a_file_that_is_written_during_the_work_is_kept(tmp_path, force, existed):
    out = tmp_path / "a.csv"
    if existed:
        write(out)
    with refused("while the command ran"):
        write(out, force, meanwhile=lambda: out.write_text("my labels"))
    assert out.read_text() == "my labels" and os.listdir(tmp_path) == ["a.csv"]


@pytest.mark.parametrize("command", ["predict", "embed", "search", "preview", "report", "export"])
def test_each_command_keeps_the_users_file(command, run, videos, tmp_path):
    new = next((STORED / "new").rglob("*.png"))
    *arguments, name = {
        "predict": (STORED / "model", new, "--out", "labels.csv"),
        "embed": (STORED / "run", new, "--out", "a.npz"),
        "search": (STORED / "model", new, "--in", new, "--sheet", "a.png"),
        "preview": (write_toml(tmp_path / "c.toml", small_config(videos)), "--count", 1, "--out", "a.png"),
        "report": (STORED / "run", "--no-baseline", "--out", "a.html"),
        "export": (run, "--out", "a.safetensors"),
    }[command]
    (out := tmp_path / name).write_text("mine")
    assert "--force" in cli(command, *arguments, out).stderr and out.read_text() == "mine"
    forced = cli(command, *arguments, out, "--force")
    if command == "export":  # it gets past the check, to a refusal that costs less than an export
        assert "not from timm" in forced.stderr
    else:
        assert forced.exit_code == 0 and out.read_bytes() != b"mine"
        claim_output(out, force=False)


def test_a_picture_of_the_training_data_is_no_place_for_a_sheet(tmp_path):
    shutil.copytree(STORED / "new", new := tmp_path / "new")
    picture = next(new.rglob("*.png"))
    with refused("one of the inputs"):
        augenc.search(STORED / "model", next((STORED / "new").rglob("*.png")), new, sheet=picture, force=True)


def test_a_second_fit_is_refused_and_a_folder_keeps_its_hidden_entries(run, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    with locked(tmp_path), refused("Another process"):
        augenc.fit(run, tmp_path, probe=True)
    monkeypatch.chdir(tmp_path)
    augenc.fit(run, ".", probe=True)
    assert sorted(os.listdir()) == [".git", *MODEL_FILES]
    with refused("not an empty folder"):
        augenc.fit(run, ".", probe=True)


def fill(folder, meanwhile=lambda: None):
    with new_folder(folder, last="model.json") as staging:
        for name in MODEL_FILES:
            (staging / name).write_text("ours")
        meanwhile()


@pytest.mark.parametrize("moves", [0, 1, 2])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_folder_can_be_used_again_after_a_kill_at_any_move(tmp_path, monkeypatch, moves, is_edited):
    folder, rename, done = tmp_path / "model", Path.rename, []

    def rename_until_killed(source, target):
        if len(done) == moves:
            monkeypatch.setattr(files, "_clear_leftovers", lambda _: None)  # a killed process tidies nothing
            raise KeyboardInterrupt
        done.append(rename(source, target))

    monkeypatch.setattr(Path, "rename", rename_until_killed)
    with pytest.raises(KeyboardInterrupt):
        fill(folder)
    monkeypatch.undo()
    assert not (folder / "model.json").exists()
    if is_edited:
        (folder / "README.md").write_text("my notes")
    with refused("not an empty folder") if is_edited else nullcontext():
        fill(folder)
    assert sorted(os.listdir(folder)) == (["README.md"] if is_edited else MODEL_FILES)


def test_a_failure_leaves_nothing_and_a_file_that_appears_is_kept(tmp_path):
    with pytest.raises(ZeroDivisionError):
        fill(folder := tmp_path / "model", lambda: 1 / 0)
    assert not folder.exists()
    with refused("appeared"):
        fill(folder, lambda: (folder / "model.json").write_text("mine"))
    assert os.listdir(folder) == ["model.json"] and (folder / "model.json").read_text() == "mine"
