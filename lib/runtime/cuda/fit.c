// Compares what launches need with what a GPU has.
#include "runtime/cuda/fit.h"

#include "runtime/backend.h"

// Machine code runs on later cards of its own generation, but sm_87 and sm_90 stand alone. Code for what is newer than
// sm_90 is PTX for sm_90 without the instructions that only Hopper has.
bool cuda_runs_on(int program_sm, int card_sm) {
    if (program_sm > NEWEST_NATIVE_SM) return card_sm >= NEWEST_NATIVE_SM;
    if (program_sm == 87 || card_sm == 87) return program_sm == card_sm;
    return program_sm / 10 == card_sm / 10 && program_sm <= card_sm;
}

static bool build_for_card(const Gpu *gpu, Error *err) {
    return error_hint(err, "build it again with plan-build --target sm_%d", gpu->sm);
}

bool fit_check_card(const Gpu *gpu, const Program *program, Error *err) {
    int needed = program->code->driver_version;
    if (!cuda_runs_on(program->sm, gpu->sm)) {
        error_set(err, "the plan is for sm_%d, and the %s is sm_%d", program->sm, gpu->name, gpu->sm);
        return build_for_card(gpu, err);
    }
    if (gpu->driver_version >= needed) return true;
    error_set(err, "the plan needs a driver for CUDA %d.%d, and this one is for CUDA %d.%d", cuda_major(needed),
              cuda_minor(needed), cuda_major(gpu->driver_version), cuda_minor(gpu->driver_version));
    return error_hint(err, "update the driver, or build the plan with an NVRTC no newer than it: plan-build --nvrtc %d",
                      cuda_major(gpu->driver_version));
}

// The first whose blocks wait for each other and cannot all run at once, or NULL.
static const Launch *crowded_launch(const Gpu *gpu, const Variant *variant, const Loaded *modules) {
    LIST_EACH (launch, variant->launches)
        if (launch->resident_blocks && module_room(gpu, &modules[launch->module]) < launch->resident_blocks)
            return launch;
    return NULL;
}

static bool report_crowding(const Gpu *gpu, const Kernel *kernel, const Launch *launch, Error *err) {
    error_set(err, "node \"%s\" needs %d blocks to run at once, which do not fit %d multiprocessors",
              kernel_origin(kernel), launch->resident_blocks, gpu->multiprocessors);
    return error_hint(err,
                      "give the run more of the GPU, or build the plan again where plan-build sees only this part");
}

static bool check_shared_memory(const Gpu *gpu, const Kernel *kernel, const Loaded *modules, Error *err) {
    LIST_EACH (variant, kernel->code->variants) {
        LIST_EACH (launch, variant->launches) {
            int limit = modules[launch->module].shared_limit;
            if (launch->shared_bytes->low <= limit) continue;
            error_set(err, "node \"%s\" needs %lld bytes of shared memory, and the %s has %d for it",
                      kernel_origin(kernel), (long long)launch->shared_bytes->low, gpu->name, limit);
            return build_for_card(gpu, err);
        }
    }
    return true;
}

bool fit_check_launches(const Gpu *gpu, const Program *program, const Loaded *modules, Error *err) {
    LIST_EACH (kernel, program->kernels) {
        int count = kernel->code->variants.count;
        if (!check_shared_memory(gpu, kernel, modules, err)) return false;
        const Launch *crowded = count ? crowded_launch(gpu, &kernel->code->variants.items[count - 1], modules) : NULL;
        if (crowded) return report_crowding(gpu, kernel, crowded, err);
    }
    return true;
}

const Variant *fit_variant(const Gpu *gpu, const Kernel *kernel, const Loaded *modules, const int64_t *values,
                           Error *err) {
    const Launch *crowded = NULL;
    LIST_EACH (variant, kernel->code->variants)
        if (values[variant->guard->id] && !(crowded = crowded_launch(gpu, variant, modules))) return variant;
    if (crowded)
        report_crowding(gpu, kernel, crowded, err);
    else
        error_set(err, "the plan has no code for node \"%s\" at these sizes", kernel_origin(kernel));
    return NULL;
}
