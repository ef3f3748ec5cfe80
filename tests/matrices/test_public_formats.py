"""Edge lists, Rutherford-Boeing, MATLAB files, graph data sets, compressors and pipes."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import os
import random
import re
import threading
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
from matrices.test_read import DENSE, TEXT, mutate, tar

from spbench.matrices import matrix_files, read_matrix, uniform

SNAP = "# Directed graph: a.txt\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n0\t1\n3\t0\n1\t3\n"
GRAPH = [[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [1, 0, 0, 0]]
WEIGHTED = (np.array(GRAPH) * [[0.5], [-2], [0], [7]]).tolist()


@pytest.fixture
def read(tmp_path):
    def read(contents, name="a.txt", **options):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        matrix = read_matrix(tmp_path / name, **options)
        assert isinstance(matrix, sp.csr_array) and matrix.has_canonical_format
        return matrix.toarray().tolist()

    return read


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return file.getvalue()


def csr_arrays(prefix, dense):
    a = sp.csr_array(dense)
    return {prefix + name: getattr(a, name) for name in ("data", "indices", "indptr", "shape")}


def boeing(kind, sizes, formats, *cards, counts="4 1 1 2"):
    return "\n".join(
        [f"{'A title':72}KEY", f"  {counts}", f"{kind}   {sizes}", formats, *cards, ""]
    )


@pytest.mark.parametrize(
    ("text", "dense"),
    [
        (SNAP, GRAPH),
        (SNAP.replace("\n", "\r\n").encode("utf-16"), GRAPH),
        ("0 1\n  3   0 # back\n\n1 3", GRAPH),
        ("id_1,id_2\n0,1\n3,0\n1,3\n", GRAPH),
        ('My graph\n;\n"Target";"Source"\n"1";"0"\n0;3\n3;1\n;\n', GRAPH),
        (",source,target\n0,0,1\n1,3,0\n2,1,3\n", GRAPH),
        ("ToNodeId\t# FromNodeId\n1\t0\n0\t3\n3\t1\n", GRAPH),
        ("from,to,remark\n0,1,seen twice\n3,0,new\n1,3,\n", GRAPH),
        ("from to\n1 0 1\n2 3 0\n3 1 3\n", GRAPH),
        ('"from" "to"\n"1" 0 1\n"2" 3 0\n"3" 1 3\n', GRAPH),
        ('"","V1","V2"\n"1",0,1\n"2",3,0\n"3",1,3e+00\n', GRAPH),
        (",0,1\n0,0,1\n1,3,0\n2,1,3\n", GRAPH),
        (",3,0,\n,0,1,\n,1,3,\n", GRAPH),
        ("id,u,v,weight\n0,0,1,0.5\n1,3,0,7\n2,1,3,-2\n", WEIGHTED),
        ("#,a,b\n1,0,1\n2,3,0\n3,1,3\n", GRAPH),
        (",1,0\n0,0,1\n1,3,0\n2,1,3\n", GRAPH),
        ("# weight,a,b\n0.5,0,1\n7,3,0\n-2,1,3\n", WEIGHTED),
        ("weight,u,v\n0.5,0,1\n7,3,0\n-2,1,3\n", WEIGHTED),
        (
            "0 1 {'weight': 0.5}\n3 0 {'a': 'b c', 'weight': 7}\n1 3 {'weight': np.int64(-2)}\n",
            WEIGHTED,
        ),
        ("0 1 {}\n3 0 {}\n1 3 {}\n", GRAPH),
        (written(np.savetxt, [[0, 1], [3, 0], [1, 3]]), GRAPH),
        ("# SRC DST UNIXTS\n0 1 1082040961\n3 0 1082155839\n1 3 1082414391\n", GRAPH),
        ("0,1,0.5\n3,0,7\n1,3,-2\n", WEIGHTED),
        ("3,0,7\n0,1,0.5\n1,3,-1\n1,3,-1\n", WEIGHTED),
        ("% asym\n0 1 .5 1289241911\n3 0 +7 1289241912\n1 3 -2 1289241913\n", WEIGHTED),
        ("source,target,kind,weight\n0,1,a b,0.5\n3,0,x,7\n1,3,c,-2\n", WEIGHTED),
    ],
)
def test_an_edge_list_is_read_as_listed(read, text, dense):
    assert read(text) == dense


@pytest.mark.parametrize(
    ("text", "cause", "options", "shape"),
    [
        ("0 1 1082040961\n1 2 1082155839\n", "weights or times", {"format": "edges"}, 3),
        ("3 3 2\n1 1 5\n2 3 4\n", "without its banner", {"format": "weighted-edges"}, 4),
        ("3 3\n1 2\n2 3\n3 1\n", "numbers of nodes and edges", {"format": "edges"}, 4),
        ("a,b,year\n0,1,1999\n", "in several ways", {"edge_columns": ("b", "a")}, 2),
        ("u,v,year\n0,1,1999\n", "'year' may or may not", {"edge_columns": "u, v, year"}, 2),
        ("id,a,b,weight\n0,5,6,1.5\n", "in several ways", {"edge_columns": (2, 3, 4)}, 7),
        ("0,5,6\n1,2,3\n2,4,1\n", "row labels", {"edge_columns": (2, 3)}, 7),
        ("0,1\n5,6\n", "an edge or a header", {"format": "edges"}, 7),
        ("% sym\n% 5 3 3\n1 2\n2 3\n", "2 of the 5 edges", {"format": "edges"}, 4),
        ("0 1 2 3 4\n", "there are 5 columns", {"edge_columns": (1, 2, 3)}, 2),
        (SNAP.removesuffix("1\t3\n"), "2 of the 3 edges", {"format": "edges"}, 4),
        (f"5 {10**17}\n5 7\n", "over the limit", {"renumber": True}, 3),
        (zipped({"a.mtx": TEXT, "b.mtx": TEXT}), "holds 2 matrices", {"part": "b.mtx"}, 2),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(read, text, cause, options, shape):
    ((option, value),) = options.items()
    named = f".*'{value}'" if option == "format" else ""
    with pytest.raises(ValueError, match=rf"a\.txt.*{cause}.*{option}{named}"):
        read(text)
    assert len(read(text, **options)) == shape


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SNAP + "4\n", "line 7: the target is missing"),
        (SNAP + "-1 2\n", "line 7: the source '-1' is not a whole number"),
        (SNAP + "1 2.5\n", "line 7: the target '2.5' is not a whole number"),
        (SNAP + "1 0x2\n", "line 7: the target '0x2' is not a finite number"),
        ("0;1;2\n1;2;0,5\n", "line 2: the weight '0,5' has a comma"),
        (
            "0,1,\n1,2,5\n",
            "line 2: the first edge has 2 fields, but this line is '1,2,5'. Is a weight missing?",
        ),
        ("u,v,weight\n0,1,\n1,2,5\n", "line 2: the weight is missing"),
        ("1,2\n#N/A,2\n", "line 2: the source is missing: its cell is '#N/A'"),
        ("#N/A,2\n1,2\n", "'#N/A,2', above this line"),
        ("1\t2\t#DIV/0!\n", "line 1: the weight is missing"),
        ("3 2\n2\n1 3\n2\n", "METIS"),
        ("0 1 1e999\n", "line 1: the weight '1e999' is not a finite number"),
        ("0 l\n1 2\n", "line 2: '0 l', above this line, is neither an edge nor a header"),
        ("% first\n" + TEXT, "line 1: a Matrix Market banner must be the first line"),
        ("alice bob\nbob carol\n", "renumber"),
    ],
)
def test_a_bad_edge_is_named(read, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(text)


@pytest.mark.parametrize("header", ["", "source,target,weight\n", "who,whom,weight\n"])
def test_nodes_with_names(read, header):
    text = header + '#a,b,0.5\n"d, e",#a,7\nb,c,0\nb,"d, e",-2\n'
    assert read(text, renumber=True) == WEIGHTED


def test_names_that_may_be_a_header(read):
    with pytest.raises(ValueError, match="an edge or a header"):
        read("who whom\nann bob\n", renumber=True)
    assert read("who whom\nann bob\n", renumber=True, edge_columns=("whom", "who")) == [
        [0, 0],
        [1, 0],
    ]


def test_metis_is_refused_by_name(read):
    with pytest.raises(ValueError, match="METIS"):
        read("3 3\n2 3\n1 3\n1 2\n", "a.graph")


@pytest.mark.parametrize("seed", range(6))
def test_whatever_pandas_saves_is_read_or_asked_about(read, seed):
    rng = np.random.default_rng(seed)
    edges = {"source": rng.permutation(9), "target": rng.integers(0, 9, 9)}
    edges |= [{}, {"weight": rng.integers(1, 9, 9)}, {"weight": rng.normal(size=9)}][seed % 3]
    weights = edges.get("weight", np.ones(9))
    wanted = sp.csr_array((weights, (edges["source"], edges["target"]))).toarray().tolist()
    named, asked = pd.DataFrame(edges), 0
    frames = named, named.iloc[:, ::-1], named.set_axis(range(len(edges)), axis=1)
    for frame, mark, index, header, quoting in itertools.product(
        frames, ",;\t ", (True, False), (True, False), (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    ):
        if frame is frames[1] and not header:
            continue
        text = frame.to_csv(sep=mark, index=index, header=header, quoting=quoting)
        try:
            found = read(text)
        except ValueError as error:
            assert not (header and frame is not frames[2]), text
            assert re.search("edge_columns|pass format", str(error)), text
            asked += 1
        else:
            assert [row[: len(wanted[0])] for row in found] == wanted, text
    assert asked < 40


def test_matlab_4(read):
    assert (
        read(written(scipy.io.savemat, {"A": sp.csc_array(WEIGHTED)}, format="4"), "a.mat")
        == WEIGHTED
    )


def test_a_damaged_rutherford_header_is_no_edge_list(read):
    with pytest.raises(ValueError, match="expected a Rutherford-Boeing header"):
        read(boeing("rxa", "1 1 1 0", "(2I3) (1I3) (1E9.1)", "1 2", "1", "1.0"), "a.rb")


def test_matrix_market_without_its_banner_is_no_edge_list(read):
    with pytest.raises(ValueError, match="expected a banner"):
        read(TEXT.partition("\n")[2].replace("2 3 3", "2 3 9"), "a.mtx")


RUA = boeing(
    "RRA", "2 3 3 0", "(4I1) (3I1) (1P,2D9.2)", "1334", "122", " 1.50D+02-2.50D-01", " 0.40+001"
)


@pytest.mark.parametrize(
    ("text", "dense"),
    [
        (RUA, DENSE),
        (RUA.partition("KEY")[2], DENSE),
        (boeing("rsa", "2 2 2", "(8I3) (8I3) (4F6.1)", "1 3 3", "1 2", "5. 3"), [[5, 3], [3, 0]]),
        (
            boeing("iua", "1 2 2", "(1X,8I1) (2(1X,I1)) (1X,8I2)", " 123", " 1 1", " 1234"),
            [[12, 34]],
        ),
        (boeing("PSA", "2 2 1 0", "(8I3) (8I3)", "  1  2  2", "  2"), [[0, 1], [1, 0]]),
        (boeing("iza", "2 2 1 0", "(8I3) (8I3) (8I3)", "1 2 2", "2", "4"), [[0, -4], [4, 0]]),
        (
            boeing("cha", "2 2 1 0", "(8I3)(8I3)(2E9.2)", "1 2 2", "2", "1. 2."),
            [[0, 1 - 2j], [1 + 2j, 0]],
        ),
        (
            boeing(
                "RUA",
                "1 1 1 0",
                "(2I2) (2I2) (2E9.2) (2E9.2)",
                "F 1 0",
                "1 2",
                "1",
                " 0.20E 01",
                "9.",
                counts="4 1 1 1 1",
            ),
            [[2]],
        ),
    ],
)
def test_rutherford_boeing(read, text, dense):
    assert read(text, "a.rb") == dense


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("RRA", "RRE", "finite elements"),
        ("1334", "1434", "pointers must rise"),
        ("122", "123", "row 3 is outside"),
        (" 0.40+001", "", "cut short"),
        ("1.50D", "1,50D", "line 7: '1,50D+02' among the values"),
        ("2 3 3 0", f"{10**12} 3 3 0", "over the limit"),
    ],
)
def test_a_bad_rutherford_boeing_file_is_named(read, old, new, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        read(RUA.replace(old, new))


@pytest.mark.parametrize("seed", range(3))
def test_what_scipy_and_numpy_write_is_read_back(read, tmp_path, seed):
    a = uniform(40, 40, 0.2, seed=seed)
    scipy.io.hb_write(tmp_path / "a.hb", a.tocsc())
    edges = np.column_stack([*a.tocoo().coords, a.data])
    for contents in ((tmp_path / "a.hb").read_bytes(), written(np.savetxt, edges, delimiter=",")):
        np.testing.assert_allclose(read(contents), a.toarray(), rtol=1e-15)


def suitesparse_mat(**options):
    problem = {"name": "HB/a", "A": sp.csc_array(DENSE), "Zeros": sp.csc_array(np.eye(2))}
    return written(scipy.io.savemat, {"Problem": problem}, **options)


def test_matlab_files(read):
    assert read(suitesparse_mat()) == read(suitesparse_mat(do_compression=True)) == DENSE
    assert read(suitesparse_mat(), part="Problem.Zeros") == np.eye(2).tolist()
    two = written(scipy.io.savemat, {"K": sp.csc_array(DENSE), "M": sp.eye_array(2), "b": [1]})
    assert read(two, part="K") == DENSE
    faults = {
        "2 matrices, such as 'K', 'M'": two,
        "no sparse matrix": written(scipy.io.savemat, {"b": np.eye(2)}),
        # The column pointers get a type that does not exist, on which SciPy crashes.
        "not a valid MATLAB": suitesparse_mat().replace(b"\5\0\0\0\x10", b"\0\0\0\0\x10"),
        "cut short": suitesparse_mat()[:-9],
        "-v7": b"MATLAB 7.3 MAT-file, Platform: GLNXA64",
    }
    for cause, contents in faults.items():
        with pytest.raises(ValueError, match=cause):
            read(contents)


def test_graph_data_sets(read):
    labels = {"labels": [1, 2], "idx_to_node": np.array({0: "a"})}
    for adjacency, features in (("adj_", "attr_"), ("adj_matrix.", "attr_matrix.")):
        both = written(
            np.savez, **csr_arrays(features, DENSE), **csr_arrays(adjacency, GRAPH), **labels
        )
        assert read(both) == GRAPH
        assert read(both, part=features[:-1]) == DENSE
    pairs = np.argwhere(GRAPH)
    assert read(written(np.savez_compressed, edges=pairs)) == GRAPH
    assert read(written(np.savez, edge_index=pairs.T, edge_weight=[0.5, -2, 7])) == WEIGHTED
    assert len(read(written(np.savez, edges=pairs, node_features=np.ones((6, 2))))) == 6
    assert len(read(written(np.savez, edge_index=pairs.T, num_nodes=7))) == 7
    with pytest.raises(ValueError, match="adj_indices must be from 0 to 3"):
        read(written(np.savez, **csr_arrays("adj_", GRAPH) | {"adj_indices": [1, 3, 2**32]}))


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: zipped({"README.txt": "1 2", "data/a": data}),
}
SAMPLES = {
    "market": TEXT.encode(),
    "boeing": RUA.encode(),
    "matlab": suitesparse_mat(do_compression=True),
    "npz": written(sp.save_npz, sp.csr_array(DENSE)),
    "tar": gzip.decompress(tar({"a/a.rb": RUA, "a/a_b.mtx.txt": "1 2"})),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_every_format_under_every_compressor(read, packer):
    assert read(PACKERS[packer](SNAP.encode())) == GRAPH
    for name in SAMPLES.keys() - ({"tar"} if packer == "zip" else set()):
        packed = PACKERS[packer](SAMPLES[name])
        assert read(packed) == DENSE, name
        with pytest.raises(ValueError, match=r"a\.txt"):
            read(packed[: len(packed) // 2])


@pytest.mark.parametrize("packer", ["bz2", "zst"])
def test_every_compressor_has_the_limit_on_expansion(read, packer):
    with pytest.raises(ValueError, match="expands to over"):
        read(PACKERS[packer]((b"1 1" + b" " * 200 + b"\n") * 5000) * 100)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_pipe_is_read(tmp_path, name):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[SAMPLES[name]], daemon=True).start()
    assert read_matrix(pipe).toarray().tolist() == DENSE


def test_a_folder_gives_its_edge_lists_but_not_its_notes(tmp_path):
    files = {
        "web.txt.gz": gzip.compress(SNAP.encode()),
        "notes.txt": b"Hello",
        "a.rb": b"",
        "b.mat": b"",
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    assert list(matrix_files(tmp_path)) == ["a", "b", "web"]


@pytest.mark.parametrize("name", ["edges", "boeing", "zip"])
def test_fuzzed_files_give_a_valid_matrix_or_a_named_error(read, name):
    others = {"edges": SNAP.encode(), "zip": zipped({"a": SNAP})}
    rng = random.Random(name)
    for _ in range(200):
        try:
            read(mutate((SAMPLES | others)[name], rng))
        except ValueError as error:
            assert "a.txt" in str(error) and str(error).isprintable()
