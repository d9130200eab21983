"""Each op's one definition, beside the functions that users call. Public through `oarlock`."""

from . import methods  # noqa: F401  Gives Tensor its methods, and fills the slots of the backward walk.
