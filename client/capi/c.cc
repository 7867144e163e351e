#include "rowcall/c.h"

#include <exception>
#include <memory>
#include <new>
#include <string>
#include <utility>

#include "client/capi/handles.h"
#include "client/capi/request.h"
#include "client/capi/settings.h"
#include "core/base/reason.h"
#include "core/base/status.h"
#include "net/codec/description_codec.h"

namespace rowcall::capi {
namespace {

thread_local std::string error_message;
thread_local std::string error_reason;

// Runs one function of the API. No exception may reach the host.
template <typename Work>
int Report(Work work) {
  absl::Status status;
  try {
    status = work();
  } catch (const std::bad_alloc&) {
    status = ResourceExhausted("the process is out of memory");
  } catch (const std::exception& error) {
    status = Internal("{}", error.what());
  }
  if (status.ok()) return 0;
  error_message = Message(status);
  error_reason = ReasonOf(status);
  return static_cast<int>(status.code());
}

// Clears a function's result, so that a caller who ignores an error has NULL.
template <typename T>
absl::Status Clear(T** result, std::string_view name) {
  if (result == nullptr) return InvalidArgument("{} is NULL", name);
  *result = nullptr;
  return absl::OkStatus();
}

template <typename Container>
rowcall_list ListOf(const Container& items) {
  return {items.data(), items.size()};
}

const rowcall_reply* HandOver(Reply reply) {
  auto owned = std::make_unique<OwnedReply>();
  owned->reply = std::move(reply);
  for (Result& result : owned->reply.results) {
    rowcall_list key_text{};
    if (!result.keys.empty()) {
      std::string& text = owned->key_texts.emplace_front();
      for (const std::string& key : std::exchange(result.keys, {})) {
        result.ids.push_back(std::ssize(text += key));
      }
      key_text = ListOf(text);
    }
    const Tensor& values = result.values;
    owned->results.push_back({.values = const_cast<std::byte*>(values.data()),
                              .size = values.bytes().size(),
                              .dtype = codec::Encode(values.dtype()),
                              .shape = ListOf(values.shape()),
                              .missing = ListOf(result.missing),
                              .unavailable = ListOf(result.unavailable),
                              .lengths = ListOf(result.lengths),
                              .ids = ListOf(result.ids),
                              .key_text = key_text});
  }
  for (const rowcall_result& result : owned->results)
    owned->result_list.push_back(&result);
  owned->view = {.version = owned->reply.version,
                 .results = owned->result_list.data(),
                 .failed_shards = ListOf(owned->reply.failed_shards)};
  return Handles::Get().Add(std::move(owned));
}

}  // namespace

extern "C" {

int rowcall_open(const char* const* settings, rowcall_client** client) {
  return Report([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear(client, "client"));
    ASSIGN_OR_RETURN(Opened opened, Open(settings));
    *client = Handles::Get().Add(std::move(opened));
    return absl::OkStatus();
  });
}

int rowcall_close(rowcall_client* client) {
  return Report([&] { return Handles::Get().Remove(client); });
}

int rowcall_lookup(rowcall_client* client, const rowcall_request* request,
                   const rowcall_reply** reply) {
  return Report([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear(reply, "reply"));
    ASSIGN_OR_RETURN(const auto open, Handles::Get().Find(client));
    DecodedRequest decoded{.request = {.timeout = open->opened.timeout,
                                       .stop = open->closing.get_token()}};
    RETURN_IF_ERROR(Decode(request, decoded));
    ASSIGN_OR_RETURN(Reply answer,
                     open->opened.client->Lookup(decoded.request));
    *reply = HandOver(std::move(answer));
    return absl::OkStatus();
  });
}

int rowcall_describe(rowcall_client* client, const rowcall_reply** reply) {
  return Report([&]() -> absl::Status {
    RETURN_IF_ERROR(Clear(reply, "reply"));
    ASSIGN_OR_RETURN(const auto open, Handles::Get().Find(client));
    ASSIGN_OR_RETURN(const Description description,
                     open->opened.client->Describe());
    auto owned = std::make_unique<OwnedReply>();
    owned->description = codec::Encode(description).SerializeAsString();
    owned->view.description = ListOf(owned->description);
    *reply = Handles::Get().Add(std::move(owned));
    return absl::OkStatus();
  });
}

int rowcall_release(const rowcall_reply* reply) {
  return Report([&] { return Handles::Get().Remove(reply); });
}

const char* rowcall_error_message(void) { return error_message.c_str(); }
const char* rowcall_error_reason(void) { return error_reason.c_str(); }

}  // extern "C"

}  // namespace rowcall::capi
