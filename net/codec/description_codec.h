// Descriptions and reports to and from their protocol forms.

#ifndef ROWCALL_NET_CODEC_DESCRIPTION_CODEC_H_
#define ROWCALL_NET_CODEC_DESCRIPTION_CODEC_H_

#include <optional>

#include "absl/status/statusor.h"
#include "core/table/catalog.h"
#include "rowcall/description.h"
#include "rowcall/v1/embedding.pb.h"
#include "rowcall/v1/shard.pb.h"

namespace rowcall::codec {

v1::DType Encode(DType dtype);
std::optional<DType> Decode(v1::DType dtype);

v1::DescribeResponse Encode(const Description& description);
absl::StatusOr<Description> Decode(const v1::DescribeResponse& message);

v1::Report Encode(const Report& report);
absl::StatusOr<Report> Decode(const v1::Report& message);

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_DESCRIPTION_CODEC_H_
