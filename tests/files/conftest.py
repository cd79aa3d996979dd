from tests.files.scenes import ap  # noqa: F401
from tests.files.support import expected, folder  # noqa: F401
