"""What the builder shares and folds as it builds."""

from iree.compiler import ir
from iree.compiler.dialects import func

from ridgeline.driver.modules import context
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.builder import Variable, constant, from_elements, loop
from ridgeline.kernels.builder.values import pooling


def test_a_constant_is_built_once_and_serves_outside_its_loop():
    with context():
        module = ir.Module.create()
        entry = func.FuncOp("f", ([], []), ip=ir.InsertionPoint(module.body)).add_entry_block()
        with ir.InsertionPoint(entry), pooling(entry):
            pair = Variable(from_elements([constant(0.0, F32), constant(-0.0, F32)]))
            assert [str(each.known) for each in pair.value.elements()] == ["0.0", "-0.0"]
            for _ in loop(0, 4, carry=[pair]):
                assert pair.value[0].known is None
                pair.value += 7.0
            pair.value *= 7.0
            func.ReturnOp([])
        assert module.operation.verify()
        assert str(module).count("arith.constant 7.0") == 1
