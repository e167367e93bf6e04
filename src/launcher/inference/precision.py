"""Chooses the precision in which the embedded model computes."""

import functools
import tempfile

import ctranslate2
import numpy
from ctranslate2.specs import TransformerDecoderModelSpec

_MIN_INT8_PARAMETERS = 500_000_000  # a smaller model takes under 2 GB in float32


def choose_precision(parameters: int) -> str:
    return "int8" if parameters >= _MIN_INT8_PARAMETERS and int8_is_correct() else "float32"


@functools.cache
def int8_is_correct() -> bool:
    """Test whether CTranslate2 multiplies int8 matrices correctly in this process.

    On x86 without VNNI, the u8 x s8 kernels that it calls add pairs of products in 16 bits, and silently saturate
    (oneDNN's guide, "Nuances of int8 Computations"). Which kernel runs depends on the CPU, the build and environment
    variables, so CPU flags cannot tell. Instead this runs a tiny model whose values quantise with no loss.
    """
    if "int8" not in ctranslate2.get_supported_compute_types("cpu"):
        return False
    width = 64
    matrix = numpy.random.default_rng(0).integers(-127, 128, (width, width)).astype(numpy.float32)
    matrix[:, 0] = 127  # so that every row's quantisation scale is 1
    # The one layer adds nothing to its input, so the logits are the normalised embeddings times the projection.
    spec = TransformerDecoderModelSpec.from_config(1, 1, rms_norm=True, rotary_dim=width)
    decoder, [layer] = spec.decoder, spec.decoder.layer
    decoder.embeddings.weight = decoder.projection.weight = matrix
    for norm in (decoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma = numpy.ones(width, numpy.float32)
    layer.self_attention.linear[0].weight = numpy.zeros((3 * width, width), numpy.float32)
    for linear in (layer.self_attention.linear[1], layer.ffn.linear_0, layer.ffn.linear_1):
        linear.weight = 0 * matrix
    spec.register_vocabulary([str(number) for number in range(width)])
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = "0"
    spec.validate()
    spec.optimize("int8")
    with tempfile.TemporaryDirectory() as folder:
        spec.save(folder)
        generator = ctranslate2.Generator(folder, compute_type="int8", intra_threads=1)
    expected = matrix / numpy.sqrt((matrix**2).mean(1, keepdims=True)) @ matrix.T
    # A single token and a long prompt may go through different kernels.
    logits = [numpy.array(generator.forward_batch([list(range(length))]))[0] for length in (1, width)]
    # A correct kernel is off by about 0.001, and a saturating one by about 1,000.
    return all(numpy.allclose(each, expected[: len(each)], atol=0.1) for each in logits)
