"""Small models from text, and ONNX Runtime as the oracle."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import anabranch as ab


def model(text, opset=18, *, ir_version=10, **domains):
    imports = ", ".join(f'"{name}": {it}' for name, it in {"": opset, **domains}.items())
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def session(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    is_message = isinstance(source, onnx.ModelProto)
    return onnxruntime.InferenceSession(
        source.SerializeToString() if is_message else source, options
    )


def by_runtime(source, feeds):
    return session(source).run(None, feeds)


def assert_same(actual, expected, tolerance=1e-5):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, list):
            assert_same(ours, theirs, tolerance)
        elif theirs.dtype.kind == "f":
            allowed = max(tolerance, 2 * float(np.finfo(theirs.dtype).eps))
            np.testing.assert_allclose(ours, theirs, rtol=allowed, atol=allowed, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def agreeing(source, *runs, tolerance=1e-5, **options):
    """The program, once it has matched ONNX Runtime on each set of feeds."""
    program, oracle = ab.compile(source, **options), session(source)
    for feeds in runs:
        feeds = {name: it if isinstance(it, list) else np.asarray(it) for name, it in feeds.items()}
        assert_same(program.run(feeds), oracle.run(None, feeds), tolerance)
    return program


def dense_layer():
    source = model("""layer (float[n, 64] x) => (float[n, 32] y) {
        ["/layer/MatMul"] product = MatMul(x, w)
        ["/layer/Relu"] y = Relu(product)
    }""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(numbers(64, 32, seed=1), "w"))
    return source


def with_external_data(folder, location, offset=0):
    """The path of `dense_layer`, with its weights in that file."""
    source = dense_layer()
    (weights,) = source.graph.initializer
    (folder / location).parent.mkdir(exist_ok=True)
    (folder / location).write_bytes(bytes(offset) + weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, location, offset)
    weights.ClearField("raw_data")
    (path := folder / "layer.onnx").write_bytes(source.SerializeToString())
    return path
