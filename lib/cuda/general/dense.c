// Offers and sources for kernels with dense operands.
#include "cuda/general/dense.h"

void dense_offer(Site *site, Dim guard, int choice, const char *name) {
    const Access *x = &site->kernel->operands[0];
    double bytes = 2.0 * (double)site_size(site, element_count(x)) * dtype_bytes(x->type);
    site_offer(site, site_memory_time(site, bytes), guard, &choice, sizeof choice, "%s", name);
}

void dense_operand(Source *source, const char *name, const Access *access) {
    source_pointer(source, name, access->type, access->buffer, access->offset);
}

Source *dense_source(Site *site, const Access *x, const Access *out) {
    Source *source = source_new(site);
    source_type(source, "Element", x->type);
    dense_operand(source, "x", x);
    dense_operand(source, "out", out);
    return source;
}
