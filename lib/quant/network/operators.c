// The table of operators' traits. An operator that is not listed keeps its type and reads no 8-bit tensor.
#include "quant/network/operators.h"

#include <string.h>

enum {
    ARITHMETIC = TRAIT_HALF | TRAIT_POINTWISE,
    VIEW = TRAIT_HALF | TRAIT_FIRST_ONLY | TRAIT_VIEW | TRAIT_BOUNDED,
    MOVE = TRAIT_HALF | TRAIT_BOUNDED,
};

static const struct {
    const char *operators; // each between spaces
    unsigned traits;
} table[] = {
    {" Conv ConvTranspose Gemm MatMul Einsum Attention MultiHeadAttention FusedMatMul ", TRAIT_HALF | TRAIT_PRODUCT},
    {" LSTM GRU RNN ", TRAIT_HALF | TRAIT_PRODUCT | TRAIT_RECURRENT},
    {" Add Sub Mul Sum ", ARITHMETIC | TRAIT_JOIN},
    {" Div BatchNormalization PRelu Elu Selu Softplus Clip Min Max ", ARITHMETIC},
    {" Relu LeakyRelu Gelu QuickGelu HardSwish Swish Mish Neg Abs Where ", ARITHMETIC | TRAIT_BOUNDED},
    {" Sigmoid HardSigmoid Tanh Erf ", ARITHMETIC | TRAIT_UNIT},
    {" Softmax ", TRAIT_HALF | TRAIT_UNIT},
    {" LayerNormalization RMSNormalization InstanceNormalization GroupNormalization RotaryEmbedding ", TRAIT_HALF},
    {" Reshape Transpose Flatten Squeeze Unsqueeze Expand Tile DepthToSpace SpaceToDepth ", VIEW},
    {" Identity Dropout Split Slice ", VIEW | TRAIT_CARRIER},
    {" Concat ", MOVE | TRAIT_CARRIER},
    {" Gather GatherElements GatherND Pad ", MOVE},
    {" MaxPool Resize ", MOVE | TRAIT_FIRST_ONLY | TRAIT_POOL | TRAIT_CARRIER},
    {" AveragePool GlobalAveragePool GlobalMaxPool ", MOVE | TRAIT_POOL},
    {" Cast CastLike ", TRAIT_POINTWISE | TRAIT_BOUNDED},
    {" Pow Sqrt Reciprocal Exp Log Celu ", TRAIT_POINTWISE},
    {" ReduceMean ", TRAIT_BOUNDED},
    {" EmbedLayerNormalization ", TRAIT_EMBEDS},
    {" Shape Size ", TRAIT_SIZES},
    {" TopK NonMaxSuppression NonZero ArgMax ArgMin ", TRAIT_PICK},
    {" QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger ",
     TRAIT_QUANTIZED},
};

// Those of the table that are ONNX Runtime's own.
static const char foreign[] =
    " MultiHeadAttention FusedMatMul QuickGelu EmbedLayerNormalization QuantizeLinear DequantizeLinear ";

static bool is_listed(const char *list, const char *word) {
    size_t length = strlen(word);
    for (const char *at = length ? strstr(list + 1, word) : NULL; at; at = strstr(at + 1, word))
        if (at[-1] == ' ' && at[length] == ' ') return true;
    return false;
}

unsigned operator_traits(const OnnxNode *node) {
    if (*node->domain && !is_listed(foreign, node->op_type)) return 0;
    for (int i = 0; i < COUNT_OF(table); i++)
        if (is_listed(table[i].operators, node->op_type)) return table[i].traits;
    return 0;
}
