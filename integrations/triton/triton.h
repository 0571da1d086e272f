// Triton's interface for backends, version 1. The few types and functions in use are declared here, so no header is
// needed.
#pragma once
#include "plugin.h"

enum { TRITON_VERSION = 1, TRITON_OLDEST_MINOR_VERSION = 10, TRITON_CONFIG_VERSION = 1 };

typedef struct TritonError TritonError; // NULL is success
typedef struct TritonMessage TritonMessage;
typedef struct TritonBackend TritonBackend;
typedef struct TritonModel TritonModel;
typedef struct TritonInstance TritonInstance;
typedef struct TritonRequest TritonRequest;
typedef struct TritonResponse TritonResponse;
typedef struct TritonInput TritonInput;
typedef struct TritonOutput TritonOutput;

// Triton's own numbers.
typedef enum TritonCode { TRITON_INTERNAL = 1, TRITON_INVALID_ARGUMENT = 3, TRITON_UNSUPPORTED = 5 } TritonCode;
typedef enum TritonMemory { TRITON_HOST, TRITON_PINNED, TRITON_GPU } TritonMemory;
typedef enum TritonKind { TRITON_KIND_CPU = 1, TRITON_KIND_GPU, TRITON_KIND_MODEL } TritonKind;
enum { TRITON_WARNING = 1, TRITON_LAST_RESPONSE = 1, TRITON_RELEASE_ALL = 1 };

TritonError *TRITONSERVER_ErrorNew(TritonCode code, const char *message);
const char *TRITONSERVER_ErrorMessage(TritonError *error);
void TRITONSERVER_ErrorDelete(TritonError *error);
TritonError *TRITONSERVER_LogMessage(int level, const char *file, int line, const char *message);
TritonError *TRITONSERVER_MessageNewFromSerializedJson(TritonMessage **message, const char *json, size_t bytes);
TritonError *TRITONSERVER_MessageSerializeToJson(TritonMessage *message, const char **json, size_t *bytes);
TritonError *TRITONSERVER_MessageDelete(TritonMessage *message);

TritonError *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
TritonError *TRITONBACKEND_BackendConfig(TritonBackend *backend, TritonMessage **borrowed);

TritonError *TRITONBACKEND_ModelBackend(TritonModel *model, TritonBackend **backend);
TritonError *TRITONBACKEND_ModelVersion(TritonModel *model, uint64_t *version);
TritonError *TRITONBACKEND_ModelRepository(TritonModel *model, int *kind, const char **folder);
TritonError *TRITONBACKEND_ModelConfig(TritonModel *model, uint32_t version, TritonMessage **config);
TritonError *TRITONBACKEND_ModelAutoCompleteConfig(TritonModel *model, bool *is_wanted);
TritonError *TRITONBACKEND_ModelSetConfig(TritonModel *model, uint32_t version, TritonMessage *config);
TritonError *TRITONBACKEND_ModelState(TritonModel *model, void **state);
TritonError *TRITONBACKEND_ModelSetState(TritonModel *model, void *state);

TritonError *TRITONBACKEND_ModelInstanceModel(TritonInstance *instance, TritonModel **model);
TritonError *TRITONBACKEND_ModelInstanceKind(TritonInstance *instance, TritonKind *kind);
TritonError *TRITONBACKEND_ModelInstanceDeviceId(TritonInstance *instance, int32_t *gpu);
TritonError *TRITONBACKEND_ModelInstanceState(TritonInstance *instance, void **state);
TritonError *TRITONBACKEND_ModelInstanceSetState(TritonInstance *instance, void *state);
// The times are in nanoseconds on the monotonic clock.
TritonError *TRITONBACKEND_ModelInstanceReportStatistics(TritonInstance *instance, TritonRequest *request, bool done,
                                                         uint64_t start, uint64_t run_start, uint64_t run_end,
                                                         uint64_t end);
TritonError *TRITONBACKEND_ModelInstanceReportBatchStatistics(TritonInstance *instance, uint64_t rows, uint64_t start,
                                                              uint64_t run_start, uint64_t run_end, uint64_t end);

TritonError *TRITONBACKEND_RequestInput(TritonRequest *request, const char *name, TritonInput **input);
TritonError *TRITONBACKEND_RequestOutputCount(TritonRequest *request, uint32_t *count);
TritonError *TRITONBACKEND_RequestOutputName(TritonRequest *request, uint32_t index, const char **name);
TritonError *TRITONBACKEND_RequestRelease(TritonRequest *request, uint32_t flags);
TritonError *TRITONBACKEND_InputProperties(TritonInput *input, const char **name, int *type, const int64_t **dims,
                                           uint32_t *rank, uint64_t *bytes, uint32_t *buffer_count);
// Here and in TRITONBACKEND_OutputBuffer, `memory` and `gpu` say what is preferred, and then what was given.
TritonError *TRITONBACKEND_InputBuffer(TritonInput *input, uint32_t index, const void **data, uint64_t *bytes,
                                       TritonMemory *memory, int64_t *gpu);

TritonError *TRITONBACKEND_ResponseNew(TritonResponse **response, TritonRequest *request);
TritonError *TRITONBACKEND_ResponseOutput(TritonResponse *response, TritonOutput **output, const char *name, int type,
                                          const int64_t *dims, uint32_t rank);
TritonError *TRITONBACKEND_OutputBuffer(TritonOutput *output, void **data, uint64_t bytes, TritonMemory *memory,
                                        int64_t *gpu);
TritonError *TRITONBACKEND_ResponseSend(TritonResponse *response, uint32_t flags, TritonError *error);

bool triton_check(TritonError *error, Error *err); // takes the error
TritonError *triton_error(TritonCode code, const Error *err);
void triton_warn(const Error *err);
void triton_warn_of(TritonError *error); // takes the error, or NULL

// An element type by ONNX's number, by Triton's, and as a configuration spells it.
typedef struct TritonType {
    int own, number;
    const char *name;
} TritonType;

const TritonType *triton_type(int own); // NULL when Triton has no such type
