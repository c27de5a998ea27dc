import os

# PostgreSQL is started by a fork beside the simulator, and gRPC's fork handlers can abort that.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
