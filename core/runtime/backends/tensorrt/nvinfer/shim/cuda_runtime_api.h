#pragma once

// TensorRT's headers take only these two types from the CUDA toolkit, which we then do not need.

#include <cuda.h>

using cudaStream_t = CUstream;
using cudaEvent_t = CUevent;
