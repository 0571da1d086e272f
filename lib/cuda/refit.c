// Matches modules by the keys of their sources.
#include "cuda/refit.h"

#include <string.h>

bool refuse_refit(const Kernel *kernel, Error *err) {
    error_set(err,
              "node \"%s\": the plan has no code for its kernel. Either that now computes something else, or another "
              "release built the plan",
              kernel_origin(kernel));
    return error_hint(err, "build without --refit");
}

static bool take_image(const ProgramCode *former, Module *module) {
    LIST_EACH (earlier, former->modules) {
        if (module->image || !earlier->key || strcmp(earlier->key, module->key) != 0) continue;
        module->image = earlier->image;
        module->image_bytes = earlier->image_bytes;
    }
    return module->image;
}

bool take_former_code(const Program *former, Program *program, Error *err) {
    LIST_EACH (kernel, program->kernels) {
        LIST_EACH (variant, kernel->code->variants) {
            LIST_EACH (launch, variant->launches)
                if (!take_image(former->code, &program->code->modules.items[launch->module]))
                    return refuse_refit(kernel, err);
        }
    }
    return true;
}
