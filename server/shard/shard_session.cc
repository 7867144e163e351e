#include "server/shard/shard_session.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "net/codec/description_codec.h"

namespace rowcall {

absl::Status ShardSession::Take(Batch batch) {
  if (protocol_ == 0) {
    const uint32_t offered = batch.protocol;
    if (offered < codec::kOldestProtocol) {
      return FailedPrecondition(
          "the router speaks protocol {}, and this server {} to {}", offered,
          codec::kOldestProtocol, codec::kProtocol);
    }
    protocol_ = std::min(offered, codec::kProtocol);
  }
  owes_pong_ |= batch.ping;
  calls_.Add(std::move(batch));
  return absl::OkStatus();
}

std::optional<codec::Message> ShardSession::Respond() {
  if (protocol_ == 0) return std::nullopt;
  std::shared_ptr<const Report> report = context_.catalog.report();
  if (idle() && report == reported_) return std::nullopt;
  if (!reported_) {
    header_.set_protocol(protocol_);
    header_.set_max_request_bytes(context_.max_request_bytes);
    header_.set_takes_samples(context_.sampler != nullptr);
  }
  if (report != reported_) *header_.mutable_report() = codec::Encode(*report);
  reported_ = std::move(report);
  header_.set_pong(std::exchange(owes_pong_, false));
  std::optional<codec::Message> response = calls_.Respond(header_);
  // A cleared message keeps its memory, which is only worth it for a little.
  if (header_.GetCachedSize() > 4096) {
    v1::ResponseHeader().Swap(&header_);
  } else {
    header_.Clear();
  }
  return response;
}

}  // namespace rowcall
