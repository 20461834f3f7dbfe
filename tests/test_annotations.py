import gzip
import json
import math
import zipfile

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from wsidask.annotations import files, read_annotations
from wsidask.errors import InputError
from wsidask.labels import Labels


def square(low, high):
    return [[low, low], [high, low], [high, high], [low, high]]


def feature(kind, coordinates, **properties):
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": coordinates},
        "properties": properties,
    }


def asap(kind, points, group="None"):
    coordinates = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))
    return (
        f'<ASAP_Annotations><Annotations><Annotation Name="A" Type="{kind}" PartOfGroup="{group}">'
        f"<Coordinates>{coordinates}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )


def region(kind, points, negative=0):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    return f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices}</Vertices></Region>'


def imagescope(**layers):
    body = "".join(f'<Annotation Name="{n}"><Regions>{r}</Regions></Annotation>' for n, r in layers.items())
    return f"<Annotations>{body}</Annotations>"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("annotations") / "drawn"

    def run(content, encoding="utf-8"):
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding=encoding)
        return read_annotations(path)

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_qupath_regions_but_not_its_points_lines_or_cells(read, encoding):
    features = [
        feature("Point", [1, 2]),
        feature("LineString", square(0, 9)),
        feature("Polygon", [square(0, 2)], objectType="cell"),
        feature("Polygon", [square(0, 2)]) | {"id": "PathDetectionObject"},
        feature("Polygon", [square(0, 10), square(2, 4)], name="I", classification={"name": "Tumor"}),
        feature(
            "MultiPolygon", [[square(0, 1)], [square(5, 7)]], name="I", classification={"names": ["A", "B"]}
        ),
        {"type": "Feature", "geometry": None, "properties": None},
        {"type": "Polygon", "coordinates": [square(0, 3)]},
    ]
    found = read({"type": "FeatureCollection", "features": features}, encoding)
    assert found == read(features)
    assert [(a.name, a.label, a.shape.area) for a in found] == [
        ("I", "Tumor", 96),
        ("I (2)", "A: B", 5),
        ("annotation 3", None, 9),
    ]


@pytest.mark.parametrize(
    ("kind", "points", "area"),
    [
        ("Polygon", [("0,5", 0), ("4,5", 0), ("4,5", 2)], 4),
        ("Polygon", [(0, 0), (10, 10), (10, 0), (0, 10)], 50),
        ("Polygon", [*square(0, 10), (0, 0), *square(2, 8), (2, 2)], 100),
        ("Rectangle", [(0, 0), (10, 10), (10, 0), (0, 10)], 100),
    ],
)
def test_asap_outlines(read, kind, points, area):
    [found] = read(asap(kind, points, "tumour"), "utf-16")
    assert (found.name, found.label) == ("A", "tumour")
    assert found.shape.area == area


def test_a_spline_curves_through_its_points(read):
    points = [(100 * math.cos(n * math.pi / 4), 100 * math.sin(n * math.pi / 4)) for n in range(8)]
    [found] = read(asap("Spline", [*points, points[0]]))
    assert found.label is None
    assert found.shape.area == pytest.approx(math.pi * 100**2, rel=0.015)
    assert max(found.shape.boundary.distance(shapely.points(points))) < 1e-9


def test_imagescope_negative_regions_cut_their_own_layer_and_spare_islands(read):
    ring = region(0, square(0, 10)) + region(0, square(2, 8), negative=1) + region(1, [(4, 4), (6, 6)])
    others = region(2, [(0, 0), (20, 10)]) + region(3, square(0, 5)) + region(4, [(0, 0), (5, 5)])
    found = read(imagescope(tumour=ring, stroma=others))
    assert [a.label for a in found] == ["tumour", "tumour", "stroma"]
    assert [a.shape.area for a in found] == pytest.approx([64, 4, math.pi * 50], rel=1e-3)


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=12))
def test_any_scribble_is_a_valid_shape_within_its_hull_or_no_region(read, points):
    *scribble, _ = read([feature("Polygon", [points]), feature("Polygon", [square(0, 1)])])
    assert scribble or len(points) < 3 or not shapely.Polygon(points).is_valid
    for found in scribble:
        assert found.shape.is_valid
        assert 0 < found.shape.area <= shapely.MultiPoint(points).convex_hull.area + 1e-9


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not GeoJSON"),
        ("<html/>", "not the XML of"),
        ('{"features": [', "cut short"),
        ("<Annotations>", "cut short"),
        ("[1]", "malformed"),
        (feature("Polygon", [[1, 2, 3]]), "malformed"),
        (feature("Circle", []), "'Circle' is not"),
        (asap("Polygon", [("nan", 0), (1, 1), (0, 1)]), "not a number"),
        (asap("Dot", [(1, 1)]), "no region"),
        pytest.param("[" * 100_000, "nested", id="deep JSON"),
        pytest.param("<a>" * 100_000, "nested", id="deep XML"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><Annotations>&b;</Annotations>', "entities"),
    ],
)
def test_a_bad_file_gets_its_cause(read, content, cause):
    with pytest.raises(InputError, match=f"drawn: .*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("asap-CMU-1_segmentation.xml", ["malignant", "malignant", "benign", "benign"]),
        ("qupath-holed.geojson", [None]),
        ("qupath-list-wsireg.geojson", [None] * 3),
        ("qupath-old-list-histoqc.json", ["Tumor", "Invborder"]),
        ("qupath05.geojson", [None] * 3),
    ],
)
def test_real_files(data, name, labels):
    found = read_annotations(data / "annotations" / name)
    assert [a.label for a in found] == labels
    assert all(a.shape.is_valid for a in found)


def test_real_imagescope_areas_are_those_that_the_file_states(data):
    found = read_annotations(data / "annotations" / "imagescope-TCGA-EJ-5518-01Z-00-DX1.xml")
    assert [a.label for a in found] == ["CaP", "CaP", None, None]
    stated = [29046449.6, 641099844.1, 3853031.2, 8308723.7]
    assert [a.shape.area for a in found] == pytest.approx(stated, rel=2e-3)


def test_halo_regions_with_a_hole(read):
    tumour = region("Polygon", square(0, 10)) + region("Polygon", square(2, 4), negative=1)
    stroma = region("Rectangle", [[10, 0], [20, 5]]) + region("Ellipse", [[0, 0], [20, 10]])
    drawn = read(
        imagescope(Tumor=tumour, Stroma=stroma + region("Ruler", square(0, 9))).replace("Vertex", "V")
    )
    assert [(one.label, round(one.shape.area)) for one in drawn] == [
        ("Tumor", 96),
        ("Stroma", 50),
        ("Stroma", 157),
    ]


def test_the_digital_slide_archive_gives_the_same_regions_in_both_of_its_formats(read):
    elements = [
        {"type": "polyline", "closed": True, "points": square(0, 10), "holes": [square(2, 4)]},
        {"type": "ellipse", "center": [0, 0, 0], "width": 20, "height": 10, "rotation": math.pi / 2},
        {"type": "rectangle", "center": [5, 5, 0], "width": 10, "height": 10, "label": {"value": "fat"}},
        {"type": "polyline", "closed": False, "points": square(0, 10)},
    ]
    features = [
        feature("Polygon", [square(0, 10), square(2, 4)], annotation={"name": "lesion"}),
        feature("Polygon", [[[5, -10], [5, 10], [-5, 10], [-5, -10]]], type="ellipse", group="stroma"),
        feature("Polygon", [square(0, 10)], label={"value": "fat"}),
    ]
    elements[1]["group"] = "stroma"
    for document in [{"annotation": {"name": "lesion", "elements": elements}}], {"features": features}:
        drawn = read(document)
        assert [(one.label, round(one.shape.area)) for one in drawn] == [
            ("lesion", 96),
            ("stroma", 157),
            ("fat", 100),
        ]
        assert drawn[1].shape.bounds == pytest.approx((-5, -10, 5, 10))
        assert not any(one.cropped for one in drawn)


def test_a_folder_reads_packed_files_and_names_what_it_does_not_read(tmp_path, caplog, monkeypatch):
    document = json.dumps(feature("Polygon", [square(0, 10)], classification={"name": "Tumor"}))
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(document.encode()))
    with zipfile.ZipFile(tmp_path / "B.svs.ZIP", "w") as package:
        package.writestr("b.geojson", document)
        package.writestr("__MACOSX/._b.geojson", "litter")
    (tmp_path / "c.annotations").write_text(imagescope(Tumor=region("Polygon", square(0, 10))))
    for name in "d.qpdata", "d.svs", "z.xml":
        (tmp_path / name).touch()
    regions = Labels.gather({f"{name}.svs": {} for name in "abcd"}, annotations=tmp_path).regions
    assert {name: [(one.label, one.shape.area) for one in drawn] for name, drawn in regions.items()} == {
        f"{name}.svs": [("Tumor", 100)] for name in "abc"
    }
    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["d.qpdata", "z.xml"]

    monkeypatch.setattr(files, "MAX_FILE_MB", 1)
    for content, cause in (
        (gzip.compress(b" " * 2_000_000), "unpacks to more"),
        (b"\x1f\x8b\x08", "cut short"),
    ):
        (tmp_path / "bad.gz").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_annotations(tmp_path / "bad.gz")
