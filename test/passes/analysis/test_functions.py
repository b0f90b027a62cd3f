"""Dispatch functions read as views, loop nests and bodies."""

import ml_dtypes
import numpy as np
import pytest

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal, LoopIndex, Operand, ScalarArgument, SizeValue
from ridgeline.ir.dispatch import ConstantTensor, Load, LoopNest, Opaque
from ridgeline.ir.dtypes import F32, INDEX
from ridgeline.ir.sizes import Symbol, size
from ridgeline.kernels.families.family import Request
from ridgeline.passes.analysis import read_sites
from ridgeline.passes.analysis.signatures import read_parameters
from ridgeline.passes.options import Options
from ridgeline.passes.selection.selector import Selector
from ridgeline.targets.gpus import H100
from support.reading import parsed, read_flow

ROWS = size(Symbol("input0.dim0"))
LOAD = "iree_tensor_ext.dispatch.tensor.load"
WHOLE = f"%x = {LOAD} %a, offsets = [0, 0, 0], sizes = [%m, 6, 8], strides = [1, 1, 1]"
WHOLE += " : !in{%m} -> tensor<?x6x8xf32>"


def program(body, result):
    """One dispatch from `%a`, of `%m`x6x8 elements, whose `body` defines `%r` as a `result`."""
    dims = result.removeprefix("tensor<").split("x")[:-1]
    zeros, ones, sizes = (
        ", ".join(entries) for entries in ("0" * len(dims), "1" * len(dims), dims)
    )
    inner, outer = ("{%m}", "{%rows}") if "?" in dims else ("", "")
    return f"""
    !in = !iree_tensor_ext.dispatch.tensor<readonly:tensor<?x6x8xf32>>
    !out = !iree_tensor_ext.dispatch.tensor<writeonly:{result}>
    flow.executable private @e {{
      flow.executable.export public @f
      builtin.module {{
        func.func @f(%m: index, %a: !in, %scale: f32, %twice: index, %b: !out) {{
          {body}
          iree_tensor_ext.dispatch.tensor.store %r, %b, offsets = [{zeros}],
            sizes = [{sizes.replace("?", "%m")}], strides = [{ones}] : {result} -> !out{inner}
          return
        }}
      }}
    }}
    util.func public @main(%x: tensor<?x6x8xf32>, %scale: f32) {{
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x, %c0 : tensor<?x6x8xf32>
      %twice = arith.addi %rows, %rows : index
      %0 = flow.dispatch @e::@f(%rows, %x, %scale, %twice)
        : (index, tensor<?x6x8xf32>{{%rows}}, f32, index) -> {result}{outer}
      util.return
    }}"""


def read(body, result):
    return read_flow(program(body, result))["main"][0]


def only(dispatch, kind):
    (op,) = [op for op in dispatch.ops if isinstance(op, kind)]
    return op


def layout(view):
    return view.offset, view.shape, view.strides


def generic(region):
    return f"""{WHOLE}
      %r = linalg.generic {{iterator_types = ["parallel", "parallel", "parallel"], indexing_maps = [
          affine_map<(i, j, k) -> ()>, affine_map<(i, j, k) -> (i, j, k)>]}}
          ins(%scale : f32) outs(%x : tensor<?x6x8xf32>) {{
      ^bb0(%s: f32, %old: f32):
        {region}
        linalg.yield %y : f32
      }} -> tensor<?x6x8xf32>"""


def test_a_site_pairs_its_values_with_argument_positions():
    with parsed(
        program(
            f"{WHOLE}\n%r = tensor.cast %x : tensor<?x6x8xf32> to tensor<?x6x8xf32>",
            "tensor<?x6x8xf32>",
        )
    ) as module:
        (site,) = read_sites(module)
        assert [(b.id, b.access) for b in site.dispatch.buffers] == [
            (1, "readonly"),
            (4, "writeonly"),
        ]
        assert site.dispatch.scalars == (ScalarArgument(F32, 2),)
        assert site.results == {4: site.op.result}
        assert list(site.symbols.values()) == [site.operands[0]]


def test_a_strided_load_drops_its_unit_axis():
    body = f"""%r = {LOAD} %a, offsets = [0, 2, 1], sizes = [%m, 1, 3], strides = [1, 1, 2]
      : !in{{%m}} -> tensor<?x3xf32>"""
    assert layout(only(read(body, "tensor<?x3xf32>"), Load).view) == (17, (ROWS, 3), (48, 2))


def test_slices_and_reshapes_fold_into_the_load():
    body = f"""{WHOLE}
      %s = tensor.extract_slice %x[0, 2, 0] [%m, 3, 8] [1, 1, 1]
        : tensor<?x6x8xf32> to tensor<?x3x8xf32>
      %c = tensor.collapse_shape %s [[0], [1, 2]] : tensor<?x3x8xf32> into tensor<?x24xf32>
      %r = tensor.expand_shape %c [[0], [1, 2]] output_shape [%m, 2, 12]
        : tensor<?x24xf32> into tensor<?x2x12xf32>"""
    load = only(read(body, "tensor<?x2x12xf32>"), Load)
    assert layout(load.view) == (16, (ROWS, 2, 12), (48, 12, 1))


def test_a_reshape_across_a_gap_moves_to_the_store():
    body = f"""{WHOLE}
      %s = tensor.extract_slice %x[0, 0, 0] [%m, 6, 4] [1, 1, 1]
        : tensor<?x6x8xf32> to tensor<?x6x4xf32>
      %r = tensor.collapse_shape %s [[0], [1, 2]] : tensor<?x6x4xf32> into tensor<?x24xf32>"""
    load, store = read(body, "tensor<?x24xf32>").ops
    assert layout(load.view) == (0, (ROWS, 6, 4), (48, 8, 1))
    assert layout(store.view) == (0, (ROWS, 6, 4), (24, 4, 1))


def test_scalars_and_host_sizes_are_part_of_the_body():
    region = """
      %i = linalg.index 0 : index
      %inside = arith.cmpi ult, %i, %twice : index
      %y = arith.select %inside, %s, %old : f32"""
    nest = only(read(generic(region), "tensor<?x6x8xf32>"), LoopNest)
    index, limit, compare, scale, old, _ = nest.body.steps
    assert nest.inputs == ()
    assert (index, limit) == (LoopIndex(INDEX, 0), SizeValue(INDEX, ROWS * 2))
    assert (compare.predicate, scale, old) == ("ult", ScalarArgument(F32, 2), Operand(F32, 0))


@pytest.mark.parametrize(
    ("region", "name"),
    [
        (
            "%h = arith.truncf %s toward_zero : f32 to f16\n%y = arith.extf %h : f16 to f32",
            "arith.truncf<roundingmode>",
        ),
        (
            """%c = arith.cmpf olt, %s, %old : f32
            %y = scf.if %c -> f32 { scf.yield %s : f32 } else { scf.yield %old : f32 }""",
            "scf.if",
        ),
    ],
)
def test_what_a_body_cannot_express_has_a_name_that_no_kernel_knows(region, name):
    nest = only(read(generic(region), "tensor<?x6x8xf32>"), LoopNest)
    assert name in [step.name for step in nest.body.steps if isinstance(step, Apply)]


def test_a_splat_is_a_fill():
    dispatch = read("%r = arith.constant dense<-0.0> : tensor<4xf32>", "tensor<4xf32>")
    assert only(dispatch, LoopNest).body.steps == (Literal.of(F32, -0.0),)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("i1", np.array([True, False, True] * 4)),
        ("i64", np.array([1, -2, 2**40])),
        ("f16", np.array([1.5, -2.0, 0.25], np.float16)),
        ("bf16", np.array([1.5, -2.0, 0.1], ml_dtypes.bfloat16)),
        ("bf16", np.arange(200).astype(ml_dtypes.bfloat16)),
    ],
)
def test_constants_keep_their_bytes(name, values):
    tensor = f"tensor<{len(values)}x{name}>"
    numbers = values.astype(float) if "f" in name else values
    body = f"%r = arith.constant dense<{str(numbers.tolist()).lower()}> : {tensor}"
    assert only(read(body, tensor), ConstantTensor).data == values.tobytes()


def test_resources_keep_their_bytes_unless_they_are_elided():
    def read_resource(key):
        body = f"%r = arith.constant dense_resource<{key}> : tensor<2xf16>"
        blobs = 'other: "0x0200000011112222", bias: "0x02000000003C00C0"'
        resources = f"{{-# dialect_resources: {{builtin: {{{blobs}}}}} #-}}"
        return read_flow(program(body, "tensor<2xf16>") + resources)["main"][0]

    assert only(read_resource("bias"), ConstantTensor).data == np.float16([1, -2]).tobytes()
    assert only(read_resource("__elided__"), Opaque).name == "arith.constant"


def test_an_unknown_op_is_opaque():
    body = f"{WHOLE}\n%r = tensor.bitcast %x : tensor<?x6x8xf32> to tensor<?x6x8xi32>"
    op = only(read(body, "tensor<?x6x8xi32>"), Opaque)
    assert (op.name, op.results[0].shape) == ("tensor.bitcast", (ROWS, 6, 8))


@pytest.mark.parametrize(
    ("body", "result", "unsupported_reason"),
    [
        ("%r = tensor.empty() : tensor<4xi2>", "tensor<4xi2>", "not whole bytes"),
        ('%r = tensor.empty() : tensor<4xf32, "tiled">', 'tensor<4xf32, "tiled">', "encoded"),
        (
            f"""%id = flow.dispatch.workgroup.id[0] : index
            %r = {LOAD} %a, offsets = [%id, 0, 0], sizes = [1, 1, 8], strides = [1, 1, 1]
              : !in{{%m}} -> tensor<8xf32>""",
            "tensor<8xf32>",
            "among workgroups",
        ),
    ],
)
def test_a_dispatch_that_no_kernel_can_take_says_why(body, result, unsupported_reason):
    dispatch = read(body, result)
    assert unsupported_reason in dispatch.unsupported_reason
    assert all(symbol.name.startswith("input") for symbol in dispatch.symbols)


CAST = "%r = tensor.cast %x : tensor<?x6x8xf32> to tensor<?x6x8xf32>"
NEGATE = "%y = arith.negf %old : f32"


def refusals(source):
    """What the families say of the only dispatch; None if one takes it."""
    (dispatch,) = read_flow(source)["main"]
    try:
        candidate = Selector(Options(H100)).best(dispatch, Request(H100, lambda _: 8))
    except Declined as refusal:
        return str(refusal)
    return None if candidate else "no candidate"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("strides = [1, 1, 1] : !in", "strides = [1, 1, 1] {NAME} : !in"),
        ("linalg.generic {", "linalg.generic {NAME, "),
        ("arith.negf %old", "arith.negf %old {NAME}"),
        ("linalg.index 0", "linalg.index 0 {NAME}"),
        ("arith.constant 2", "arith.constant {NAME} 2"),
        ("%scale, %twice)", "%scale, %twice) {NAME}"),
    ],
)
def test_an_unknown_attribute_keeps_kernels_away(old, new):
    region = """%i = linalg.index 0 : index
      %two = arith.constant 2 : index
      %early = arith.cmpi slt, %i, %two : index
      %minus = arith.negf %old : f32
      %y = arith.select %early, %minus, %old : f32"""
    source = program(generic(region), "tensor<?x6x8xf32>").replace(old, new)
    assert "novel" in refusals(source.replace("NAME", "novel"))
    assert refusals(source.replace("NAME", "my.note")) is None


@pytest.mark.parametrize(
    "body",
    [
        generic(f"vector.print %old : f32\n{NEGATE}"),
        generic(f"%unused = util.optimization_barrier %old : f32\n{NEGATE}"),
        f"{WHOLE}\nvector.print %scale : f32\n{CAST}",
    ],
    ids=["in a body", "with a result", "between ops"],
)
def test_an_op_that_no_result_needs_is_not_dropped(body):
    assert "may have side effects" in refusals(program(body, "tensor<?x6x8xf32>"))


@pytest.mark.parametrize(
    ("inputs", "attributes", "refusal"),
    [
        ("%v : tensor<8xf32>", "", None),
        ("%v : tensor<8xf32>", "{last = true}", "the attribute last"),
        ("%v : tensor<8xf32>", "{last}", "the attribute last"),
        ("%v, %k : tensor<8xf32>, tensor<8xi32>", "", "4 tensor and 0 index operands"),
    ],
)
def test_a_family_is_offered_only_the_forms_that_it_declares(inputs, attributes, refusal):
    body = f"""%v = {LOAD} %a, offsets = [0, 0, 0], sizes = [1, 1, 8], strides = [1, 1, 1]
        : !in{{%m}} -> tensor<8xf32>
      %k = arith.constant dense<3> : tensor<8xi32>
      %low = arith.constant dense<0.0> : tensor<f32>
      %zero = arith.constant dense<0> : tensor<i32>
      %best, %at = iree_linalg_ext.arg_compare {attributes} dimension(0) ins({inputs})
          outs(%low, %zero : tensor<f32>, tensor<i32>) {{
      ^bb0(%new: f32, %old: f32):
        %wins = arith.cmpf ogt, %new, %old : f32
        iree_linalg_ext.yield %wins : i1
      }} -> tensor<f32>, tensor<i32>
      %r = tensor.expand_shape %at [] output_shape [1] : tensor<i32> into tensor<1xi32>"""
    expected = refusal and f"its iree_linalg_ext.arg_compare has {refusal}, which is not understood"
    assert refusals(program(body, "tensor<1xi32>")) == expected


@pytest.mark.parametrize("value", ["(1.0, 2.0)", "[(1.0, 2.0), (3.0, 4.0)]"])
def test_complex_constants_are_opaque(value):
    tensor = "tensor<2xcomplex<f32>>"
    source = program(f"%r = arith.constant dense<{value}> : tensor<2xC>", "tensor<2xC>")
    source += f"util.global private @table = dense<{value}> : {tensor}"
    with parsed(source.replace("tensor<2xC>", tensor)) as module:
        (site,) = read_sites(module)
        assert only(site.dispatch, Opaque).name == "arith.constant"
        assert read_parameters(module) == ()
