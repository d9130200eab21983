"""Programs that are recorded once and then run many times."""

from ..nn._parameter import create_parameter
from ._backward import append_backward, gradients
from ._executor import Executor
from ._input_spec import InputSpec
from ._primitives import is_prim_enabled, set_prim_enabled
from ._program import Program, data, default_main_program, default_startup_program, program_guard
from ._run_program import run_program
from ._scope import Scope, global_scope, scope_guard

__all__ = [
    "Executor",
    "InputSpec",
    "Program",
    "Scope",
    "append_backward",
    "create_parameter",
    "data",
    "default_main_program",
    "default_startup_program",
    "global_scope",
    "gradients",
    "is_prim_enabled",
    "program_guard",
    "run_program",
    "scope_guard",
    "set_prim_enabled",
]
