from tests.support.published import shop  # noqa: F401
