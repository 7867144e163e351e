// The messages of usage.proto.

#ifndef ROWCALL_NET_CODEC_USAGE_CODEC_H_
#define ROWCALL_NET_CODEC_USAGE_CODEC_H_

#include <cstdint>
#include <set>
#include <string>

#include "core/usage/id_sampler.h"
#include "core/usage/sketch.h"
#include "rowcall/v1/usage.pb.h"

namespace rowcall::codec {

inline constexpr char kUsageMethod[] = "/rowcall.v1.UsageService/Usage";

// These are estimates, so decoding leaves out what makes no sense.
void Encode(const IdSample& sample, v1::Sample& message);
IdSample Decode(const v1::Sample& message);

// What some servers have counted between them.
struct ClusterUsage {
  void Add(const v1::UsageResponse& response);
  v1::UsageResponse Encode() const;

  Usage usage;
  uint64_t seconds = 0;
  std::set<uint64_t> counted;
  std::set<std::string> problems;
};

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_USAGE_CODEC_H_
