// A kernel for the operator Snake of define.py. The launch has a thread for each element of the output.
#pragma quench operator Snake
template <class Attributes> __device__ void Snake(Tensor<const float> x, Tensor<float> y, Attributes attributes) {
    const long long at = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (at >= y.count) return;
    const float sine = sinf(attributes.frequency * x[at]);
    y[at] = x[at] + sine * sine / attributes.frequency;
}
