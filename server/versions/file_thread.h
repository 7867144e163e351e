#ifndef ROWCALL_SERVER_VERSIONS_FILE_THREAD_H_
#define ROWCALL_SERVER_VERSIONS_FILE_THREAD_H_

#include <chrono>
#include <future>
#include <stop_token>
#include <thread>
#include <utility>

namespace rowcall {

// A thread for work on a file system, which may hang for ever, as a network
// mount can. So that the server can still stop, the destructor detaches the
// thread if it has not ended a second after being asked to. Its function must
// therefore own, or share, everything that it touches.
class FileThread {
 public:
  // `work` takes a std::stop_token.
  template <typename Work>
  explicit FileThread(Work work) {
    std::promise<void> ended;
    ended_ = ended.get_future();
    thread_ = std::jthread([work = std::move(work), ended = std::move(ended)](
                               const std::stop_token& stop) mutable {
      Work(std::move(work))(stop);  // Destroying `work` may hang too.
      ended.set_value();
    });
  }

  ~FileThread() {
    RequestStop();
    if (ended_.wait_until(give_up_at_) == std::future_status::timeout) {
      thread_.detach();
    }
  }

  void RequestStop() {
    if (thread_.request_stop()) {
      give_up_at_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    }
  }

 private:
  std::future<void> ended_;
  std::chrono::steady_clock::time_point give_up_at_;
  std::jthread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_VERSIONS_FILE_THREAD_H_
