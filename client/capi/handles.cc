#include "client/capi/handles.h"

#include <pthread.h>

#include <utility>

#include "core/base/status.h"

namespace rowcall::capi {
namespace {

absl::Status NotAClient() {
  return InvalidArgument(
      "the client is closed, or is no handle from rowcall_open()");
}

}  // namespace

// Never destroyed, since the host's threads may be in a call as it exits.
Handles& Handles::Get() {
  static Handles* const handles = [] {
    pthread_atfork(
        []() ABSL_NO_THREAD_SAFETY_ANALYSIS { Get().mutex_.lock(); },
        []() ABSL_NO_THREAD_SAFETY_ANALYSIS { Get().mutex_.unlock(); },
        []() ABSL_NO_THREAD_SAFETY_ANALYSIS {
          Get().AbandonThreads();
          Get().mutex_.unlock();
        });
    return new Handles;
  }();
  return *handles;
}

void Handles::AbandonThreads() {
  for (auto& [handle, client] : clients_) {
    if (client && client->opened.has_threads)
      abandoned_.push_back(std::exchange(client, nullptr));
  }
}

rowcall_client* Handles::Add(Opened opened) {
  auto client =
      std::make_shared<OpenClient>(OpenClient{.opened = std::move(opened)});
  const MutexLock lock(mutex_);
  // A number that is never used again, and that no small mistake would hit.
  constexpr uintptr_t kStep = 0x9e3779b97f4a7c15;
  last_number_ += kStep;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const handle = reinterpret_cast<rowcall_client*>(last_number_);
  clients_[handle] = std::move(client);
  return handle;
}

absl::StatusOr<std::shared_ptr<OpenClient>> Handles::Find(
    const rowcall_client* handle) {
  const MutexLock lock(mutex_);
  const auto found = clients_.find(handle);
  if (found == clients_.end()) return NotAClient();
  if (found->second) return found->second;
  return FailedPrecondition(
      "the client was opened before this process was forked, and its threads "
      "stayed behind; call rowcall_open() again in this process");
}

absl::Status Handles::Remove(const rowcall_client* handle) {
  std::shared_ptr<OpenClient> client;
  {
    const MutexLock lock(mutex_);
    auto entry = clients_.extract(handle);
    if (!entry) return NotAClient();
    client = std::move(entry.mapped());
  }
  if (client) client->closing.request_stop();
  return absl::OkStatus();
}

const rowcall_reply* Handles::Add(std::unique_ptr<OwnedReply> reply) {
  const rowcall_reply* const handle = &reply->view;
  const MutexLock lock(mutex_);
  replies_[handle] = std::move(reply);
  return handle;
}

absl::Status Handles::Remove(const rowcall_reply* handle) {
  std::unique_ptr<OwnedReply> reply;  // Freed after the lock.
  const MutexLock lock(mutex_);
  auto entry = replies_.extract(handle);
  if (!entry)
    return InvalidArgument(
        "the reply is released already, or is not Rowcall's");
  reply = std::move(entry.mapped());
  return absl::OkStatus();
}

}  // namespace rowcall::capi
