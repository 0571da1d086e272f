// Finds ONNX Runtime's functions, and carries errors and messages to and from it.
#include "onnxruntime/ort.h"

OrtStatus *ort_open(Ort *ort, const OrtApiBase *base) {
    enum { FIRST_VERSION = 1 };
    void *const *table = base->table(ORT_VERSION);
    if (!table) {
        Error err;
        *(void **)&ort->CreateStatus = base->table(FIRST_VERSION)[0];
        error_set(&err, "ONNX Runtime 1.%d or later is needed, and this is %s", ORT_VERSION, base->release_name());
        return ort_status(ort, ORT_FAIL, &err);
    }
#define X(place, name, Result, parameters) *(void **)&ort->name = table[place];
    ORT_FUNCTIONS(X)
    table = ort->GetEpApi();
    ORT_PROVIDER_FUNCTIONS(X)
#undef X
    return NULL;
}

bool ort_check(const Ort *ort, OrtStatus *status, Error *err) {
    if (!status) return true;
    error_set(err, "%s", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    return false;
}

OrtStatus *ort_status(const Ort *ort, OrtCode code, const Error *err) {
    Error named = *err;
    error_context(&named, "Quench");
    return ort->CreateStatus(code, error_text(named.message, named.hint).chars);
}

void ort_log(const Ort *ort, const OrtLogger *logger, OrtSeverity severity, const char *message) {
    Error ignored;
    ort_check(ort, ort->Logger_LogMessage(logger, severity, message, "quench", 0, "Quench"), &ignored);
}
