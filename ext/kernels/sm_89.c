/* FP8, which came with Ada and Hopper. Its PTX needs driver R550. */
#include "tensor.h"

TENSOR_KERNEL(tensor_fp8, u32, draw, fold, 0x8F8F8F8Fu, 0x30303030u, 4, 2, 4,
              "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32")
