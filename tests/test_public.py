from tests import public


def test_no_public_name_parameter_flag_or_route_has_vanished():
    assert list(public.lost(public.listed(), public.current())) == []


def test_all_that_is_public_is_listed():
    assert public.current() == public.listed(), "Run `python -m tests.public` to add to the list."


def test_a_loss_is_noticed_and_an_addition_is_none():
    before = {"f": ["a", "b", "*", "c"], "g": []}
    assert list(public.lost(before, {"f": ["a", "b", "c", "*", "d"], "g": ["x"], "h": []})) == []
    assert list(public.lost(before, {"f": ["a", "*", "b"]})) == ["f: the order of a b", "f: c", "g"]
