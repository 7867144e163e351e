#include "client/onnx/read.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <string_view>

#include "client/onnx/runtime.h"
#include "fmt/format.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"

namespace rowcall::onnx {
namespace {

using Json = nlohmann::json;
template <size_t kSize>
using Names = std::array<std::string_view, kSize>;

constexpr Names<4> kCombiners = {"sum", "mean", "sqrtn", "max"};
constexpr Names<4> kPolicies = {"error", "zeros", "default", "skip"};
constexpr Names<10> kDTypes = {"float16", "bfloat16", "float32", "float64",
                               "int8",    "uint8",    "int16",   "int32",
                               "int64",   "bool"};
constexpr std::array kElementTypes = {10, 16, 1, 11, 3, 2, 5, 6, 7, 9};

// The C API counts each enum from 1.
int32_t NumberOf(std::string_view field, const std::string& name,
                 std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found != names.end())
    return static_cast<int32_t>(found - names.begin()) + 1;
  throw Error(fmt::format("{} \"{}\" is not one of {}", field, name,
                          fmt::join(names, ", ")));
}

// Removes the field, so that any that is left over is one that is not known.
template <typename T>
std::optional<T> Take(Json& fields, const char* name) {
  if (!fields.contains(name)) return std::nullopt;
  T value = fields[name].get<T>();
  fields.erase(name);
  return value;
}

template <typename T>
T TakeRequired(Json& fields, const char* name) {
  if (auto value = Take<T>(fields, name)) return *value;
  throw Error(fmt::format("a query has no \"{}\"", name));
}

std::optional<double> TakeReal(Json& fields, const char* name) {
  const std::optional<Json> value = Take<Json>(fields, name);
  if (!value) return std::nullopt;
  return *value == "inf" ? HUGE_VAL : value->get<double>();
}

Read ParseRead(Json fields, const Settings& settings) {
  if (!fields.contains("on_missing")) {
    for (const char* name : {"on_missing", "default_id"}) {
      if (settings.contains(name)) fields[name] = settings.at(name);
    }
  }
  Read read{
      .table = TakeRequired<std::string>(fields, "table"),
      .row_shape = TakeRequired<std::vector<int64_t>>(fields, "row_shape"),
      .dtype = NumberOf("dtype", TakeRequired<std::string>(fields, "dtype"),
                        kDTypes),
      .has_offsets = Take<bool>(fields, "offsets").value_or(false),
      .is_window = Take<bool>(fields, "window").value_or(false),
      .has_weights = Take<bool>(fields, "weights").value_or(false),
      .wrap = std::max<int64_t>(Take<int64_t>(fields, "wrap").value_or(0), 0),
      .padding_id = Take<int64_t>(fields, "padding_id"),
      .max_norm = TakeReal(fields, "max_norm"),
      .norm_type = TakeReal(fields, "norm_type")};
  read.element_type = kElementTypes.at(read.dtype - 1);
  if (const auto name = Take<std::string>(fields, "combiner")) {
    read.combiner = NumberOf("combiner", *name, kCombiners);
  }
  if (const auto name = Take<std::string>(fields, "on_missing")) {
    read.on_missing = NumberOf("on_missing", *name, kPolicies);
  }
  if (const auto id = Take<Json>(fields, "default_id")) {
    read.default_id = id->is_string() ? id->get<std::string>() : id->dump();
  }
  if (fields.empty()) return read;
  throw Error(fmt::format(
      "a query has the field \"{}\", which needs a later librowcall_onnx",
      fields.begin().key()));
}

}  // namespace

std::vector<Read> ParseReads(const std::string& attribute,
                             const Settings& settings) {
  std::vector<Read> reads;
  try {
    for (const Json& fields : Json::parse(attribute))
      reads.push_back(ParseRead(fields, settings));
  } catch (const Json::exception& error) {
    throw Error(fmt::format("the attribute \"queries\" is malformed: {}",
                            error.what()));
  }
  return reads;
}

}  // namespace rowcall::onnx
