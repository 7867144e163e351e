#ifndef ROWCALL_NET_CODEC_SPANS_H_
#define ROWCALL_NET_CODEC_SPANS_H_

#include <cstddef>
#include <span>

#include "core/base/copy.h"
#include "google/protobuf/repeated_field.h"

namespace rowcall::codec {

template <typename T>
std::span<const T> View(const google::protobuf::RepeatedField<T>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

// One block copy, where RepeatedField::Add() would go value by value.
template <typename T>
void Append(std::span<const T> values,
            google::protobuf::RepeatedField<T>& field) {
  if (values.empty()) return;
  field.Reserve(field.size() + values.size());
  CopyTo(values, field.AddNAlreadyReserved(values.size()));
}

}  // namespace rowcall::codec

#endif  // ROWCALL_NET_CODEC_SPANS_H_
