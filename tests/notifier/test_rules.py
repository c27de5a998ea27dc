"""The pure parts: which addresses may be called, when to try again, and what people type."""

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.build import address
from prism_domain.events.webhooks.filters import TYPES, Wanted, read_chain, read_types
from prism_notifier.delivery.policy import BACKOFF
from prism_runtime.settings import load_settings
from prism_runtime.settings.reach import Reach

NOT_PUBLIC = """
    127.0.0.1 127.8.9.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1
    168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 203.0.113.5
    :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1
    ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001:db8::1 2130706433 0x7f.1 127.1 017700000001
""".split()  # noqa: SIM905


@pytest.mark.parametrize("ip", NOT_PUBLIC)
def test_an_address_that_is_not_public_is_refused_and_the_refusal_names_the_setting(ip):
    assert "WEBHOOK_PRIVATE_HOSTS" in Reach(None).refusal("shop.example", ip)


@pytest.mark.parametrize("ip", ["93.184.215.14", "2606:2800:21f::1", "::ffff:93.184.215.14"])
def test_a_public_address_is_allowed(ip):
    assert Reach(None).refusal("shop.example", ip) is None


def test_the_setting_allows_what_it_lists_and_nothing_beside_it():
    reach = Reach("127.0.0.1, 10.0.0.0/8;\n'Billing.Internal.' [::1]")
    for host, ip, allowed in [
        ("a", "127.0.0.1", True),
        ("a", "::ffff:10.9.9.9", True),
        ("a", "::1", True),
        ("billing.internal", "192.168.0.1", True),
        ("a", "127.0.0.2", False),
        ("my.billing.internal", "192.168.0.1", False),
    ]:
        assert (reach.refusal(host, ip) is None) == allowed, (host, ip)


@pytest.mark.parametrize("typed", ["http://shop", "shop:80", "*.internal", "10.0.0.0/33", "10.1"])
def test_an_entry_that_is_no_host_or_network_is_refused_at_start(typed):
    with pytest.raises(PrismError, match=r"WEBHOOK_PRIVATE_HOSTS: .* neither"):
        load_settings(webhook_private_hosts=typed)


def test_waits_grow_from_a_second_or_two_to_an_hour_and_differ():
    assert 1 <= BACKOFF.delay(0) <= 2
    waits = {BACKOFF.delay(1000) for _ in range(20)}
    assert len(waits) == 20 and min(waits) >= 2700 and max(waits) <= 3600


def test_types_and_chains_are_taken_as_people_type_them():
    assert read_types(["Payment.Finalized; payment.confirmed,"]) == list(TYPES[:2])
    assert read_types(["payment.*"]) == read_types(["payment"]) == list(TYPES[:3])
    assert [read_chain(text) for text in ("Solana", "0", " evm-8453", "1")] == [0, 0, 8453, 1]
    for wrong in ("payment.final", "pay", " "):
        with pytest.raises(ValueError, match=r"payment\.finalized"):
            read_types([wrong])


@pytest.mark.parametrize(
    "wanted",
    [
        Wanted(list(TYPES), address("ann"), chain_id=1),
        Wanted(list(TYPES), address("ann"), "native"),
        Wanted(list(TYPES), "0x" + "1" * 40, "SOL"),
        Wanted(["balance_change.finalized"], chain_id=1),
    ],
)
def test_a_filter_that_can_never_match_is_refused(wanted):
    with pytest.raises(PrismError):
        wanted.require_possible()
