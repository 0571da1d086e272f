// Runs a user's kernel, which the generated `call_plugin` gives its tensors.
extern "C" __global__ void __launch_bounds__(PLUGIN_THREADS) plugin(const __grid_constant__ Parameters p) {
    begin_kernel();
    call_plugin(p);
}
