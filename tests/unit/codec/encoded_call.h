#ifndef ROWCALL_TESTS_UNIT_CODEC_ENCODED_CALL_H_
#define ROWCALL_TESTS_UNIT_CODEC_ENCODED_CALL_H_

#include <span>
#include <string>

#include "net/codec/call_codec.h"
#include "net/codec/fields.h"

namespace rowcall {

// The bytes of the Call that a router would send.
inline std::string EncodedCall(const codec::CallHeading& heading,
                               std::span<const ShardQuery> queries) {
  codec::Message message;
  codec::AppendCall(heading, queries, message);
  std::string request;
  message.Visit([&](Piece piece) {
    request.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  });
  Piece rest = std::as_bytes(std::span(request));
  return request.substr(request.size() -
                        codec::TakeField(rest).value().content.size());
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_CODEC_ENCODED_CALL_H_
