"""Has TensorRT-RTX, which needs no GPU to build, compile a graph's portable form."""

from trtmc.graph.export import to_onnx


def build_engine(graph):
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    model = to_onnx(graph, {})
    assert parser.parse(model.SerializeToString()), [
        str(parser.get_error(index)) for index in range(parser.num_errors)
    ]

    sizes = {"tokens": (1, 8, 64), "sequences": (1, 2, 4), "outputs": (1, 2, 4)}
    profile = builder.create_optimization_profile()
    for value in model.graph.input:
        rows, *rest = value.type.tensor_type.shape.dim
        shapes = [[size, *(axis.dim_value for axis in rest)] for size in sizes[rows.dim_param]]
        profile.set_shape(value.name, *shapes)
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    engine = builder.build_serialized_network(network, config)
    assert engine is not None
    return bytes(engine)
