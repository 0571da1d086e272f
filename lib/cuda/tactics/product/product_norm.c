// Recognises a layer or RMS norm in the kernel after a product, and emits the two bodies.
#include "cuda/tactics/product/product_norm.h"

#include "cuda/emit/emitter.h"
#include "cuda/tactics/join.h"

enum { MOST_PARTS = 16, MOST_STORES = 8, MOST_WARPS = 16, MOST_BLOCK_ROWS = 512 };

// Through casts that widen to FP32.
static const Instruction *operand_of(const Kernel *kernel, const Instruction *instruction, int number) {
    const Instruction *operand = &kernel->body.items[instruction->operands[number]];
    bool widens = instruction_is(operand, SCALAR_CAST) && operand->type == TYPE_F32;
    return widens ? operand_of(kernel, operand, 0) : operand;
}

static bool does(const Instruction *instruction, Scalar op) {
    return instruction_is(instruction, op) && instruction->type == TYPE_F32;
}

static bool is_mean(const Kernel *kernel, const Instruction *mean, const Instruction *sum) {
    if (!does(mean, SCALAR_DIV) && !does(mean, SCALAR_MUL)) return false;
    const Instruction *factor = operand_of(kernel, mean, 1);
    double count = (double)kernel->space.dims[kernel->space.rank - 1]->value;
    return operand_of(kernel, mean, 0) == sum && factor->kind == DO_NUMBER &&
           (float)factor->number.real == (float)(mean->scalar == SCALAR_DIV ? count : 1 / count);
}

const Instruction *normed_load(const Kernel *kernel, bool *centred) {
    const Instruction *sums[2];
    int count = 0;
    LIST_EACH (instruction, kernel->body) {
        if (instruction->kind == DO_GATHER || (instruction->kind == DO_STORE && !(instruction->axes & kernel->reduced)))
            return NULL;
        if (instruction->kind != DO_REDUCE) continue;
        if (count == COUNT_OF(sums) || instruction->scalar != SCALAR_ADD || instruction->type != TYPE_F32) return NULL;
        sums[count++] = instruction;
    }
    const Instruction *square = count ? operand_of(kernel, sums[count - 1], 0) : NULL;
    if (!square || !does(square, SCALAR_MUL) || square->operands[0] != square->operands[1]) return NULL;
    const Instruction *x = operand_of(kernel, square, 0);
    *centred = count == 2;
    if (*centred && !(does(x, SCALAR_SUB) && operand_of(kernel, x, 0) == operand_of(kernel, sums[0], 0) &&
                      is_mean(kernel, operand_of(kernel, x, 1), sums[0])))
        return NULL;
    x = *centred ? operand_of(kernel, x, 0) : x;
    return x->kind == DO_LOAD && x->offset->axes & kernel->reduced && dtype_info(x->type)->class == CLASS_F32 ? x
                                                                                                              : NULL;
}

static bool reads_product(const Kernel *norm, const Kernel *product) {
    LIST_EACH (instruction, norm->body)
        if (instruction->kind == DO_LOAD && kernel_stores_to(product, instruction->buffer)) return true;
    return false;
}

const ProductNorm *norm_describe(Site *site, Product *product) {
    const Kernel *next = site->kernel + 1;
    if (!site->following || next->op != OP_REDUCE || next->space.rank != 2 || next->reduced != 1U << 1) return NULL;
    if (site->kernel->attributes.conv.has_gaps) return NULL;
    if (!product->weights || product->spatial || product->groups > 1 || !dim_is_constant(product->columns) ||
        next->space.dims[0] != product->body.rows || next->space.dims[1] != product->columns ||
        !next->live_rows != !site->kernel->live_rows)
        return NULL;
    ProductNorm *norm = NEW(site->arena, ProductNorm);
    const Instruction *load = normed_load(next, &norm->centred);
    BodySummary alone = body_summarize(site, next);
    if (!load || alone.loads.count != 1 || alone.loads.items[0].buffer != load->buffer) return NULL;
    norm->input = find_store(&product->body, alone.loads.items[0]);
    norm->is_private = site_encloses(site, 2, load->buffer);
    norm->kernel = *next;
    norm->kernel.body.items = arena_copy(site->arena, next->body.items, next->body.count * sizeof *load);
    norm->kernel.body.items[load - next->body.items] = (Instruction){DO_ANCHOR, load->type, .axes = load->axes};
    norm->body = body_summarize(site, &norm->kernel);
    if (norm->input < 0 || product->body.stores.count > MOST_STORES || !norm->body.column_is_constant ||
        reads_product(&norm->kernel, site->kernel))
        return NULL;
    product->body.element_operations += norm->body.element_operations;
    product->body.element_bytes += norm->body.element_bytes - norm->is_private * dtype_bytes(load->type);
    return norm;
}

bool norm_fits(const Site *site, const Product *product, int tile_columns) {
    int64_t columns = product->columns->value;
    int64_t meeting_words = 2 * (2L * MOST_BLOCK_ROWS + 4L * MOST_WARPS) * site->target->multiprocessors;
    return meeting_words <= MAX_COUNTERS && columns % tile_columns == 0 &&
           columns / tile_columns <= MIN(MOST_PARTS, site->target->multiprocessors / 2);
}

int norm_table_bytes(const ProductNorm *norm, int tile_columns, int width) {
    return norm ? product_slot_bytes(&(Product){.body = norm->body}, width) * tile_columns / width : 0;
}

int norm_meeting_bytes(int rows, int parts) { return rows * parts * 2 * (int)sizeof(float); }

Kernel with_wide_store(Arena *arena, const Kernel *product, int number) {
    Kernel copy = *product;
    Instruction wide = {0};
    copy.body.items = NULL;
    copy.body.count = copy.body.capacity = 0;
    LIST_EACH (instruction, product->body) {
        LIST_PUSH(arena, copy.body, *instruction);
        if (instruction->kind == DO_STORE && number-- == 0) wide = *instruction;
    }
    wide.type = TYPE_F32;
    LIST_PUSH(arena, copy.body, wide);
    return copy;
}

void norm_emit_bodies(Source *source, const Product *product, const ProductNorm *norm, BodyOptions body,
                      BodyOptions own) {
    Arena *arena = source->site->arena;
    int wide = product->body.stores.count;
    Kernel kernel = with_wide_store(arena, product->kernel, norm->input);
    body.kernel = &kernel;
    body.own_stores |= (unsigned)norm->is_private << norm->input | 1U << wide;
    body_emit(source, &body);
    const char *name = own.name;
    own.name = arena_printf(arena, "%sBody", name);
    own.kernel = &norm->kernel;
    body_emit(source, &own);
    text_printf(&source->code,
                "struct %s : %s {\nstatic constexpr bool CENTRED = %d;\n"
                "DEVICE auto input(const %s::Results &results) { return results.store%d; }\n};\n\n",
                name, own.name, norm->centred, body.name, wide);
}

void norm_emit(Source *source, const Product *product, const ProductNorm *norm, int tile_columns, int width) {
    norm_emit_bodies(source, product, norm, (BodyOptions){"Body", .width = width},
                     (BodyOptions){"Norm", .width = width});
    source_define(source, "NORM_PARTS", product->columns->value / tile_columns);
    source_define(source, "HAS_MIX", false);
}
