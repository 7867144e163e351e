// The few parts of ONNX Runtime's C interface that the operator uses. Debian 12
// has no package with that runtime's header, and its binary layout only ever
// grows at the end, so it is stated here. A test checks every number against
// the real header.

#ifndef ROWCALL_CLIENT_ONNX_RUNTIME_ABI_H_
#define ROWCALL_CLIENT_ONNX_RUNTIME_ABI_H_

#include <cstddef>
#include <cstdint>

namespace rowcall::ort {

// Release 1.18 is the first in which an operator's outputs may differ in type.
inline constexpr uint32_t kApiVersion = 18;
// The release whose fields `Operator` has.
inline constexpr uint32_t kOperatorVersion = 16;
// From this one on, an operator can read its own session's settings.
inline constexpr uint32_t kSessionSettingsVersion = 24;

struct Status;  // Null means success.
struct Domain;
struct SessionOptions;
struct KernelInfo;
struct KernelContext;
struct Value;
struct TensorInfo;
struct Pairs;

enum ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum Presence : int { kRequired = 0, kVariadic = 2 };
enum ElementType : int { kAnyType = 0, kFloat = 1, kInt64 = 7 };

// The runtime's table of functions.
struct Api;

// A function, by its place in that table.
template <size_t kPlace, typename Signature>
struct Function {
  template <typename... Args>
  auto operator()(const Api* api, Args... args) const {
    return reinterpret_cast<Signature* const*>(api)[kPlace](args...);
  }
};

struct Operator {
  uint32_t version;
  void* old_create_kernel;
  const char* (*name)(const Operator*);
  const char* (*provider)(const Operator*);
  ElementType (*input_type)(const Operator*, size_t);
  size_t (*input_count)(const Operator*);
  ElementType (*output_type)(const Operator*, size_t);
  size_t (*output_count)(const Operator*);
  void* old_compute;
  void (*destroy_kernel)(void*);
  Presence (*input_presence)(const Operator*, size_t);
  Presence (*output_presence)(const Operator*, size_t);
  int (*input_memory)(const Operator*, size_t);
  int (*least_variadic_inputs)(const Operator*);
  int (*inputs_share_a_type)(const Operator*);
  int (*least_variadic_outputs)(const Operator*);
  int (*outputs_share_a_type)(const Operator*);
  Status* (*create_kernel)(const Operator*, const Api*, const KernelInfo*,
                           void**);
  Status* (*compute)(void*, KernelContext*);
};

struct ApiBase {
  const Api* (*api)(uint32_t version);  // Null if the runtime is older.
  const char* (*release)();             // Such as "1.24.2".
};

// NOLINTBEGIN(readability-identifier-naming): these have the runtime's names.
inline constexpr Function<0, Status*(ErrorCode, const char*)> CreateStatus;
inline constexpr Function<2, const char*(const Status*)> GetErrorMessage;
inline constexpr Function<26, Status*(const char*, Domain**)>
    CreateCustomOpDomain;
inline constexpr Function<27, Status*(Domain*, const Operator*)>
    CustomOpDomain_Add;
inline constexpr Function<28, Status*(SessionOptions*, Domain*)>
    AddCustomOpDomain;
inline constexpr Function<51, Status*(const Value*, void**)>
    GetTensorMutableData;
inline constexpr Function<60, Status*(const TensorInfo*, ElementType*)>
    GetTensorElementType;
inline constexpr Function<61, Status*(const TensorInfo*, size_t*)>
    GetDimensionsCount;
inline constexpr Function<62, Status*(const TensorInfo*, int64_t*, size_t)>
    GetDimensions;
inline constexpr Function<65, Status*(const Value*, TensorInfo**)>
    GetTensorTypeAndShape;
inline constexpr Function<87, Status*(const KernelInfo*, const char*, char*,
                                      size_t*)>
    KernelInfoGetAttribute_string;
inline constexpr Function<88, Status*(const KernelContext*, size_t*)>
    KernelContext_GetInputCount;
inline constexpr Function<89, Status*(const KernelContext*, size_t*)>
    KernelContext_GetOutputCount;
inline constexpr Function<90,
                          Status*(const KernelContext*, size_t, const Value**)>
    KernelContext_GetInput;
inline constexpr Function<91, Status*(KernelContext*, size_t, const int64_t*,
                                      size_t, Value**)>
    KernelContext_GetOutput;
inline constexpr Function<93, void(Status*)> ReleaseStatus;
inline constexpr Function<99, void(TensorInfo*)> ReleaseTensorTypeAndShapeInfo;
inline constexpr Function<237,
                          Status*(const SessionOptions*, const char*, int*)>
    HasSessionConfigEntry;
inline constexpr Function<238, Status*(const SessionOptions*, const char*,
                                       char*, size_t*)>
    GetSessionConfigEntry;
// These three need kSessionSettingsVersion.
inline constexpr Function<297, const char*(const Pairs*, const char*)>
    GetKeyValue;
inline constexpr Function<300, void(Pairs*)> ReleaseKeyValuePairs;
inline constexpr Function<391, Status*(const KernelInfo*, Pairs**)>
    KernelInfo_GetConfigEntries;
// NOLINTEND(readability-identifier-naming)

}  // namespace rowcall::ort

#endif  // ROWCALL_CLIENT_ONNX_RUNTIME_ABI_H_
