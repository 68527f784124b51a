from waybill.console.lists import page_links, through_last_day


def test_the_way_back_retraces_the_way_forward_and_its_links_stay_short():
    queries = [{}]
    for number in range(2, 40):
        queries.append({name: str(value) for name, value in page_links(queries[-1], f"c{number}").next.items()})
    assert len(queries[-1]["back"].split()) == 20
    assert [page_links(query, None).number for query in queries] == list(range(1, 40))
    assert [page_links(query, None).previous for query in queries[:2]] == [None, {}]
    assert [page_links(query, None).previous["cursor"] for query in queries[2:]] == [f"c{n}" for n in range(2, 39)]


def test_a_last_day_is_taken_in_whole_and_a_time_is_left_as_it_is():
    assert through_last_day({"until": "2030-01-31"}) == {"until": "2030-02-01"}
    for until in ("2030-01-31T10:00", "9999-12-31", "soon", ""):
        assert through_last_day({"until": until}) == {"until": until}
