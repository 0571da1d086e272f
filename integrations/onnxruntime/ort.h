// ONNX Runtime's C interface, version 24. The few types and functions in use are declared here, so no header is needed.
#pragma once
#include "base/error.h"

#include <stdint.h>

enum { ORT_VERSION = 24 }; // of release 1.24, the first that tells a scalar from a tensor of unknown rank

typedef struct OrtStatus OrtStatus; // NULL is success
typedef struct OrtLogger OrtLogger;
typedef struct OrtGraph OrtGraph;
typedef struct OrtNode OrtNode;
typedef struct OrtAttribute OrtAttribute;
typedef struct OrtValueInfo OrtValueInfo;
typedef struct OrtType OrtType;
typedef struct OrtTensorType OrtTensorType;
typedef struct OrtValue OrtValue;
typedef struct OrtCall OrtCall; // one run of one node
typedef struct OrtPairs OrtPairs;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtHardware OrtHardware;
typedef struct OrtDevice OrtDevice; // a provider on some hardware
typedef struct OrtClaims OrtClaims;

// ONNX Runtime's own numbers. Element types are ONNX's.
typedef enum OrtCode { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2, ORT_PROVIDER_FAIL = 11 } OrtCode;
typedef enum OrtSeverity { ORT_INFO = 1, ORT_WARNING = 2 } OrtSeverity;
typedef enum OrtAttributeType {
    ORT_INT = 1,
    ORT_INTS,
    ORT_FLOAT,
    ORT_FLOATS,
    ORT_STRING,
    ORT_STRINGS,
    ORT_GRAPH,
    ORT_TENSOR,
} OrtAttributeType;
enum { ORT_HARDWARE_CPU = 0, ORT_DENSE_TENSOR = 1 };

typedef struct OrtApiBase {
    void *const *(*table)(uint32_t version); // NULL when the release is older
    const char *(*release_name)(void);
} OrtApiBase;

typedef struct OrtFusionOptions {
    uint32_t version;
    bool drop_constants; // the fused node is not given them as inputs
} OrtFusionOptions;

// What runs a fused node.
typedef struct OrtComputation {
    uint32_t version;
    OrtStatus *(*create_state)(struct OrtComputation *self, void *context, void **state);
    OrtStatus *(*compute)(struct OrtComputation *self, void *state, OrtCall *call);
    void (*release_state)(struct OrtComputation *self, void *state);
} OrtComputation;

typedef struct OrtProvider {
    uint32_t version;
    const char *(*name)(const struct OrtProvider *self);
    OrtStatus *(*claim)(struct OrtProvider *self, const OrtGraph *graph, OrtClaims *claims);
    OrtStatus *(*compile)(struct OrtProvider *self, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtComputation **computations, OrtNode **saved);
    void (*release_computations)(struct OrtProvider *self, OrtComputation **computations, size_t count);
    void *optional[10];
} OrtProvider;

typedef struct OrtFactory {
    uint32_t version;
    const char *(*name)(const struct OrtFactory *self);
    const char *(*vendor)(const struct OrtFactory *self);
    OrtStatus *(*list_devices)(struct OrtFactory *self, const OrtHardware *const *hardware, size_t hardware_count,
                               OrtDevice **devices, size_t capacity, size_t *count);
    OrtStatus *(*create_provider)(struct OrtFactory *self, const OrtHardware *const *hardware,
                                  const OrtPairs *const *metadata, size_t count, const OrtSessionOptions *options,
                                  const OrtLogger *logger, OrtProvider **provider);
    void (*release_provider)(struct OrtFactory *self, OrtProvider *provider);
    uint32_t (*vendor_number)(const struct OrtFactory *self);
    const char *(*release_name)(const struct OrtFactory *self);
    void *for_saved_models, *for_allocators[2];
    OrtStatus *(*create_transfer)(struct OrtFactory *self, void **transfer);
    bool (*uses_streams)(const struct OrtFactory *self);
    void *optional[5];
} OrtFactory;

// X(its place in the table, which never changes; its name there; what it returns; parameters)
// clang-format off
#define ORT_FUNCTIONS(X)                                                                                               \
    X(0,   CreateStatus,                    OrtStatus *,   (OrtCode, const char *))                                    \
    X(2,   GetErrorMessage,                 const char *,  (const OrtStatus *))                                        \
    X(51,  GetTensorMutableData,            OrtStatus *,   (OrtValue *, void **))                                      \
    X(55,  CastTypeInfoToTensorInfo,        OrtStatus *,   (const OrtType *, const OrtTensorType **))                  \
    X(56,  GetOnnxTypeFromTypeInfo,         OrtStatus *,   (const OrtType *, int *))                                   \
    X(60,  GetTensorElementType,            OrtStatus *,   (const OrtTensorType *, int *))                             \
    X(61,  GetDimensionsCount,              OrtStatus *,   (const OrtTensorType *, size_t *))                          \
    X(62,  GetDimensions,                   OrtStatus *,   (const OrtTensorType *, int64_t *, size_t))                 \
    X(63,  GetSymbolicDimensions,           OrtStatus *,   (const OrtTensorType *, const char **, size_t))             \
    X(90,  KernelContext_GetInput,          OrtStatus *,   (const OrtCall *, size_t, const OrtValue **))               \
    X(91,  KernelContext_GetOutput,         OrtStatus *,   (OrtCall *, size_t, const int64_t *, size_t, OrtValue **))  \
    X(93,  ReleaseStatus,                   void,          (OrtStatus *))                                              \
    X(96,  ReleaseValue,                    void,          (OrtValue *))                                               \
    X(247, Logger_LogMessage,               OrtStatus *,   (const OrtLogger *, OrtSeverity, const char *message,       \
                                                            const char *file, int line, const char *function))         \
    X(272, ReadOpAttr,                      OrtStatus *,   (const OrtAttribute *, OrtAttributeType, void *, size_t,    \
                                                            size_t *bytes))                                            \
    X(289, GetValueInfoName,                OrtStatus *,   (const OrtValueInfo *, const char **))                      \
    X(290, GetValueInfoTypeInfo,            OrtStatus *,   (const OrtValueInfo *, const OrtType **))                   \
    X(298, GetKeyValuePairs,                void,          (const OrtPairs *, const char *const **,                    \
                                                            const char *const **, size_t *))                           \
    X(300, ReleaseKeyValuePairs,            void,          (OrtPairs *))                                               \
    X(307, HardwareDevice_Type,             int,           (const OrtHardware *))                                      \
    X(317, GetEpApi,                        void *const *, (void))                                                     \
    X(318, GetTensorSizeInBytes,            OrtStatus *,   (const OrtValue *, size_t *))                               \
    X(326, ValueInfo_GetInitializerValue,   OrtStatus *,   (const OrtValueInfo *, const OrtValue **))                  \
    X(331, ValueInfo_IsConstantInitializer, OrtStatus *,   (const OrtValueInfo *, bool *))                             \
    X(335, Graph_GetOnnxIRVersion,          OrtStatus *,   (const OrtGraph *, int64_t *))                              \
    X(336, Graph_GetNumOperatorSets,        OrtStatus *,   (const OrtGraph *, size_t *))                               \
    X(337, Graph_GetOperatorSets,           OrtStatus *,   (const OrtGraph *, const char **, int64_t *, size_t))       \
    X(338, Graph_GetNumInputs,              OrtStatus *,   (const OrtGraph *, size_t *))                               \
    X(339, Graph_GetInputs,                 OrtStatus *,   (const OrtGraph *, const OrtValueInfo **, size_t))          \
    X(340, Graph_GetNumOutputs,             OrtStatus *,   (const OrtGraph *, size_t *))                               \
    X(341, Graph_GetOutputs,                OrtStatus *,   (const OrtGraph *, const OrtValueInfo **, size_t))          \
    X(342, Graph_GetNumInitializers,        OrtStatus *,   (const OrtGraph *, size_t *))                               \
    X(343, Graph_GetInitializers,           OrtStatus *,   (const OrtGraph *, const OrtValueInfo **, size_t))          \
    X(344, Graph_GetNumNodes,               OrtStatus *,   (const OrtGraph *, size_t *))                               \
    X(345, Graph_GetNodes,                  OrtStatus *,   (const OrtGraph *, const OrtNode **, size_t))               \
    X(346, Graph_GetParentNode,             OrtStatus *,   (const OrtGraph *, const OrtNode **))                       \
    X(349, Node_GetName,                    OrtStatus *,   (const OrtNode *, const char **))                           \
    X(350, Node_GetOperatorType,            OrtStatus *,   (const OrtNode *, const char **))                           \
    X(351, Node_GetDomain,                  OrtStatus *,   (const OrtNode *, const char **))                           \
    X(353, Node_GetNumInputs,               OrtStatus *,   (const OrtNode *, size_t *))                                \
    X(354, Node_GetInputs,                  OrtStatus *,   (const OrtNode *, const OrtValueInfo **, size_t))           \
    X(355, Node_GetNumOutputs,              OrtStatus *,   (const OrtNode *, size_t *))                                \
    X(356, Node_GetOutputs,                 OrtStatus *,   (const OrtNode *, const OrtValueInfo **, size_t))           \
    X(359, Node_GetNumAttributes,           OrtStatus *,   (const OrtNode *, size_t *))                                \
    X(360, Node_GetAttributes,              OrtStatus *,   (const OrtNode *, const OrtAttribute **, size_t))           \
    X(362, OpAttr_GetTensorAttributeAsOrtValue, OrtStatus *, (const OrtAttribute *, OrtValue **))                      \
    X(363, OpAttr_GetType,                  OrtStatus *,   (const OrtAttribute *, OrtAttributeType *))                 \
    X(364, OpAttr_GetName,                  OrtStatus *,   (const OrtAttribute *, const char **))                      \
    X(365, Node_GetNumSubgraphs,            OrtStatus *,   (const OrtNode *, size_t *))                                \
    X(366, Node_GetSubgraphs,               OrtStatus *,   (const OrtNode *, const OrtGraph **, size_t,                \
                                                            const char **names))                                       \
    X(368, Node_GetEpName,                  OrtStatus *,   (const OrtNode *, const char **))                           \
    X(378, GetTensorData,                   OrtStatus *,   (const OrtValue *, const void **))                          \
    X(379, GetSessionOptionsConfigEntries,  OrtStatus *,   (const OrtSessionOptions *, OrtPairs **))                   \
    X(390, TensorTypeAndShape_HasShape,     bool,          (const OrtTensorType *))                                    \
    X(414, GetTensorElementTypeAndShapeDataReference, OrtStatus *, (const OrtValue *, int *, const int64_t **,         \
                                                                    size_t *))

// The same, for the table that GetEpApi gives.
#define ORT_PROVIDER_FUNCTIONS(X)                                                                                      \
    X(0, CreateEpDevice,                    OrtStatus *, (OrtFactory *, const OrtHardware *, const OrtPairs *metadata, \
                                                          const OrtPairs *options, OrtDevice **))                      \
    X(2, EpGraphSupportInfo_AddNodesToFuse, OrtStatus *, (OrtClaims *, const OrtNode *const *, size_t,                 \
                                                          const OrtFusionOptions *))
// clang-format on

typedef struct Ort {
#define X(place, name, Result, parameters) Result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
    ORT_FUNCTIONS(X)
    ORT_PROVIDER_FUNCTIONS(X)
#undef X
} Ort;

OrtStatus *ort_open(Ort *ort, const OrtApiBase *base);
bool ort_check(const Ort *ort, OrtStatus *status, Error *err); // takes the status
OrtStatus *ort_status(const Ort *ort, OrtCode code, const Error *err);
void ort_log(const Ort *ort, const OrtLogger *logger, OrtSeverity severity, const char *message);
