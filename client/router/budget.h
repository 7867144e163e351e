#ifndef ROWCALL_CLIENT_ROUTER_BUDGET_H_
#define ROWCALL_CLIENT_ROUTER_BUDGET_H_

#include <algorithm>

namespace rowcall {

// Lets extra attempts be a fixed share of first ones, plus a reserve for
// bursts, so that a struggling cluster is not sent ever more.
class Budget {
 public:
  Budget(double share, double reserve)
      : share_(share), reserve_(reserve), tokens_(reserve) {}

  void Earn() { tokens_ = std::min(reserve_, tokens_ + share_); }
  bool Spend() {
    if (tokens_ < 1) return false;
    --tokens_;
    return true;
  }

 private:
  double share_;
  double reserve_;
  double tokens_;
};

}  // namespace rowcall

#endif  // ROWCALL_CLIENT_ROUTER_BUDGET_H_
