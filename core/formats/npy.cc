#include "core/formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <optional>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/formats/spill.h"
#include "core/tensor/shape.h"

namespace rowcall {
namespace {

// In the order of DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 10> kTypeCodes = {
    "f2", "", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "b1"};

struct Header {
  std::string_view descr;
  bool fortran_order = false;
  Dims shape;
};

// Reads the few Python literals that a header is made of, without evaluating
// it. Each method takes one off the front of the text.
class Literals {
 public:
  explicit Literals(std::string_view text) : text_(text) {}

  bool Skip(std::string_view token) {
    text_.remove_prefix(
        std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    if (!text_.starts_with(token)) return false;
    text_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> String() {
    const std::string_view quote = Skip("'") ? "'" : Skip("\"") ? "\"" : "";
    const size_t end = text_.find(quote);
    if (quote.empty() || end == std::string_view::npos) return std::nullopt;
    const std::string_view value = text_.substr(0, end);
    text_.remove_prefix(end + 1);
    return value;
  }

  std::optional<bool> Bool() {
    if (Skip("True")) return true;
    if (Skip("False")) return false;
    return std::nullopt;
  }

  std::optional<Dims> Tuple() {
    if (!Skip("(")) return std::nullopt;
    Dims sizes;
    while (!Skip(")")) {
      const auto [end, error] = std::from_chars(
          text_.data(), text_.data() + text_.size(), sizes.emplace_back());
      if (error != std::errc()) return std::nullopt;
      text_.remove_prefix(end - text_.data());
      Skip("L");  // Python 2's mark of a long integer.
      Skip(",");
    }
    return sizes;
  }

 private:
  std::string_view text_;
};

absl::StatusOr<Header> ParseHeader(std::string_view text) {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Dims> shape;
  Literals literals(text);
  for (bool more = literals.Skip("{"); more; more = literals.Skip(",")) {
    const std::optional<std::string_view> key = literals.String();
    if (!key || !literals.Skip(":")) break;
    if (key == "descr" && literals.Skip("[")) {
      return InvalidArgument(
          "it is a structured array; save the field that you want by itself");
    }
    if (key == "descr") descr = literals.String();
    if (key == "fortran_order") fortran_order = literals.Bool();
    if (key == "shape") shape = literals.Tuple();
  }
  if (!descr || !fortran_order || !shape || !literals.Skip("}")) {
    return InvalidArgument("its .npy header is malformed: {}", Quote(text));
  }
  return Header{*descr, *fortran_order, *shape};
}

struct ElementType {
  DType dtype = DType::kUInt8;
  Array::Kind kind = Array::Kind::kPlain;
  std::optional<int64_t> characters;  // Of a string.
};

absl::StatusOr<ElementType> ParseType(std::string_view descr) {
  std::string code(
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size())));
  if (code.starts_with('O')) {
    return InvalidArgument(
        "it holds pickled Python objects, which are never loaded; save numbers "
        "with .astype(\"float32\") or keys with .astype(str)");
  }
  if (code.starts_with('S') || code.starts_with('U')) {
    if (const auto length = ParseIntegerKey(code.substr(1))) {
      if (code[0] == 'S') {
        return ElementType{DType::kUInt8, Array::Kind::kBytes, length};
      }
      return ElementType{DType::kInt32, Array::Kind::kUnicode, length};
    }
  }
  const bool wide_unsigned = code.starts_with('u') && code != "u1";
  if (wide_unsigned) code[0] = 'i';
  const auto known = std::ranges::find(kTypeCodes, code);
  if (code.empty() || known == kTypeCodes.end()) {
    return InvalidArgument(
        "its type {} is not supported; save it as float32, or use safetensors "
        "for bfloat16",
        Quote(descr));
  }
  return ElementType{
      static_cast<DType>(known - kTypeCodes.begin()),
      wide_unsigned ? Array::Kind::kUnsigned : Array::Kind::kPlain};
}

absl::StatusOr<Tensor> SwapBytes(const Tensor& data, size_t element_bytes) {
  constexpr size_t kChunkBytes = size_t{1} << 16;
  Spill swapped;
  Evictor evictor(data);
  std::string chunk;
  for (std::string_view rest = AsText(data); !rest.empty();) {
    chunk = rest.substr(0, kChunkBytes);
    for (auto at = chunk.begin(); at != chunk.end(); at += element_bytes) {
      std::reverse(at, at + element_bytes);
    }
    RETURN_IF_ERROR(swapped.Append(chunk));
    rest.remove_prefix(chunk.size());
    evictor.Passed(rest.data());
  }
  return swapped.Finish(DType::kUInt8, data.shape());
}

// The header's dictionary, which the data follows.
absl::StatusOr<std::string_view> FindHeader(std::string_view file) {
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  if (!kNpyMagic.starts_with(file.substr(0, kNpyMagic.size()))) {
    return InvalidArgument("it does not start as a .npy file does");
  }
  const auto truncated = [] {
    return DataLoss("the file is truncated within its .npy header");
  };
  uint32_t length = 0;
  if (file.size() < kLengthAt + sizeof(length)) return truncated();
  const int version = static_cast<unsigned char>(file[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    return InvalidArgument("its .npy version is {}; 1 to 3 are supported",
                           version);
  }
  const size_t length_bytes = version == 1 ? 2 : 4;
  std::memcpy(&length, &file[kLengthAt], length_bytes);
  constexpr uint32_t kLongest = 1 << 20;  // NumPy reads 10,000 bytes.
  if (length > kLongest) {
    return InvalidArgument(
        "its .npy header takes {}, and the most is {}; save it again with "
        "numpy.save()",
        FormatBytes(length), FormatBytes(kLongest));
  }
  file.remove_prefix(kLengthAt + length_bytes);
  if (file.size() < length) return truncated();
  return file.substr(0, length);
}

}  // namespace

absl::StatusOr<Array> ReadNpy(const Tensor& file) {
  ASSIGN_OR_RETURN(const std::string_view text, FindHeader(AsText(file)));
  ASSIGN_OR_RETURN(const Header header, ParseHeader(text));
  ASSIGN_OR_RETURN(const ElementType type, ParseType(header.descr));

  // Fortran order is row-major order with the axes reversed.
  const size_t rank = header.shape.size();
  const auto reorder = [&](Dims& dims) {
    if (header.fortran_order) std::reverse(dims.begin(), dims.begin() + rank);
  };
  Dims shape = header.shape;
  if (type.characters) shape.push_back(*type.characters);
  const size_t element_bytes = SizeOf(type.dtype);
  ASSIGN_OR_RETURN(const int64_t bytes, ByteSize(element_bytes, shape));
  reorder(shape);
  Dims strides = RowMajorStrides(element_bytes, shape);
  reorder(shape);
  reorder(strides);

  const int64_t start = text.data() + text.size() - AsText(file).data();
  if (const int64_t present = file.size() - start; present < bytes) {
    return DataLoss(
        "the file is truncated: shape {} takes {} bytes, and it has {}",
        FormatShape(header.shape), bytes, present);
  }
  ASSIGN_OR_RETURN(Tensor data, file.Slice(0, start, start + bytes));
  if (header.descr.starts_with('>')) {
    ASSIGN_OR_RETURN(data, SwapBytes(data, element_bytes));
  }
  ASSIGN_OR_RETURN(Tensor values,
                   data.AsStrided(type.dtype, shape, strides, data.offset()));
  return Array{.values = std::move(values), .kind = type.kind};
}

Listed PeekNpy(std::string_view start) {
  const absl::StatusOr<Header> header =
      ParseHeader(FindHeader(start).value_or(""));
  if (!header.ok()) return {};
  return {header->shape,
          header->descr.find_first_of("iuSUO") != std::string_view::npos};
}

namespace {

std::string MakeHeader(std::string_view type, const Dims& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                  type, sizes);

  // The version and the length come before it, and a newline after.
  text.append(-(kNpyMagic.size() + 4 + text.size() + 1) % 64, ' ');
  text += '\n';
  std::string header(kNpyMagic);
  header += {1, 0, static_cast<char>(text.size() & 0xff),
             static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace

absl::StatusOr<std::string> MakeNpyHeader(DType dtype, const Dims& shape) {
  const std::string_view code = kTypeCodes[static_cast<size_t>(dtype)];
  if (code.empty()) {
    return InvalidArgument("a .npy file cannot hold {}; use .safetensors",
                           Name(dtype));
  }
  RETURN_IF_ERROR(ByteSize(SizeOf(dtype), shape).status());
  return MakeHeader(fmt::format("{}{}", SizeOf(dtype) == 1 ? '|' : '<', code),
                    shape);
}

std::string MakeNpyHeaderOfStrings(int64_t count, size_t width) {
  return MakeHeader(fmt::format("|S{}", width), {count});
}

}  // namespace rowcall
