import pytest

from spbench.matrices import matrix_files


def test_names_are_short_and_unique(tmp_path):
    expected = {
        "wiki-Vote": "wiki-Vote.mtx.gz",
        "HB.1": "HB.1.TAR.GZ",
        "ma_matrice_é_2_": "ma matrice é (2).npz",
        "0.5-layer": "0.5/layer.smtx",
        "0.9-layer": "0.9/layer.smtx",
        "twin.mtx": "twin.mtx",
        "twin.npz": "twin.npz",
        "a_b.mtx": "a b.mtx",
        "a_b.mtx_": "a_b.mtx",
    }
    for name in [*expected.values(), "README.md", "._twin.mtx", ".git/old.mtx", "dir.mtx/notes"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert matrix_files(tmp_path) == {name: tmp_path / file for name, file in expected.items()}


def test_a_wrong_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*typo"):
        matrix_files(tmp_path / "typo")
    (tmp_path / "m.mtx").touch()
    with pytest.raises(NotADirectoryError, match=r"m\.mtx is a file"):
        matrix_files(tmp_path / "m.mtx")
