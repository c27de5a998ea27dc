from prism_refractor.holds import DeadLetterRate


def test_the_rate_is_too_high_only_past_both_the_count_and_the_ratio_within_a_minute():
    rate = DeadLetterRate(0.1)
    assert rate.excess(0, decoded=0, dead=100) is None
    assert rate.excess(60, decoded=1800, dead=200) is None
    assert "201 of the last minute's 2001" in rate.excess(119, decoded=0, dead=1)
    assert DeadLetterRate(1).excess(0, decoded=0, dead=1000) is None
