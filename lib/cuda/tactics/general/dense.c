// Offers and sources for kernels with dense operands.
#include "cuda/tactics/general/dense.h"
#include "cuda/emit/contraction.h"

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

void dense_reader(Source *source, const char *name, const Access *access) {
    Dim axes[MAX_RANK];
    shape_axes(&access->shape, axes);
    const char *tensor = source_buffer(source, access->type, access->buffer, NULL);
    const char *offset =
        source_dim(source, access_place(access, axes).offset, (const char *[]){"outer", "at", "inner"});
    text_printf(&source->code,
                "DEVICE auto %s(const Parameters &p, Index outer, Index at, Index inner) { return %s[%s]; }\n", name,
                tensor, offset);
}
