#include "net/codec/error_details.h"

#include <span>
#include <string_view>

#include "core/base/reason.h"
#include "core/base/status.h"
#include "google/protobuf/unknown_field_set.h"
#include "net/codec/fields.h"

namespace rowcall::codec {
namespace {

using google::protobuf::UnknownFieldSet;

std::string Encoded(const UnknownFieldSet& fields) {
  std::string bytes;
  static_cast<void>(fields.SerializeToString(&bytes));
  return bytes;
}

// A message whose fields 1 and 2 are these.
std::string Pair(std::string_view first, std::string_view second) {
  UnknownFieldSet fields;
  fields.AddLengthDelimited(1, std::string(first));
  fields.AddLengthDelimited(2, std::string(second));
  return Encoded(fields);
}

// The content of the first field of that number.
Piece Find(Piece message, int number) {
  while (const std::optional<Field> field = TakeField(message)) {
    if (field->number == number) return field->content;
  }
  return {};
}

}  // namespace

// Written field by field: generated code for google.rpc would clash with that
// of any program which links its own.
std::string ErrorDetails(const absl::Status& status) {
  const std::string_view reason = ReasonOf(status);
  if (reason.empty()) return {};
  UnknownFieldSet fields;
  fields.AddVarint(1, static_cast<int>(status.code()));
  fields.AddLengthDelimited(2, std::string(status.message()));
  fields.AddLengthDelimited(3, Pair("type.googleapis.com/google.rpc.ErrorInfo",
                                    Pair(reason, /*domain*/ "rowcall")));
  return Encoded(fields);
}

std::string ReasonIn(const std::string& details) {
  const Piece info = Find(Find(std::as_bytes(std::span(details)), 3), 2);
  const Piece reason = Find(info, 1);
  return {reinterpret_cast<const char*>(reason.data()), reason.size()};
}

absl::Status ExplainUnknownValue(absl::Status status) {
  for (const char* end : {"metric 3 is unknown to this server",
                          "metric 4 is unknown to this server",
                          "operation 6 is unknown", "operation 7 is unknown"}) {
    if (!absl::IsInvalidArgument(status) ||
        !rowcall::Message(status).ends_with(end))
      continue;
    return InvalidArgument("{}; the server is older than top-k, so upgrade it",
                           rowcall::Message(status));
  }
  return status;
}

}  // namespace rowcall::codec
