from tests.files.support import expected, folder  # noqa: F401
