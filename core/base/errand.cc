#include "core/base/errand.h"

#include "core/base/assert.h"
#include "core/base/status.h"

namespace rowcall {

void Errand::Agree(Terms terms) {
  const MutexLock lock(mutex_);
  deadline_ = terms.deadline;
  terms_ = std::move(terms);
}

absl::Status Errand::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

void Errand::Cancel() {
  const MutexLock lock(mutex_);
  terms_.wake = nullptr;
  End(absl::CancelledError());
}

bool Errand::StartStep(Clock::time_point now, std::string_view what) {
  if (!done_ && now >= deadline_) {
    End(DeadlineExceeded("the deadline passed {}", what));
  }
  if (!done_) ++running_;
  return !done_;
}

void Errand::EndStep(absl::Status status, bool all_started) {
  ROWCALL_ASSERT(running_ > 0);
  const bool last = --running_ == 0 && all_started;
  if (done_ || last || !status.ok()) End(std::move(status));
}

// The first status stands.
void Errand::End(absl::Status status) {
  if (running_ == 0) {
    Tidy();
    terms_.version = nullptr;
  }
  if (done_) return;
  status_ = std::move(status);
  done_ = true;
  if (terms_.wake) terms_.wake();
}

}  // namespace rowcall
