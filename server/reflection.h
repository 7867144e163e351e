#ifndef ROWCALL_SERVER_REFLECTION_H_
#define ROWCALL_SERVER_REFLECTION_H_

#include <memory>

#include "server/gate.h"

namespace grpc {
class Service;
}

namespace rowcall {

// Server reflection, v1 and v1alpha, for callers that `gate` lets in. gRPC's
// own implementation cannot be made to ask. `gate` must outlive the service.
std::shared_ptr<grpc::Service> MakeReflectionService(Gate& gate);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_REFLECTION_H_
