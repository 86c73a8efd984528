"""PLY output must equal, byte for byte, the file that a naive writer makes with the labels in."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from iadgpu import io

ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}
CODES = {"uchar": "B", "ushort": "H", "int": "i", "float": "f", "float64": "d"}
LABELS = [-1, 300, 70000]
XYZ = {"float x": [0.5, 10.0, -2.25], "float64 y": [6200000.01, 1, 2], "ushort z": [10, 13, 300]}
SEEN_BY = {"list ushort int cameras": [[1, 2], [], list(range(300))]}


def encode_ply(vertex, encoding="ascii", newline="\n"):
    """A file with elements on both sides of the vertices, and faces of unequal length."""
    elements = {
        "camera": {"float focal": [1.5]},
        "vertex": vertex,
        "face": {"list uchar int vertex_indices": [[0, 1, 2], [0, 1, 2, 1]], "uchar red": [10, 13]},
        "edge": {"int vertex1": []},
    }
    header = ["ply", f"format {encoding} 1.0", "comment Höhe end_header", "obj_info scan 7"]
    body = b""
    for name, properties in elements.items():
        rows = list(zip(*properties.values(), strict=True))
        header += [f"element {name} {len(rows)}", *(f"property {p}" for p in properties)]
        for row in rows:
            layout, values = "", []
            for declaration, value in zip(properties, row, strict=True):
                words = declaration.split()
                if words[0] == "list":
                    layout += CODES[words[1]] + CODES[words[2]] * len(value)
                    values += [len(value), *value]
                else:
                    layout += CODES[words[0]]
                    values.append(value)
            if ORDERS[encoding]:
                body += struct.pack(ORDERS[encoding] + layout, *values)
            else:
                body += (" ".join(map(str, values)) + newline).encode()
    return newline.join([*header, "end_header", ""]).encode() + body


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "in.ply").write_bytes(data)
        return io.read(tmp_path / "in.ply")

    return read


@pytest.mark.parametrize("encoding", ORDERS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("lists", [{}, SEEN_BY], ids=["scalars", "lists"])
@pytest.mark.parametrize("old", [{}, {"ushort ClusterID": [7, 8, 9]}], ids=["new", "rerun"])
def test_only_the_labels_change(read, tmp_path, encoding, newline, lists, old):
    red = {"uchar red": [1, 2, 3]}
    cloud = read(encode_ply(lists | red | old | XYZ, encoding, newline))
    assert_array_equal(cloud.features()[0].T, list(XYZ.values()))
    assert_array_equal(cloud.features(["red"])[0].T, [[1, 2, 3]])

    io.write(cloud, LABELS, tmp_path / "out.ply")
    expected = encode_ply(lists | red | XYZ | {"int ClusterID": LABELS}, encoding, newline)
    assert (tmp_path / "out.ply").read_bytes() == expected


@pytest.mark.parametrize("encoding", ORDERS)
def test_truncation_at_any_byte_is_detected(read, encoding):
    data = encode_ply(XYZ | {"list uchar int cameras": [[1], [], [2, 3]]}, encoding)
    # Text that is cut inside its very last number is still a valid file.
    for size in range(1, len(data) - (2 if encoding == "ascii" else 0)):
        with pytest.raises(io.FileError, match=": truncated"):
            read(data[:size])


def test_survey_coordinates_declared_float_keep_their_digits(read):
    northing = [6200000.01, 6200000.02, 6200000.05]
    cloud = read(encode_ply({"float x": [0.1, 0.2, 0.3], "float y": northing}))
    assert_array_equal(cloud.features()[0].T, [np.float32([0.1, 0.2, 0.3]), northing])


def test_blank_lines_tabs_and_no_final_newline(read):
    header, body = encode_ply(XYZ).split(b"\nend_header\n")
    body = body.replace(b" ", b" \t").replace(b"\n", b" \n\n").strip()
    assert_array_equal(read(header + b"\nend_header\n" + body).features()[0].T, list(XYZ.values()))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"float x", b"real x", "line 8 is not valid PLY: 'property real x'"),
        (b"format ascii", b"format text", "line 2"),
        (b"vertex 3", b"vertex -3", "line 7"),
        (b"vertex 3", b"vertex 0", "no points"),
        (b"element vertex", b"element point", "no points"),
        (b"float64 y", b"float64 x", "same name"),
        (b"10.0 1 13", b"10,0 1 13", "vertex 1 does not match.*10,0"),
        (b"-2.25 2 300", b"-2.25 2", "vertex 2 does not match"),
        (b"10.0 1 13", b"10.0 nan 13", "row 1, column y is NaN"),
        (b"face 2", b"face 1", "more data than its header"),
    ],
)
def test_corruption_error_names_the_cause(read, old, new, cause):
    with pytest.raises(io.FileError, match=cause):
        read(encode_ply(XYZ).replace(old, new)).features()


def test_binary_counts_that_do_not_match_the_data(read):
    data = encode_ply(XYZ | SEEN_BY, "binary_little_endian")
    with pytest.raises(io.FileError, match="more data"):
        read(data.replace(b"face 2", b"face 1"))
    with pytest.raises(io.FileError, match="truncated"):
        read(data.replace(b"vertex 3", b"vertex " + b"9" * 30))
