// The kernel for the operator Best of own.py: a block for each row, and outputs of three types.
#pragma quench operator Best blocks = rows threads = 32
template <class Attributes>
__device__ void Best(Tensor<const float> x, Tensor<float> score, Tensor<long long> place, Tensor<bool> flags,
                     Attributes attributes) {
    const long long row = blockIdx.x, width = x.size(-1);
    for (int k = 0; k < width && threadIdx.x == 0; k++) {
        const float weighted = x[row * width + k] * attributes.weights[k];
        flags[row * width + k] = x[row * width + k] < weighted;
        if (k && weighted <= score[row]) continue;
        score[row] = weighted;
        place[row] = k;
    }
}
