"""No input gets a 500, and every reply fits the OpenAPI document. FUZZ_EXAMPLES runs longer."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import api_rows as rows
from tests.support.receiver import Receiver

pytestmark = pytest.mark.long

KEY = "admin-key-0123456789"
# Random text is never base58, so without these no request would get past validation.
CONFIG = f"""
[dictionaries.addresses]
values = ["{rows.ALICE}", "{rows.BOB}", "{rows.TILL}", "{rows.USDC}"]
[dictionaries.signatures]
values = ["{rows.signature(1001, 2)}", "{rows.signature(1001, 1)}"]
[dictionaries.webhooks]
values = ["wh_1"]
[dictionaries.chains]
values = [{rows.EVM}]
[parameters]
chain_id = {{ dictionary = "chains", probability = 0.9 }}
"body.addresses[*].address" = {{ dictionary = "addresses", probability = 0.9 }}
webhook_id = {{ dictionary = "webhooks", probability = 0.8 }}
signature = {{ dictionary = "signatures", probability = 0.8 }}
""" + "".join(
    f'{name} = {{ dictionary = "addresses", probability = 0.8 }}\n'
    for name in (
        *("to", "address", "pubkey", "mint", "reference"),
        *("fee_payer", "program", "sender", "receiver"),
    )
)
CONFIG += f"""
[dictionaries.hex]
values = ["{rows.SENDER}", "{rows.PAYEE}"]
[[operations]]
include-path = "/api/evm/{{chain_id}}/payments"
[operations.parameters]
chain_id = {{ dictionary = "chains", probability = 0.9 }}
to = {{ dictionary = "hex", probability = 0.9 }}
token = {{ dictionary = "hex", probability = 0.9 }}
"""


def test_generated_requests_get_no_500_and_replies_fit_the_schema(stack):
    rows.seed(stack.env["DATABASE_URL"])
    rows.seed_evm(stack.env["DATABASE_URL"])
    rows.set_complete(stack, 10, 1017)
    Receiver().subscribe(stack)  # with no notifier, nothing is ever called
    stack.query("UPDATE webhooks SET id = 'wh_1'")
    api = stack.start("api", ADMIN_KEYS=KEY).wait_ready()
    api.http.get("/openapi.json")  # the first request builds it, and the fuzzer is impatient
    (stack.folder / "schemathesis.toml").write_text(CONFIG)
    examples = os.environ.get("FUZZ_EXAMPLES")
    fuzzer = stack.start(
        *("run", f"{api.url}/openapi.json", "--exclude-path-regex=/(stream|test)$", "--seed=1"),
        f"--header=X-API-Key: {KEY}",
        "--checks=not_a_server_error,status_code_conformance,response_schema_conformance",
        f"--phases={'coverage,fuzzing' if examples else 'fuzzing'}",
        f"--max-examples={examples or 12}",
        *("--suppress-health-check=all", "--generation-database=none", "--request-timeout=60"),
        program=[str(Path(sys.executable).with_name("schemathesis"))],
    )
    assert fuzzer.popen.wait(900) == 0, fuzzer.output
    assert "Traceback" not in api.output
