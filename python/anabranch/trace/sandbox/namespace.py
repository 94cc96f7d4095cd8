"""The globals of a traced function."""

import builtins
import sys
from typing import TYPE_CHECKING, Any

from anabranch.trace.frames import SANDBOX_MARK
from anabranch.trace.sandbox.callees import in_position
from anabranch.trace.script import Slot

if TYPE_CHECKING:
    from anabranch.trace.sandbox.lifting import Sandbox


class Namespace(dict[str, Any]):
    """Lifts a module's globals as they are read.

    The interpreter reads globals through `__getitem__`, but stores them straight into the dict.
    So the dict itself holds exactly what the function has assigned.
    """

    def __init__(self, sandbox: "Sandbox", real: dict[str, Any], slot: Slot) -> None:
        self._sandbox, self._real = sandbox, real
        self.slot = slot
        sandbox.record.frame.names[self.slot] = f"the globals of {real.get('__name__')}"
        self._lifted: dict[str, Any] = {}
        self._own = {
            SANDBOX_MARK: True,
            "__builtins__": {"__import__": self._import, "__build_class__": self._build_class},
        }
        super().__init__(self._own)

    def __missing__(self, name: str) -> Any:
        if name not in self._lifted:
            self._lifted[name] = self._lift(name)
        return in_position(self._lifted[name], sys._getframe(1))

    def _lift(self, name: str) -> Any:
        sandbox = self._sandbox
        if name in self._real:
            return sandbox.lift(self._real[name], sandbox.tests.item(self.slot, name, name))
        sandbox.tests.expect("lacks", self.slot, name)
        return sandbox.lift_constant(vars(builtins)[name], name)

    def has(self, name: str) -> bool:
        return name in self._real or name in self

    def had(self, name: str) -> bool:
        return name in self._real

    def assigned(self) -> dict[str, Any]:
        return {name: value for name, value in self.items() if name not in self._own}

    def _import(
        self, name: str, _globals: Any = None, _locals: Any = None, names: Any = (), level: int = 0
    ) -> Any:
        return self._sandbox.lift_constant(
            builtins.__import__(name, self._real, None, names, level), name
        )

    def _build_class(self, *args: Any, **kwargs: Any) -> Any:
        self._sandbox.record.refuse("it defines a class")
