/* The tensor cores' formats since Turing. */
#include "tensor.h"

TENSOR_KERNEL(tensor_fp16, u32, draw, fold, 0x87FF87FFu, 0x38003800u, 2, 1, 4,
              "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32")
TENSOR_KERNEL(tensor_int8, u32, draw, fold, ~0u, 0u, 1, 1, 2,
              "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32", "r")
