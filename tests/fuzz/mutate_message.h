// Mutates protobuf messages field by field, since changed bytes seldom parse
// and hardly ever make lists whose sizes agree.

#ifndef ROWCALL_TESTS_FUZZ_MUTATE_MESSAGE_H_
#define ROWCALL_TESTS_FUZZ_MUTATE_MESSAGE_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace rowcall {

// A value for the field in protobuf's text format: mostly small, now and then
// at a boundary.
inline std::string RandomValue(const google::protobuf::FieldDescriptor& field,
                               std::minstd_rand& random) {
  const auto pick = [&](const auto& values) -> std::string {
    return values[random() % values.size()];
  };
  const bool rare = random() % 8 == 0;
  switch (field.cpp_type()) {
    case google::protobuf::FieldDescriptor::CPPTYPE_STRING:
      if (rare) return pick(std::array{"''", "'1'", "'-1'", "'2'", "'ab1'"});
      return {'"', static_cast<char>('a' + random() % 17), '"'};
    case google::protobuf::FieldDescriptor::CPPTYPE_FLOAT:
    case google::protobuf::FieldDescriptor::CPPTYPE_DOUBLE:
      if (rare) return pick(std::array{"nan", "inf", "-0.0", "1e38", "1e-42"});
      return pick(std::array{"0", "1", "-1", "0.5", "2"});
    case google::protobuf::FieldDescriptor::CPPTYPE_ENUM:
      return std::to_string(random() % (field.enum_type()->value_count() + 1));
    default:
      if (!rare) return std::to_string(random() % 4);
      if (random() % 2 == 0) return std::to_string(random() % 20);
      return pick(std::array{"-1", "201", "2147483648", "4294967295",
                             "4294967296", "4611686018427387904",
                             "9223372036854775807", "-9223372036854775808",
                             "18446744073709551615"});
  }
}

inline void MutateField(google::protobuf::Message& message,
                        std::minstd_rand& random) {
  const auto& reflection = *message.GetReflection();
  const auto* type = message.GetDescriptor();
  const auto* field = type->field(random() % type->field_count());
  // Most of what there is to find lies in the queries.
  for (const char* name : {"calls", "queries"}) {
    const auto* list = type->FindFieldByName(name);
    if (list != nullptr && random() % 16 != 0) field = list;
  }

  const int size =
      field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  if (random() % 8 == 0) {
    if (size == 0) return reflection.ClearField(&message, field);
    reflection.SwapElements(&message, field, random() % size, size - 1);
    return reflection.RemoveLast(&message, field);
  }
  if (field->message_type() == nullptr) {
    // A value that does not fit the field changes nothing.
    google::protobuf::TextFormat::ParseFieldValueFromString(
        RandomValue(*field, random), field, &message);
  } else if (!field->is_repeated()) {
    MutateField(*reflection.MutableMessage(&message, field), random);
  } else if (size == 0 || random() % 16 == 0) {
    MutateField(*reflection.AddMessage(&message, field), random);
  } else {
    MutateField(
        *reflection.MutableRepeatedMessage(&message, field, random() % size),
        random);
  }
}

// The body of an LLVMFuzzerCustomMutator. It still changes bytes at times.
template <typename Message>
size_t MutateMessage(uint8_t* data, size_t size, size_t max_size,
                     unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  Message message;
  if (!message.ParseFromArray(data, size)) message.Clear();
  for (int left = 1 + random() % 4; left > 0; --left) {
    MutateField(message, random);
  }
  if (!message.SerializeToArray(data, max_size)) return size;
  return message.ByteSizeLong();
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_FUZZ_MUTATE_MESSAGE_H_
