"""How each chain is doing, as the status, the probes and the alerts tell it."""
