import json

import shapely

from tests.support import run_cli
from tests.views.samples import MARKUP_SLIDE
from wsidask import Region, read_annotations, views
from wsidask.reports.geojson import file_name


def test_features_have_the_form_that_qupath_reads(hits):
    collection = hits.to_geojson()
    assert collection["type"] == "FeatureCollection"
    assert "hunter2" not in json.dumps(collection)
    for hit, feature in zip(hits, collection["features"], strict=True):
        [ring], properties = feature["geometry"]["coordinates"], feature["properties"]
        assert ring[0] == ring[-1]
        assert shapely.Polygon(ring).equals(shapely.box(hit.x, hit.y, hit.x + hit.width, hit.y + hit.height))
        assert (properties["objectType"], properties["slide_id"]) == ("annotation", hit.slide_id)
        assert properties["measurements"] == {name: hit[name] for name in ("rank", "distance", "strength")}
        assert properties["classification"] == {"name": hit.diagnosis}
        assert {type(value) for value in properties["metadata"].values()} == {str}


def test_a_batch_names_each_query(archive):
    batch = archive.search_many([Region("a.tiff", 0, 0, 256, 256, name="edge"), Region("b.tiff")], k=2)
    features = views.to_geojson(batch)["features"]
    assert [feature["properties"]["metadata"]["query"] for feature in features] == ["edge", "edge", "2", "2"]


def test_file_names_are_distinct_and_hold_no_folder():
    names = [file_name(name) for name in ("a/b.svs", "a%2Fb.svs", "a_b.svs", "../b.svs", "a\\b.svs")]
    assert len(set(names)) == 5
    assert not set("/\\") & set("".join(names))
    assert file_name("Fall ä 1.svs") == "Fall ä 1.svs.hits.geojson"


def test_the_command_prints_one_collection_and_writes_a_file_a_slide(hits, folder, tmp_path):
    query = ["--slide", "a.tiff", "--box", "256,0,512,512", "-k", 12]
    done = run_cli(
        "search", folder / "archive.zarr", *query, "--format", "geojson", "--qupath", tmp_path / "q"
    )
    assert json.loads(done.stdout) == hits.to_geojson()
    slides = {hit.slide_id for hit in hits}
    assert MARKUP_SLIDE in slides
    assert len(list((tmp_path / "q").iterdir())) == len(slides)
    for slide in slides:
        places = [found.shape.bounds for found in read_annotations(tmp_path / "q" / file_name(slide))]
        assert places == [hit.to_region().bounds for hit in hits if hit.slide_id == slide]
