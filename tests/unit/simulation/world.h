#ifndef ROWCALL_TESTS_UNIT_SIMULATION_WORLD_H_
#define ROWCALL_TESTS_UNIT_SIMULATION_WORLD_H_

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <utility>

#include "core/base/clock.h"

namespace rowcall::simulation {

// The time and the chance of one simulated run. While it exists, Clock::now()
// is its time, which moves only from one scheduled event to the next.
class World {
 public:
  explicit World(uint64_t seed) : random_(seed) { Clock::simulated = &now_; }
  ~World() { Clock::simulated = nullptr; }

  Clock::time_point now() const { return now_; }

  // Events of one time run in the order in which they were scheduled.
  void At(Clock::time_point time, std::function<void()> event) {
    events_.emplace(std::max(time, now_), std::move(event));
  }
  void In(Clock::duration delay, std::function<void()> event) {
    At(now_ + delay, std::move(event));
  }

  // Runs the next event, unless it comes after `limit`; then time moves there.
  bool Step(Clock::time_point limit) {
    if (events_.empty() || events_.begin()->first > limit) {
      now_ = std::max(now_, limit);
      return false;
    }
    auto event = events_.extract(events_.begin());
    now_ = event.key();
    event.mapped()();
    return true;
  }

  void RunFor(Clock::duration time) {
    for (const Clock::time_point end = now_ + time; Step(end);) {
    }
  }

  int64_t Between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  bool OneIn(int64_t count) { return Between(1, count) == 1; }
  Clock::duration UpTo(Clock::duration most) {
    return Clock::duration(Between(0, most.count()));
  }

 private:
  Clock::time_point now_{std::chrono::hours(1)};
  std::multimap<Clock::time_point, std::function<void()>> events_;
  std::mt19937_64 random_;
};

}  // namespace rowcall::simulation

#endif  // ROWCALL_TESTS_UNIT_SIMULATION_WORLD_H_
