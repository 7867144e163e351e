// .npy, .npz and safetensors, the flags that name them, and synthetic tables.

#include <zip.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/formats/array.h"
#include "core/formats/npy.h"
#include "core/formats/safetensors.h"
#include "core/formats/synthetic.h"
#include "core/storage/table_info.h"
#include "fmt/core.h"
#include "gmock/gmock.h"
#include "tests/unit/formats/files.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

using std::string_literals::operator""s;
using ::testing::HasSubstr;
using enum absl::StatusCode;
using BinaryTest = FilesTest;

std::string Npy(std::string_view descr, std::string_view shape,
                const std::string& data, bool fortran = false,
                char version = 1) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n",
                  descr, fortran ? "True" : "False", shape);
  return std::string(kNpyMagic) + version + '\0' +
         static_cast<char>(header.size()) +
         std::string(version == 1 ? 1 : 3, '\0') + header + data;
}

std::string Column(const std::vector<float>& values) {
  return Npy("<f4", fmt::format("{}, 1", values.size()), Bytes(values));
}

std::string Safetensors(const std::string& header, const std::string& data) {
  return Bytes<uint64_t>({header.size()}) + header + data;
}

void WriteZip(const char* path,
              const std::map<std::string, std::string>& members,
              int method = ZIP_CM_DEFLATE) {
  zip_t* archive = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_source_t* source =
        zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
    zip_set_file_compression(
        archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
  }
  ASSERT_EQ(zip_close(archive), 0);
}

std::string ParseBinary(std::string_view bytes, const TableFlags& flags = {}) {
  WriteFile("data", bytes);
  return Show(Read("data", flags));
}

TEST_F(BinaryTest, ReadsEveryLayoutOfNpy) {
  const std::string rows = Bytes<float>({1, 2, 3, 4, 5, 6});
  std::string big_endian_columns = Bytes<float>({6, 3, 5, 2, 4, 1});
  std::ranges::reverse(big_endian_columns);
  for (const std::string& file :
       {Npy("<f4", "2, 3", rows), Npy("<f4", "2L, 3L", rows, false, 2),
        Npy("<f4", "2, 3", Bytes<float>({1, 4, 2, 5, 3, 6}), true, 3),
        Npy(">f4", "2, 3", big_endian_columns, true),
        Must(MakeNpyHeader(DType::kFloat32, {2, 1, 3})) + rows,
        Gzip(Npy("<f4", "2, 3", rows))}) {
    EXPECT_EQ(ParseBinary(file), "1 2 3 | 4 5 6");
  }
}

TEST_F(BinaryTest, RefusesBrokenNpy) {
  const std::string file = Column({1, 2});
  for (size_t size = 1; size < file.size(); ++size) {
    WriteFile("cut.npy", file.substr(0, size));
    EXPECT_THAT(Read("cut.npy"), Fails(kDataLoss, "truncated")) << size;
  }
  EXPECT_THAT(ParseBinary(Npy("|O", "1,", "")), HasSubstr("pickled"));
  EXPECT_THAT(ParseBinary(Npy("<c8", "1,", "12345678")),
              HasSubstr("\"<c8\" is not supported"));
  EXPECT_THAT(ParseBinary(Npy("<u4", "1,", "1234")),
              HasSubstr("uint32 values"));
  EXPECT_THAT(ParseBinary(Npy("<f4", "x", "")), HasSubstr("malformed"));
  EXPECT_THAT(ParseBinary(Npy("<f4", "-1,", "")), HasSubstr("negative"));
  EXPECT_THAT(ParseBinary(Npy("<f4", "4611686018427387904,", "")),
              HasSubstr("too large"));
  EXPECT_THAT(ParseBinary(Npy("<f4", "1,", "1234", false, 4)),
              HasSubstr("version is 4"));
}

TEST_F(BinaryTest, TakesKeysFromArraysOfIntegersOrStrings) {
  const auto with = [](const std::string& keys) {
    WriteFile("keys", keys);
    return ParseBinary(Column({1, 2}), {.keys = {"t=keys"}});
  };
  EXPECT_EQ(with(Npy("<u8", "2,", Bytes<uint64_t>({~uint64_t{0}, 5}))),
            "-1: 1 | 5: 2");
  EXPECT_EQ(with(Npy("<u4", "2,", Bytes<uint32_t>({~0U, 5}))),
            "4294967295: 1 | 5: 2");
  EXPECT_EQ(with(Npy("<i2", "2, 1", Bytes<int16_t>({-3, 5}))), "-3: 1 | 5: 2");
  EXPECT_EQ(with(Npy("|u1", "2,", "\xff\x05")), "255: 1 | 5: 2");
  EXPECT_EQ(with(Safetensors(
                R"({"k":{"dtype":"U32","shape":[2],"data_offsets":[0,8]}})",
                Bytes<uint32_t>({~0U, 5}))),
            "4294967295: 1 | 5: 2");
  EXPECT_EQ(with(Npy("|S2", "2,", "7\0ab"s)), R"("7": 1 | "ab": 2)");
  EXPECT_EQ(with(Npy("<U2", "2,", Bytes<char32_t>({U'é', U'語', U'🙂', 0}))),
            R"("é語": 1 | "🙂": 2)");
  EXPECT_THAT(with(Column({1, 2})), HasSubstr("not float32"));
  EXPECT_THAT(with(Npy("|i1", "2, 2", "1234")), HasSubstr("shape [2, 2]"));
  EXPECT_THAT(with(Npy("|i1", "3,", "123")), HasSubstr("2 rows but 3 keys"));
}

TEST_F(BinaryTest, ReadsOneArrayOfAnArchive) {
  WriteZip("z", {{"a.npy", Column({1})},
                 {"emb:0.npy", Column({2})},
                 {"words.npy", Npy("|O", "1,", "")}});
  EXPECT_EQ(Show(Read("z:a")), "1");
  EXPECT_EQ(Show(Read("z:emb:0")), "2");
  EXPECT_THAT(Read("z"), Fails(kInvalidArgument,
                               R"("emb:0" [1, 1], "a" [1, 1], "words" [1])"));
  EXPECT_THAT(Read("z:b"), Fails(kNotFound, "no tensor \"b\""));

  WriteZip("stored", {{"a.npy", Column({1})}, {"t.npy", Column({2.5})}},
           ZIP_CM_STORE);
  EXPECT_EQ(Show(Read("stored")), "2.5");
  std::string bytes(AsText(Must(Tensor::MapFile("stored"))));
  EXPECT_THAT(ParseBinary(bytes.substr(0, bytes.size() - 9)),
              HasSubstr("truncated"));
  bytes[bytes.find(Bytes<float>({2.5}))] ^= 1;
  EXPECT_THAT(ParseBinary(bytes), HasSubstr("array \"t\": it is damaged"));
}

TEST_F(BinaryTest, ReadsSafetensorsAtAnyAlignmentAndThroughAnIndex) {
  const std::string header =
      R"({"f8":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[0,1]},)"
      R"("w":{"dtype":"F32","shape":[1,2],"data_offsets":[1,9]}})";
  std::filesystem::create_directory("model");
  for (const char* padding : {"", " ", "  ", "   "}) {
    WriteFile("model/2",
              Safetensors(header + padding, "x" + Bytes<float>({1, 2})));
    EXPECT_EQ(Show(Read("model/2:w")), "1 2");
  }
  EXPECT_THAT(Show(Read("model/2")), HasSubstr(R"("w" [1, 2], "f8" [1])"));
  EXPECT_THAT(Show(Read("model/2:f8")),
              HasSubstr("\"F8_E5M2\" is not supported"));

  WriteFile("model/index",
            R"({"weight_map": {"v": "1", "w": "2", "x": "../2"}})");
  EXPECT_EQ(Show(Read("model/index:w")), "1 2");
  EXPECT_THAT(Read("model/index:v"), Fails(kNotFound, "model/1"));
  EXPECT_THAT(Show(Read("model/index:x")), HasSubstr("outside its own folder"));
}

TEST_F(BinaryTest, RefusesBrokenSafetensors) {
  const auto with = [](std::string_view entry) {
    return ParseBinary(Safetensors(
        fmt::format(R"({{"w":{{"dtype":"F32",{}}}}})", entry), "1234"));
  };
  EXPECT_THAT(with(R"("shape":[2],"data_offsets":[0,8])"),
              HasSubstr("truncated"));
  EXPECT_THAT(with(R"("shape":[2],"data_offsets":[0,4])"),
              HasSubstr("takes 8 bytes"));
  EXPECT_THAT(with(R"("shape":[-1],"data_offsets":[0,4])"),
              HasSubstr("malformed"));
  EXPECT_THAT(with(R"("shape":[1],"data_offsets":[4,0])"),
              HasSubstr("malformed"));
  EXPECT_THAT(with("?"), HasSubstr("not a JSON object"));
  EXPECT_THAT(ParseBinary(Safetensors("{  }", "").substr(0, 10)),
              HasSubstr("truncated"));
}

TEST_F(BinaryTest, WritesSafetensorsWhoseMetadataGivesTheKeys) {
  std::string file;
  SafetensorsWriter writer = Must(SafetensorsWriter::Start(
      {{"ends", DType::kInt64, {2}},
       {"w", DType::kFloat32, {2}},
       {"text", DType::kUInt8, {3}}},
      {{"keys:w", "ends"}, {"key_text:w", "text"}},
      [&](std::span<const std::byte> bytes) {
        file.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
        return absl::OkStatus();
      }));
  EXPECT_EQ(file.size() % 64, 0);
  EXPECT_THAT(writer.Finish(), Fails(kInternal, "27 bytes"));
  const std::string data =
      Bytes<int64_t>({1, 3}) + Bytes<float>({1, 2}) + "abc";
  EXPECT_THAT(writer.Write(std::as_bytes(std::span(data))), IsOk());
  EXPECT_THAT(writer.Finish(), IsOk());
  EXPECT_THAT(writer.Write(std::as_bytes(std::span(data))),
              Fails(kInternal, "room for 0"));
  EXPECT_EQ(ParseBinary(file), R"("a": 1 | "bc": 2)");
}

TEST_F(BinaryTest, FileIsTheLongestPrefixThatNamesOne) {
  WriteFile("a", Column({1}));
  WriteFile("a:b,c", Column({2}));
  EXPECT_EQ(Show(Read("a:b,c")), "2");
  EXPECT_EQ(Show(Read("a:b,c,a", {.parts_strategy = Strategy::kMod})), "2 | 1");
  EXPECT_THAT(Show(Read("a:x")), HasSubstr("leave out \":x\""));
  EXPECT_THAT(Read("a,missing"), Fails(kNotFound, "no file \"missing\""));
  EXPECT_THAT(Read("a,"), Fails(kNotFound, "no file \"\""));
}

TEST_F(BinaryTest, JoinsPartsByTheStatedStrategy) {
  WriteFile("0", Column({1, 2}));
  WriteFile("1", Column({3}));
  EXPECT_EQ(Show(Read("0,1", {.parts_strategy = Strategy::kMod})), "1 | 3 | 2");
  EXPECT_EQ(Show(Read("0,1", {.parts_strategy = Strategy::kDiv})), "1 | 2 | 3");
  EXPECT_THAT(Show(Read("0,1")), HasSubstr("--parts-strategy"));
  EXPECT_THAT(Show(Read("1,0", {.parts_strategy = Strategy::kDiv})),
              HasSubstr("part 0 has 1 rows"));
  WriteFile("0", "id,x\n7,1\n8,2\n");
  EXPECT_THAT(Show(Read("0,1", {.parts_strategy = Strategy::kMod})),
              HasSubstr("some have none"));
  WriteFile("1", "id,x\nb,3\n");
  EXPECT_EQ(Show(Read("0,1", {.parts_strategy = Strategy::kMod})),
            R"("7": 1 | "b": 3 | "8": 2)");
}

TEST_F(BinaryTest, PackedRowsCountValuesRatherThanBytes) {
  WriteFile("p", Npy("|u1", "1, 8", "12345678"));
  EXPECT_EQ(Must(Inspect("t", Must(Read("p", {.packed = {"t=q4"}})))).row_shape,
            Dims{8});
  EXPECT_THAT(Show(Read("p", {.packed = {"t=q8"}})),
              HasSubstr("these are uint8 [1, 8]"));
}

TEST_F(BinaryTest, RefusesMalformedFlags) {
  const std::string file = Column({1});
  EXPECT_THAT(ParseBinary(file, {.tables = {"x.npy"}}),
              HasSubstr("--table takes NAME="));
  EXPECT_THAT(ParseBinary(file, {.tables = {"t=x"}}),
              HasSubstr("twice for \"t\""));
  EXPECT_THAT(ParseBinary(file, {.keys = {"u=x"}}),
              HasSubstr("no --table does"));
  EXPECT_THAT(ParseBinary(file, {.packed = {"t=none"}}),
              HasSubstr("NAME=q8|q4"));
  EXPECT_THAT(ParseBinary(file, {.header_lines = {"t=-1"}}),
              HasSubstr("NAME=COUNT"));
  EXPECT_THAT(ParseBinary(file, {.header_lines = {"t=1"}}),
              HasSubstr("it is not text"));
  EXPECT_THAT(ParseBinary(file, {.key_types = {"t=string"}}),
              HasSubstr("written as text"));
}

TEST_F(BinaryTest, SaysHowToConvertFrameworkFiles) {
  WriteZip("torch", {{"archive/data.pkl", "x"}});
  WriteZip("keras", {{"model.weights.h5", "x"}});
  WriteFile("hdf5", "\x89HDF\r\n");
  WriteFile("parquet", "PAR1\x15..PAR1");
  WriteFile("ckpt.index", "..\x57\xfb\x80\x8b\x24\x75\x47\xdb");
  for (const char* file :
       {"torch", "keras", "hdf5", "parquet", "ckpt.index", "ckpt"}) {
    EXPECT_THAT(Show(Read(file + ":w"s)),
                HasSubstr(fmt::format(
                    "python -m rowcall convert \"{}\" OUT.safetensors", file)));
  }
  EXPECT_THAT(ParseBinary("version https://git-lfs.github.com/spec/v1\n"),
              HasSubstr("git lfs pull"));
}

TEST_F(BinaryTest, SyntheticFilesHoldTheRowsThatAreMadeOneByOne) {
  const auto check = [](const RowFormat& format, const std::string& path) {
    const SyntheticTable table = {format, Init::kUniform, 7};
    ASSERT_THAT(WriteSyntheticFile(table, 3000, path), IsOk());
    const TableData data = Must(Read(path));
    const RowFormat stored = FormatOf(Must(Inspect("t", data)));
    EXPECT_EQ(std::tie(stored.dtype, stored.quantization, stored.width),
              std::tie(format.dtype, format.quantization, format.width));
    std::vector<std::byte> row(format.bytes());
    MakeSyntheticRow(table, 2999, row.data());
    EXPECT_TRUE(
        std::ranges::equal(Must(data.parts[0].Select(0, 2999)).bytes(), row));
  };
  for (int i = 0; i <= static_cast<int>(DType::kBool); ++i) {
    const RowFormat format = {.dtype = static_cast<DType>(i), .width = 50};
    check(format, "t.safetensors");
    if (format.dtype != DType::kBFloat16) check(format, "t.npy");
  }
  check({.quantization = Quantization::kQ8, .width = 50}, "t.safetensors");
  check({.quantization = Quantization::kQ4, .width = 50}, "t.safetensors");
  EXPECT_THAT(Show(Read("t.safetensors", {.packed = {"t=q8"}})),
              HasSubstr("its packing is q4"));
}

TEST_F(BinaryTest, AFailedSyntheticFileLeavesNothingBehind) {
  EXPECT_THAT(
      WriteSyntheticFile({{.dtype = DType::kBFloat16, .width = 2}}, 1, "t.npy"),
      Fails(kInvalidArgument, "use .safetensors"));
  EXPECT_THAT(WriteSyntheticFile({{.width = 2}}, 1, "t.csv"),
              Fails(kInvalidArgument, "must end in"));
  EXPECT_THAT(WriteSyntheticFile({{.width = 2}}, 1, "no/t.npy"),
              Fails(kNotFound, "no/t.npy"));
  EXPECT_TRUE(std::filesystem::is_empty("."));
}

std::vector<float> SyntheticRow(size_t width, Init init, uint64_t seed,
                                int64_t row) {
  std::vector<float> values(width);
  MakeSyntheticRow({{.width = width}, init, seed}, row,
                   reinterpret_cast<std::byte*>(values.data()));
  return values;
}

TEST(SyntheticTest, ValuesFollowTheirDistribution) {
  constexpr size_t kCount = 200'000;
  const std::vector<float> uniform = SyntheticRow(kCount, Init::kUniform, 1, 0);
  const std::vector<float> normal = SyntheticRow(kCount, Init::kNormal, 1, 0);
  for (const double x : {-2.0, -1.0, -0.3, 0.0, 0.6, 1.0, 3.0}) {
    const auto below = [&](const std::vector<float>& values) {
      return std::ranges::count_if(values, [&](float v) { return v < x; }) /
             double{kCount};
    };
    EXPECT_NEAR(below(uniform), std::clamp((x + 1) / 2, 0.0, 1.0), 0.005);
    EXPECT_NEAR(below(normal), std::erfc(-x / std::sqrt(2)) / 2, 0.005);
  }
}

// A load test must be able to check a file that an older release made.
TEST(SyntheticTest, RowsNeverChange) {
  EXPECT_THAT(SyntheticRow(2, Init::kUniform, 7, 5),
              ::testing::ElementsAre(0.04368174F, 0.53120124F));
  EXPECT_THAT(SyntheticRow(2, Init::kNormal, 7, 5),
              ::testing::ElementsAre(-0.4185392F, 1.2981784F));
}

}  // namespace
}  // namespace rowcall
