"""The built-in pass for what follows a product: a bias, a residual and an activation."""

from anabranch.scopes._proposals import RefusedError
from anabranch.scopes._wiring import Composite, Found, Term, WiredPass, number, op, operand

_PRODUCTS = "matmul convolution onnx::MatMul onnx::Gemm onnx::Conv"
_ACTIVATIONS = {
    "onnx::Relu": "relu",
    **dict.fromkeys(("tanh", "onnx::Tanh"), "tanh"),
    **dict.fromkeys(("expit", "onnx::Sigmoid"), "sigmoid"),
    **dict.fromkeys(("anabranch.gelu", "onnx::Gelu"), "gelu"),
}
_GELU_FORMS = {"none": "gelu", "tanh": "tanh_gelu"}


def _structure() -> Term:
    product = op(_PRODUCTS, operand("left"), operand("right"), is_open=True).named("product")
    biased = product + operand("bias")
    summed = biased + operand("addend") | biased
    inner = (summed | product).named("inner")
    activated = (
        op(" ".join(_ACTIVATIONS), inner).named("activation")
        | op("maximum", inner, number().named("floor"))
        | (inner * op("expit onnx::Sigmoid", inner)).named("silu")
    )
    return activated + operand("residual") | activated | summed


def _product(found: Found) -> Composite:
    product = found["product"].node
    steps, operands = found.present(bias="add", addend="add", floor="maximum")
    if "activation" in found:
        node = found["activation"].node
        step: str | None = _ACTIVATIONS[node.op]
        if step == "gelu":
            step = _GELU_FORMS.get(node.attributes.get("approximate", "none"))
        if step is None:
            raise RefusedError("its form of GELU is unknown")
        steps.append(step)
    steps += ["silu"] * ("silu" in found)
    last_steps, last_operands = found.present(residual="add")
    factors = [it for it in product.inputs if it is not None]
    inputs = [*factors, *operands, *last_operands]
    found.require_dtype([*inputs, *found.nodes])
    attributes = {"product": product.op, "factors": len(factors), "steps": steps + last_steps}
    return Composite("anabranch.product", inputs, {**product.attributes, **attributes}, product)


# A chain that is cut short is still a good one, and nothing is lost where none is found.
PRODUCT = WiredPass(_structure(), _product, reports_refusals=False)
