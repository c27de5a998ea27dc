"""What a connection insists on, whatever the server's or the role's settings."""

import pytest

from prism_runtime.postgres.connection import connect_to, scalar


@pytest.mark.parametrize(("given", "used"), [("off", "local"), ("remote_apply", "remote_apply")])
def test_a_commit_is_on_disk_before_it_is_acknowledged(servers, given, used):
    with connect_to(f"{servers.postgres}?options=-csynchronous_commit%3D{given}") as connection:
        assert scalar(connection, "SHOW synchronous_commit") == used
