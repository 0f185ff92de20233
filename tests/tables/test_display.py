from heatsoak.tables import display


def test_a_share_is_in_per_cent_and_no_zero_has_a_sign():
    assert display.quantity(0.827, display.unit_of("share_of_peak", "1")) == "82.7%"
    assert display.quantity(1.13, display.unit_of("slowdown", "1")) == "1.13"
    assert display.percent(-0.0001) == "0.0%"


def test_a_size_keeps_its_unit_in_a_column_that_also_holds_shares():
    shown = [display.setting({"memory": x}, {"memory": "B"}) for x in ("4194304", "90%")]
    assert shown == ["memory 4 MiB", "memory 90%"]
