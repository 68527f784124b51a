import pytest

from a2a_wire.media_types import bare_type, type_of_file


def test_a_media_type_is_compared_without_its_case_and_parameters():
    assert bare_type(" Text/Event-Stream ; charset=UTF-8") == "text/event-stream"


@pytest.mark.parametrize(
    ("name", "media_type"),
    [("Prices.CSV", "text/csv"), ("prices.csv.gz", "application/octet-stream"), ("prices", "application/octet-stream")],
)
def test_a_file_has_the_type_of_its_name_unless_it_is_compressed(name, media_type):
    assert type_of_file(name) == media_type
