from tests.support.till import receiver, served, till

__all__ = ["receiver", "served", "till"]
