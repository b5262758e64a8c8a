"""The kernel that copies earlier positions out of a ring."""

from onnx2mcu.backend.kernel import Kernel, Request
from onnx2mcu.backend.loops import around
from onnx2mcu.backend.plain.work import loops, straight
from onnx2mcu.ir.ops import Recall
from onnx2mcu.targets import Work


def recall(op: Recall, request: Request) -> Kernel:
    slots, *shape = request.x.shape
    sizes = around(tuple(shape), op.axis)
    in_one_run = sizes["outer"] == op.step == 1 and op.count > 1
    params = {
        "op": op,
        "slots": slots,
        "chunk": sizes["count"],
        "outer": sizes["outer"],
        "inner": sizes["inner"],
        "in_one_run": in_one_run,
    }
    copies = loops([2] if in_one_run else [op.count, sizes["outer"]], straight(20))
    work = straight(12) + copies + Work(request.y.nbytes, request.y.nbytes / 4)
    return Kernel("plain/recall", params, work=work)
