from libc.stdint cimport uint32_t

from gpuward._fast.step cimport Frame, Outcome

cdef Outcome classify_nvml(Frame *frame, uint32_t code) noexcept nogil
cdef Outcome classify_rsmi(Frame *frame, uint32_t code) noexcept nogil
