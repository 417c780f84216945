"""Files, options and limits: what is refused, and what the message says."""

import numpy as np
import onnx
import pytest

from edge.errors import EdgeError, UnsupportedError
from edge.graph import Builder, Tensor, limits, meaning
from edge.importers import describe, load
from edge.importers.interface import Input
from edge.importers.onnx import apply
from edge.importers.onnx.registry import NotConstantError
from tests.importers.onnx.models import floats, graph_of, make

X = {"x": np.float32([[1, -2, 3]])}


def with_dims(model, **dims):
    for value in model.graph.input:
        if value.name in dims:
            value.CopyFrom(
                onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, dims[value.name])
            )
    return model


def test_one_list_has_everything_that_blocks_a_model():
    text = """a = local.Magic(x) b = local.Magic(a) c = Det(b) d = Resize<mode = "sinc">(c) e = Reshape(x, wanted)
        f = Relu<leak = 1>(x) g = Cast<to = 8>(x) h = Concat<axis = 0>(x, tall)
        y = If(d) <then_branch = p () => (r) { r = Multinomial(x) },
                   else_branch = q () => (r) { r = Sum(e, f, g, h) }>"""
    with pytest.raises(UnsupportedError) as refusal:
        graph_of(make(text, X | {"wanted": np.array([3, 1]), "tall": np.zeros((3, 1), "float32")}))
    starts = [
        "local.Magic (node 'a' and 1 more): the op is not supported",
        "Det (node 'c'): the op is not supported",
        "Resize (node 'd'): mode='sinc' is not supported",
        "Reshape (node 'e'): its input 'shape' must be known at build time: add --const wanted=VALUE",
        "Relu (node 'f'): the attribute 'leak' is not supported",
        "Cast (node 'g'): the type string is not supported",
        "Concat (node 'h'): its inputs and attributes do not fit together: cannot join",
        "Multinomial (node 'r'): the op is not supported",
    ]
    assert [reason[: len(start)] for reason, start in zip(refusal.value.reasons, starts, strict=True)] == starts


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("n = Cast<to = 7>(x) s = Squeeze(n) y = ConstantOfShape(s)", "without the part that starts here"),
        ("y = com.microsoft.MatMulNBits(x)", "before ONNX Runtime optimised"),
    ],
)
def test_what_no_option_can_settle_has_a_remedy_too(text, remedy):
    with pytest.raises(UnsupportedError, match=remedy):
        graph_of(make(text, X))


def test_free_dimensions_are_asked_for_beside_other_faults():
    model = with_dims(make("y = Det(x)", X), x=["batch", 3, None, "width"])
    with pytest.raises(UnsupportedError, match=r"(?s)--shape x=1x3xHxW.*Det"):
        graph_of(model)


def test_a_named_dimension_is_given_once_and_a_leading_one_is_1():
    model = with_dims(make("y = Add(x, mask)", X | {"mask": X["x"]}), x=["batch", "tokens"], mask=["batch", "tokens"])
    assert graph_of(model, shapes={"x": (2, 7)}).inputs["mask"].shape == (2, 7)
    assert graph_of(with_dims(model, x=["batch", 3], mask=[None, 3])).outputs["y"].shape == (1, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1, 3)}}, "not an input of the model. Its inputs: 'x', 'n'"),
        ({"shapes": {"x": (1, 4)}}, "is 1x3 in the model, so it cannot be 1x4"),
        ({"consts": {"n": 1.5}}, "Give int64"),
        ({"consts": {"x": [1, 2]}}, "cannot be 2"),
        ({"states": {"q": "x"}}, "not an output"),
        ({"states": {"y": "n"}}, "Pair tensors of one type and shape"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(EdgeError, match=message):
        graph_of(make("y = Pow(x, n)", X | {"n": np.array(2)}), **options)


def test_a_constant_replaces_an_input_or_its_default():
    model = make("y = Pow(x, n)", X | {"n": np.array(2)}, {"n": 2})
    assert meaning.run(graph_of(model), X)["y"].tolist() == [[1, 4, 9]]
    assert meaning.run(graph_of(model, consts={"n": 3}), X)["y"].tolist() == [[1, -8, 27]]


def test_inputs_are_described_as_declared(tmp_path):
    onnx.save(with_dims(make("y = Relu(x)", X), x=["batch", None, 3]), tmp_path / "m.onnx")
    assert describe(tmp_path / "m.onnx") == [Input("x", np.dtype("float32"), ("batch", "?", 3))]


def test_one_op_can_be_applied_alone():
    b, x = Builder(), Tensor.constant(X["x"])
    assert apply(b, "Shrink", [x], lambd=1.5)[0].data.tolist() == [[0, -2, 3]]
    with pytest.raises(ValueError, match="no axis 5"):
        apply(b, "Softmax", [x], axis=5)
    with pytest.raises(NotConstantError):
        apply(b, "CenterCropPad", [x, b.input("shape", [2], "int64")])


def test_state_carries_over():
    graph = graph_of(
        make("sum = Add(x, total) y = Neg(total)", X | {"total": X["x"]}, outputs="y, sum"), states={"sum": "total"}
    )
    state = {}
    assert [meaning.run(graph, X, state)["y"][0, 2] for _ in range(3)] == [0, -3, -6]
    assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["y"])


@pytest.mark.parametrize("content", [b"", b"hello, world\n", b"\x89PNG" + bytes(99), None, "half"])
def test_files_that_are_not_models(tmp_path, content):
    whole = make("y = Add(x, c)", X, {"c": np.zeros((99, 3), "float32")}).SerializeToString()
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(whole[: len(whole) // 2] if content == "half" else content)
    with pytest.raises(EdgeError, match=r"m\.onnx"):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y = Relu(ghost)", "nothing writes the tensor 'ghost'"),
        ("y = Relu(t) t = Relu(y)", "depends on itself"),
        ("y = Relu(x) y = Neg(x)", "two nodes write"),
        ("y = And(x, x)", "cannot be float32"),
        ("y = Concat(x, x)", "it lacks axis"),
    ],
)
def test_malformed_graphs(text, message):
    with pytest.raises(EdgeError, match=message):
        graph_of(make(text, X))


@pytest.mark.parametrize(("opset", "message"), [(6, "too old"), (999, "newer than")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(UnsupportedError, match=message):
        graph_of(make("y = PRelu(x, x)", X, opset=opset))


@pytest.fixture
def split_model(tmp_path, rng):
    """A model in a folder of its own, with its weights in a second file."""
    (tmp_path / "model").mkdir()
    weights = {"odd": np.int8([1, 2, 3]), "w": floats(rng, 3, 4)}
    model = make("f = Cast<to = 1>(odd) s = Mul(x, f) y = MatMul(s, w)", X, weights)
    onnx.save(model, tmp_path / "model/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return tmp_path / "model/m.onnx", X["x"] * weights["odd"] @ weights["w"]


def test_external_data(split_model):
    path, expected = split_model
    np.testing.assert_allclose(meaning.run(load(path), X)["y"], expected, rtol=1e-6)


def test_external_data_in_a_cache_of_links(split_model, tmp_path):
    path, expected = split_model
    for name in "m.onnx", "m.data":
        (tmp_path / "links").mkdir(exist_ok=True)
        (tmp_path / "links" / name).symlink_to(path.with_name(name))
    np.testing.assert_allclose(meaning.run(load(tmp_path / "links/m.onnx"), X)["y"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../other", "outside"),
        ("{top}/other", "outside"),
        ("link", "outside"),
        ("gone", "missing"),
        ("short", "too short"),
    ],
)
def test_external_data_that_is_refused(split_model, tmp_path, location, message):
    path, _ = split_model
    (tmp_path / "other").write_bytes(bytes(99))
    path.with_name("link").symlink_to(tmp_path / "other")
    path.with_name("short").write_bytes(bytes(9))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[1].external_data[0].value = location.format(top=tmp_path)
    path.write_bytes(model.SerializeToString())
    with pytest.raises(EdgeError, match=message):
        load(path)


def test_sparse_constants():
    model = make("y = Add(x, c)", X)
    parts = (onnx.numpy_helper.from_array(each, "c") for each in (np.float32([5]), np.array([[0, 1]])))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [1, 3]))
    assert meaning.run(graph_of(model), X)["y"].tolist() == [[1, 3, 3]]


@pytest.mark.parametrize(
    "text",
    [
        "y = ConstantOfShape(vast)",
        "y = Tile(x, vast)",
        "y = Range(zero, huge, one)",
        'y = Resize(x, "", "", vast)',
        'pads = Concat<axis = 0>(vast, vast) y = Pad<mode = "wrap">(x, pads)',
        "y = OneHot(one, huge, vast)",
    ],
)
def test_vast_tensors(text):
    with pytest.raises(limits.LimitError, match="bytes in one tensor"):
        graph_of(make(text, X, {"vast": [10**6, 10**6], "huge": 10**12, "zero": 0, "one": 1}))


def test_vast_work_on_constants_is_left_to_run_time():
    graph = graph_of(make("c = ConstantOfShape(shape) y = MatMul(c, c)", X, {"shape": [12000, 12000]}))
    assert graph.nodes[-1].macs == 12000**3


def test_a_vast_file(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(limits.FILE_BYTES.most + 1)
    with pytest.raises(limits.LimitError, match="bytes in the model file"):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize(("last", "message"), [("local.F0(a)", "depth of nested"), ("Neg(a)", "nodes, with functions")])
def test_functions_that_expand_without_end(last, message):
    bodies = [f"t = local.F{n + 1}(a) b = local.F{n + 1}(t)" for n in range(20)] + [f"b = {last}"]
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = " ".join(f"{header} F{n} (a) => (b) {{ {body} }}" for n, body in enumerate(bodies))
    with pytest.raises(limits.LimitError, match=message):
        graph_of(make("y = local.F0(x)", X, functions=functions))


@pytest.mark.parametrize(
    ("trips", "step", "message"),
    [('""', "Neg(v)", "never ends"), ("many", "Concat<axis = 0>(v, x)", "trips of a loop")],
)
def test_loops_without_end(trips, step, message):
    with pytest.raises(UnsupportedError, match=message):
        graph_of(
            make(f'y = Loop({trips}, "", x) <body = b (i, go, v) => (go, w) {{ w = {step} }}>', X, {"many": 10**9})
        )
