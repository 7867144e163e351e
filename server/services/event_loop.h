#ifndef ROWCALL_SERVER_SERVICES_EVENT_LOOP_H_
#define ROWCALL_SERVER_SERVICES_EVENT_LOOP_H_

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "core/base/clock.h"
#include "core/base/mutex.h"
#include "grpcpp/alarm.h"
#include "grpcpp/completion_queue.h"

namespace rowcall {

class EventLoop;

// One RPC, from before it arrives until gRPC is done with it. Its events all
// run on its loop's thread, which destroys it when none is pending.
class Handler {
 public:
  virtual ~Handler() = default;

  // Asks gRPC for the RPC.
  virtual void Listen() = 0;

  // Called ten times a second, and after EventLoop::Nudge().
  virtual void Tick(Clock::time_point now) = 0;

 protected:
  // What gRPC hands back when an operation ends.
  struct Tag {
    Handler* handler;
    std::function<void(bool ok)> handle;
  };

  // Counts an operation as pending, and returns its tag.
  void* Begin(Tag& tag) {
    ++pending_;
    return &tag;
  }

 private:
  friend class EventLoop;

  int pending_ = 0;
  std::list<std::unique_ptr<Handler>>::iterator place_;
};

// A completion queue, its thread and its handlers.
class EventLoop {
 public:
  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue);

  ~EventLoop() { Join(); }

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // Before Start(), or on the loop's thread.
  void Add(std::unique_ptr<Handler> handler);

  // On the loop's thread: runs `work` there once the waiting events are taken.
  // Calls then queue here, where their wait can be seen, and not inside gRPC.
  // A handler must keep an operation pending until its work has run.
  void Defer(std::function<void()> work);
  // How long the oldest such work has waited.
  Clock::duration Backlog(Clock::time_point now) const;

  void Start();

  // Waits for the handlers, which end once the gRPC server has shut down, and
  // drains the queue.
  void Join();

  // Has the handlers tick now. Thread-safe.
  void Nudge();

 private:
  struct Deferred {
    std::function<void()> work;
    Clock::time_point since;
  };

  void Run();
  void RunDeferred();

  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::list<std::unique_ptr<Handler>> handlers_;
  std::deque<Deferred> deferred_;
  Clock::time_point deferred_due_;

  Mutex mutex_;
  grpc::Alarm alarm_ ABSL_GUARDED_BY(mutex_);
  bool nudged_ ABSL_GUARDED_BY(mutex_) = false;
  bool shut_down_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;
};

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_EVENT_LOOP_H_
