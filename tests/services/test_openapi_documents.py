"""Comparing and patching OpenAPI documents, which takes no cluster."""

from copy import deepcopy

import pytest

from atf._compat.openapi import assert_openapi_spec_eq, get_deprecated_openapi_spec_patch

DOCUMENT = {
    "info": {"title": "API", "version": "1", "x-slurm": {"release": "1"}},
    "tags": [{"name": "a"}],
    "paths": {
        "/a/~b": {
            "summary": "Not an operation",
            "get": {"tags": ["a"], "parameters": [{"name": "p", "Description": "P", "min": 1}]},
            "post": {"description": "Post"},
        }
    },
}


def test_versions_tags_and_descriptions_may_differ():
    other = deepcopy(DOCUMENT)
    other["info"] = {"title": "API", "version": "2"}
    del other["tags"]
    other["paths"]["/a/~b"]["get"]["parameters"][0]["Description"] = "Q"
    untouched = deepcopy(other)
    assert_openapi_spec_eq(DOCUMENT, other)
    assert other == untouched


def test_every_other_difference_is_listed():
    other = deepcopy(DOCUMENT)
    operations = other["paths"]["/a/~b"]
    operations["get"]["tags"].append("b")
    operations["get"]["parameters"][0]["min"] = True
    del operations["post"]["description"]
    with pytest.raises(AssertionError) as failure:
        assert_openapi_spec_eq(DOCUMENT, other)
    assert str(failure.value).splitlines()[1:] == [
        "  /paths/~1a~1~0b/get/tags/1: only the second has it, as 'b'",
        "  /paths/~1a~1~0b/get/parameters/0/min: 1 in the first, True in the second",
        "  /paths/~1a~1~0b/post/description: only the first has it, as 'Post'",
    ]


def test_deprecation_reaches_operations_and_parameters_and_can_be_reversed():
    deprecated = get_deprecated_openapi_spec_patch(DOCUMENT).apply(DOCUMENT)
    item = deprecated["paths"]["/a/~b"]
    assert item["get"]["deprecated"] is item["post"]["deprecated"] is True
    assert item["get"]["parameters"][0]["deprecated"] is True
    for document in (deprecated, DOCUMENT):
        assert get_deprecated_openapi_spec_patch(document, True).apply(document) == DOCUMENT
