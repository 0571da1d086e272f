"""Runs CUDA statements from standard input as a kernel of 64 threads over `int *data`, and prints the 64 numbers."""

import sys
from ctypes import CDLL, byref, c_int, c_size_t, c_uint, c_void_p, create_string_buffer, pointer

THREADS = 64
cuda, nvrtc = CDLL("libcuda.so.1"), CDLL("libnvrtc.so.13")
program, context, module, kernel, data, size = *(c_void_p() for _ in range(5)), c_size_t()

source = f'extern "C" __global__ void test(int *data) {{ const int me = threadIdx.x; {sys.stdin.read()} }}'
assert not nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"test.cu", 0, None, None)
assert not nvrtc.nvrtcCompileProgram(program, 0, None) | nvrtc.nvrtcGetCUBINSize(program, byref(size))
image = create_string_buffer(size.value)
assert not nvrtc.nvrtcGetCUBIN(program, image) | nvrtc.nvrtcDestroyProgram(byref(program))

assert not cuda.cuDevicePrimaryCtxRetain(byref(context), 0) | cuda.cuCtxPushCurrent_v2(context)
assert not cuda.cuModuleLoadData(byref(module), image) | cuda.cuModuleGetFunction(byref(kernel), module, b"test")
assert not cuda.cuMemAlloc_v2(byref(data), c_size_t(4 * THREADS))
numbers = (c_int * THREADS).from_address(data.value)
numbers[:] = range(THREADS)
configuration = (c_uint * 14)(1, 1, 1, THREADS, 1, 1)
assert not cuda.cuLaunchKernelEx(configuration, kernel, pointer(pointer(data)), None)
print(*numbers)
