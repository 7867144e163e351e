// The entry point by which ONNX Runtime learns of ai.rowcall.Lookup.

#include <cstring>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "client/onnx/connection.h"
#include "client/onnx/lookup_node.h"
#include "client/onnx/runtime.h"

namespace rowcall::onnx {
namespace {

template <typename Work>
ort::Status* Catch(const ort::Api* api, Work work) {
  const auto fail = [api](ort::ErrorCode code, const char* message) {
    return ort::CreateStatus(api, code,
                             (std::string("Rowcall: ") + message).c_str());
  };
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return fail(error.code, error.what());
  } catch (const std::exception& error) {
    return fail(ort::kFail, error.what());
  }
}

// The operator as one registration has it.
struct Registered : ort::Operator {
  // Older runtimes show their settings only as the library is registered.
  std::optional<Settings> settings;
  ort::Domain* domain = nullptr;
};

Settings OwnSessionSettings(const ort::Api* api, const ort::KernelInfo* info) {
  ort::Pairs* pairs = nullptr;
  Check(api, ort::KernelInfo_GetConfigEntries(api, info, &pairs));
  Settings settings =
      ReadSettings([&](const std::string& name) -> std::optional<std::string> {
        const char* value = ort::GetKeyValue(api, pairs, name.c_str());
        return value == nullptr ? std::nullopt : std::optional(value);
      });
  ort::ReleaseKeyValuePairs(api, pairs);
  return settings;
}

ort::Status* CreateKernel(const ort::Operator* op, const ort::Api* api,
                          const ort::KernelInfo* info, void** kernel) {
  return Catch(api, [&] {
    const auto& settings = static_cast<const Registered*>(op)->settings;
    *kernel = new LookupNode(
        api, info,
        WithEnvironment(settings ? *settings : OwnSessionSettings(api, info)));
  });
}

ort::Status* Compute(void* kernel, ort::KernelContext* context) {
  const auto* node = static_cast<const LookupNode*>(kernel);
  return Catch(node->api(), [&] { node->Run(context); });
}

// Its inputs are a version and then any tensors, and so are its outputs.
ort::Operator LookupOperator() {
  using Op = const ort::Operator*;
  const auto type = [](Op, size_t i) {
    return i == 0 ? ort::kInt64 : ort::kAnyType;
  };
  const auto presence = [](Op, size_t i) {
    return i == 0 ? ort::kRequired : ort::kVariadic;
  };
  const auto two = [](Op) -> size_t { return 2; };
  const auto one = [](Op) { return 1; };
  const auto no = [](Op) { return 0; };
  return {.version = ort::kOperatorVersion,
          .name = [](Op) { return "Lookup"; },
          .provider = [](Op) -> const char* { return nullptr; },  // The CPU.
          .input_type = type,
          .input_count = two,
          .output_type = type,
          .output_count = two,
          .destroy_kernel =
              [](void* kernel) { delete static_cast<LookupNode*>(kernel); },
          .input_presence = presence,
          .output_presence = presence,
          .input_memory = [](Op, size_t) { return 0; },
          .least_variadic_inputs = one,
          .inputs_share_a_type = no,
          .least_variadic_outputs = one,
          .outputs_share_a_type = no,
          .create_kernel = CreateKernel,
          .compute = Compute};
}

// The runtime never says when it is done with a domain, so each is kept for
// good, and used again for the same runtime and settings.
ort::Domain* DomainFor(const ort::Api* api,
                       const std::optional<Settings>& settings) {
  static std::mutex mutex;
  static auto& all =
      *new std::map<std::pair<const ort::Api*, std::optional<Settings>>,
                    Registered>;
  const std::scoped_lock lock(mutex);
  Registered& op =
      all.try_emplace({api, settings}, Registered{LookupOperator(), settings})
          .first->second;
  if (op.domain == nullptr) {
    Check(api, ort::CreateCustomOpDomain(api, "ai.rowcall", &op.domain));
    Check(api, ort::CustomOpDomain_Add(api, op.domain, &op));
  }
  return op.domain;
}

}  // namespace

extern "C" ort::Status* RegisterCustomOps(ort::SessionOptions* options,
                                          const ort::ApiBase* base) {
  const ort::Api* api = base->api(ort::kApiVersion);
  if (api == nullptr) {
    return ort::CreateStatus(base->api(1), ort::kFail,
                             "Rowcall needs ONNX Runtime 1.18 or later");
  }
  return Catch(api, [&] {
    // Asking an older runtime for a later API would make it print a complaint.
    const std::string first =
        "1." + std::to_string(ort::kSessionSettingsVersion);
    std::optional<Settings> settings;
    if (strverscmp(base->release(), first.c_str()) < 0) {
      settings = ReadSettings([&](const std::string& name) {
        return SessionSetting(api, options, name);
      });
    }
    Check(api, ort::AddCustomOpDomain(api, options, DomainFor(api, settings)));
  });
}

}  // namespace rowcall::onnx
