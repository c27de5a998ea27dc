"""Faults on a seeded schedule, judged against the simulator's ground truth."""

import os

# PostgreSQL is restarted by a fork beside the simulator, and gRPC's fork handlers can abort that.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
