"""What a reader is told of heights that were searched by address."""

import pytest

from prism_domain.coverage.claims import Claim
from prism_domain.coverage.expiry import kept_subject
from prism_domain.coverage.grants import SEARCHED, Subject
from prism_domain.coverage.spans import Span
from prism_domain.status.backlog import Backlog


@pytest.mark.parametrize(
    ("unreconciled", "granted"),
    [(None, Span(10, 99)), (50, Span(10, 49)), (10, None), (250, Span(10, 99))],
)
def test_a_claim_ends_before_what_awaits_the_balances_and_never_grows(unreconciled, granted):
    claim = Claim(Span(10, 99), unreconciled=unreconciled).granted()
    assert (claim and claim.span) == granted


def test_the_books_topic_remembers_which_heights_were_searched():
    assert kept_subject(Subject(SEARCHED, "")) == Subject(SEARCHED, "")


def test_a_range_that_stands_still_is_a_problem_though_no_wallet_has_moved():
    backlog = Backlog(heard=True, watched=True, unreconciled=70, overdue_at=1000)
    assert backlog.problem(999) is None
    assert "block 70 has long been final" in backlog.problem(1001)
