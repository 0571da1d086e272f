// The figures of each kind of GPU, for the cost model.
#include "cuda/target.h"
#include "runtime/backend.h"
#include "runtime/device.h"

#include <stdlib.h>

// Rates are for one multiprocessor and one clock.
static const struct Card {
    int sm, multiprocessors, shared_kilobytes, l2_megabytes, megahertz, gigabytes_a_second, tensor_rate, scalar_rate;
} cards[] = {
    {75, 40, 64, 4, 1590, 300, 512, 64},       // T4
    {80, 108, 163, 40, 1410, 1800, 1024, 64},  // A100
    {86, 72, 99, 6, 1695, 560, 512, 128},      // A10
    {87, 16, 163, 4, 1300, 190, 1024, 128},    // Jetson AGX Orin
    {89, 142, 99, 96, 2520, 800, 512, 128},    // L40S
    {90, 132, 227, 50, 1755, 3000, 2048, 128}, // H100
    {100, 132, 99, 50, 1755, 3000, 1024, 128}, // any newer card: the least shared memory that one has
};

static const struct Card *find_card(int sm) {
    if (sm > NEWEST_NATIVE_SM) return &cards[COUNT_OF(cards) - 1];
    for (int i = 0; i < COUNT_OF(cards); i++)
        if (cards[i].sm == sm) return &cards[i];
    return NULL;
}

// Code for sm_80 also loads on cards that have less.
static int least_shared_kilobytes(const struct Card *kind) {
    int least = kind->shared_kilobytes;
    for (const struct Card *card = cards; card < cards + COUNT_OF(cards); card++)
        if (cuda_runs_on(kind->sm, card->sm)) least = MIN(least, card->shared_kilobytes);
    return least;
}

// Zeros stand for the figures of the usual card.
static bool describe(int sm, int multiprocessors, int64_t l2_bytes, Target *target, Error *err) {
    const struct Card *kind = find_card(sm);
    if (!kind) {
        error_set(err, "sm_%d is not a GPU target", sm);
        return error_hint(err, "use sm_75, sm_80, sm_86, sm_87, sm_89, sm_90, a newer one such as sm_120, or cpu");
    }
    multiprocessors = multiprocessors ?: kind->multiprocessors;
    double clocks = (double)multiprocessors * kind->megahertz;
    *target = (Target){
        .sm = sm,
        .hopper = sm == 90 && !getenv("QUENCH_NO_WGMMA"),
        .multiprocessors = multiprocessors,
        .shared_bytes = least_shared_kilobytes(kind) << 10,
        .multiprocessor_shared_bytes = (kind->shared_kilobytes + 1) << 10,
        .l2_bytes = l2_bytes ?: (int64_t)kind->l2_megabytes << 20,
        .memory_rate = kind->gigabytes_a_second * 1e3,
        .tensor_rate = clocks * kind->tensor_rate,
        .scalar_rate = clocks * kind->scalar_rate,
        .launch_time = LAUNCH_MICROSECONDS,
        .latency = 0.5,
        .block_time = 0.00115,
        .resident_threads = 1536 * multiprocessors,
    };
    return true;
}

bool target_describe(int sm, const Gpu *card, Target *target, Error *err) {
    return describe(sm, card ? card->multiprocessors : 0, card ? gpu_attribute(card, CU_DEVICE_L2_BYTES) : 0, target,
                    err);
}

bool target_recall(const Program *program, Target *target, Error *err) {
    return describe(program->sm, program->code->multiprocessors, program->code->l2_bytes, target, err);
}

static bool multiplies_fp8(const Kernel *kernel) {
    const Access *operands = kernel->operands;
    return op_is_product(kernel->op) && dtype_is_float(operands[0].type) && dtype_info(operands[0].type)->bits == 8 &&
           dtype_is_float(operands[1].type) && dtype_info(operands[1].type)->bits == 8;
}

// The name of the first node that does, or NULL.
static const char *fp8_node(const Program *program) {
    LIST_EACH (kernel, program->kernels)
        if (multiplies_fp8(kernel)) return kernel_origin(kernel);
    return NULL;
}

static bool check_fp8(const Target *target, const char *node, Error *err) {
    if (!node || target->sm >= OLDEST_FP8_SM) return true;
    error_set(err, "node \"%s\" is in FP8, which sm_%d lacks: it needs sm_%d (Ada), sm_90 (Hopper) or newer", node,
              target->sm, OLDEST_FP8_SM);
    return error_hint(err, "quantize with onnx-qdq --int8 and without --fp8, or build with --target sm_89 or sm_90");
}

// The newest CUDA that the plan is likely to meet. Orin's is that of JetPack 6.
static int expected_major(const Target *target) {
    enum { ORIN_SM = 87, JETPACK_6_MAJOR = 12 };
    Gpu gpu;
    if (gpu_find(&gpu, 0, &(Error){0}) && cuda_runs_on(target->sm, gpu.sm)) return cuda_major(gpu.driver_version);
    return target->sm == ORIN_SM ? JETPACK_6_MAJOR : 0;
}

Nvrtc *target_compiler(Arena *arena, const Target *target, const Program *program, const char *choice, Error *err) {
    enum { FP8_MMA_VERSION = 12040 }; // whose PTX is the first with mma.sync on FP8
    const char *node = fp8_node(program);
    NvrtcWish wish = {choice, expected_major(target), node && !target->hopper ? FP8_MMA_VERSION : 0};
    Nvrtc *nvrtc = check_fp8(target, node, err) ? nvrtc_open(arena, target, wish, err) : NULL;
    if (!nvrtc || nvrtc_version(nvrtc) >= wish.oldest) return nvrtc;
    error_set(err, "node \"%s\" is in FP8, which for sm_%d needs NVRTC 12.4 or later, and this one is %d.%d", node,
              target->sm, cuda_major(nvrtc_version(nvrtc)), cuda_minor(nvrtc_version(nvrtc)));
    error_hint(err, "pip install --upgrade nvidia-cuda-nvrtc-cu12, or quantize without --fp8");
    return NULL;
}
