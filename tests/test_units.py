import pytest
from hypothesis import given
from hypothesis import strategies as st

from heatsoak import units


@given(
    st.integers(0, 10**6),
    st.sampled_from(["B", "kB", "KiB", "MB", "mib", "GB", "GiB"]),
    st.sampled_from(["", " "]),
)
def test_sizes_are_exact(number, unit, gap):
    power = "bkmg".index(unit[0].lower())
    assert (
        units.size_bytes(f"{number}{gap}{unit}")
        == number * (1024 if "i" in unit else 1000) ** power
    )


@pytest.mark.parametrize(
    "text", ["", "nan", "inf", "1e999", "1.5B", "4G", "1 2", "0x10", "1,5MB", "500.000"]
)
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match=" is not a"):
        units.size_bytes(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1e3", 1000),
        ("1e3ms", 1),
        ("-2 min", -120),
        ("1h30m", 5400),
        ("1 hr 30 min 1.5 s", 5401.5),
        ("01:30:00", 5400),
        ("2-00:00:01", 172801),
    ],
)
def test_durations(text, expected):
    assert units.seconds(text) == expected


@pytest.mark.parametrize("text", ["1:30", "1h30", "1 2s", "1h-5m", "1GB", "1e30", "1:99:00"])
def test_what_is_no_clear_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"write it like|limit of a year"):
        units.seconds(text)


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (units.show(5.274e13, "FLOP/s"), "52.7 TFLOP/s"),
        (units.show(999.7, "W"), "1 kW"),
        (units.show(1.2e-6, "s"), "1.2 µs"),
        (units.show(0, "J"), "0 J"),
        (units.show_bytes(1.5 * 2**30), "1.5 GiB"),
        (units.show_bytes(1023), "1023 B"),
        (units.show_bytes(4e9), "4 GB"),
        (units.show_bytes(256_000), "250 KiB"),
        (units.show_bytes(2**30 // 24 * 24), "1 GiB"),
        (units.show_bytes(10**9 // 24 * 24), "1 GB"),
        (units.show_bytes(10**6 // 24 * 24), "1 MB"),
        (units.show_bytes(85520809984), "79.65 GiB"),
        (units.show_number(999.7), "1,000"),
        (units.show_number(1.5e9), "1,500,000,000"),
        (units.show_seconds(9000), "2.5 h"),
    ],
)
def test_readable_units(shown, expected):
    assert shown == expected
