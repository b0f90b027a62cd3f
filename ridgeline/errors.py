"""The errors that users see. Each message is complete without a traceback."""

_LONGEST_MESSAGE = 400


class RidgelineError(Exception):
    """Something the user can fix; the message names the cause."""


class CompileError(RidgelineError):
    """A program could not be compiled."""


class UnsupportedOp(CompileError):
    """The op at fault is known. `ordinal` counts the program's earlier ops of that `name`."""

    def __init__(self, message: str, name: str = "", ordinal: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.name, self.ordinal, self.reason = name, ordinal, reason


class Declined(Exception):
    """A kernel family does not take a dispatch. The message is the report's `reason`."""


class Overwrites(Declined):
    """The dispatch would overwrite elements that another thread may have yet to read."""


class KernelError(CompileError):
    """Building a kernel's IR failed. The driver leaves `kernel_name` to IREE and tries again."""

    def __init__(self, kernel_name: str, cause: object) -> None:
        super().__init__(kernel_name, cause)
        self.kernel_name = kernel_name
        self.cause = cause

    def __str__(self) -> str:
        # MLIR's notes hold the whole kernel.
        cause = str(self.cause).partition("\n note:")[0]
        return f"the kernel {self.kernel_name} could not be built: {cause}"


class KernelFallbackWarning(UserWarning):
    """One of our kernels failed to compile, so IREE's slower code stands in for it."""


class EagerFallbackWarning(UserWarning):
    """Under `torch.compile`, an op that we cannot compile runs in eager PyTorch."""


class TuningWarning(UserWarning):
    """An entry of a tuning file does not apply, so the untuned choice stands."""


def first_line(error: Exception) -> str:
    """Of any error's message, with its type unless it is ours."""
    text = str(error).strip().partition("\n")[0][:_LONGEST_MESSAGE]
    return text if isinstance(error, RidgelineError) else f"{type(error).__name__}: {text}"
