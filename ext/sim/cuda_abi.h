/* The types of the CUDA driver's interface that the simulator needs. Built with NVIDIA's cuda.h
 * included first, cuda.c has its signatures checked by the compiler. */
#ifndef GPUWARD_CUDA_ABI_H
#define GPUWARD_CUDA_ABI_H

typedef unsigned CUresult, CUdevice_attribute;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUevent_st *CUevent;
typedef struct CUstream_st *CUstream;
typedef struct {
    char bytes[16];
} CUuuid;

#endif
