// Files that are damaged, missing, or written by someone who means harm.

#include <sys/stat.h>

#include <filesystem>

#include "core/repository/checksum.h"
#include "core/repository/history.h"
#include "core/repository/verify.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string Replace(std::string text, const std::string& from,
                    const std::string& to) {
  return text.replace(text.find(from), from.size(), to);
}

class DamageTest : public RepositoryTest {
 protected:
  absl::Status Verify(uint64_t version) {
    return Verifier(Must(ModelFolder::At(path_))).Verify(version);
  }

  // Edits a JSON file of version 1 and makes the checksums agree again.
  void Forge(const std::string& file, const std::string& from,
             const std::string& to) {
    const std::string old = ReadFile("1/" + file);
    const std::string forged = Seal("{" + Replace(old.substr(31), from, to));
    WriteFile("1/" + file, forged);
    if (file == "manifest.json") return;
    Forge("manifest.json", std::string(SealOf(old)),
          std::string(SealOf(forged)));
  }
};

TEST_F(DamageTest, NoticesAFlipOfAnyByteOfAnyFile) {
  PublishRows(Sequence(3), KeyType::kString);
  Must(PublishDelta(path_, {{{"t", MakeTable({{5, 5}}, KeyType::kString)}}},
                    {{"t", MakeKeys(KeyType::kString, {0})}}));
  for (const std::string& file : ListFiles()) {
    if (file == "1/manifest.json") continue;  // Version 2 does not need it.
    for (size_t i = 0, size = ReadFile(file).size(); i < size; ++i) {
      FlipByte(file, i);
      ASSERT_THAT(Load(2), Fails(Code::kDataLoss, file)) << "byte " << i;
      ASSERT_THAT(Verify(2), Fails(Code::kDataLoss, file)) << "byte " << i;
      FlipByte(file, i);
    }
  }
  EXPECT_THAT(Verify(2), IsOk());
}

TEST_F(DamageTest, LoadsAVersionOnceItsLastFileHasArrived) {
  PublishRows(Sequence(3));
  for (const std::string& file : ListFiles()) {
    const std::string whole = ReadFile(file);
    std::filesystem::remove(PathOf(file));
    EXPECT_THAT(LoadPlan::Create(path_, 1, {}), Fails(Code::kNotFound, ""));
    WriteFile(file, whole.substr(0, whole.size() / 2));
    EXPECT_THAT(LoadPlan::Create(path_, 1, {}),
                Fails(Code::kDataLoss, "half copied"));
    WriteFile(file, whole);
    EXPECT_THAT(Load(1), IsOk());
  }
}

TEST_F(DamageTest, RefusesFilesOfAnotherVersion) {
  PublishRows(Sequence(3));
  PublishRows(Sequence(3, 10));
  WriteFile("2/t.layer.json", ReadFile("1/t.layer.json"));
  WriteFile("2/t.0.safetensors", ReadFile("1/t.0.safetensors"));
  EXPECT_THAT(Load(2),
              Fails(Code::kDataLoss, "not the file that was published"));
  WriteFile("2/manifest.json", ReadFile("1/manifest.json"));
  EXPECT_THAT(Load(2), Fails(Code::kDataLoss, "belongs to version 1"));
}

TEST_F(DamageTest, BuildsOnADamagedManifestOnlyIfNothingCarriesOver) {
  PublishRows(Sequence(3));
  PublishChanges({{0, 9}});
  FlipByte("2/manifest.json", 50);
  EXPECT_THAT(PublishDelta(path_, {{{"t", MakeTable({}, KeyType::kInteger)}}}),
              Fails(Code::kDataLoss, "rowcall rollback"));
  EXPECT_THAT(Publish(path_, {{{"u", MakeTable({})}}}),
              Fails(Code::kFailedPrecondition, "\"t\" cannot carry over"));
  EXPECT_THAT(Rollback(path_, 2), Fails(Code::kDataLoss, "2/manifest.json"));
  EXPECT_EQ(PublishRows(Sequence(4)), 3);
}

TEST_F(DamageTest, DoesNotSpreadMissingOrDamagedRows) {
  PublishRows(Sequence(3));
  PublishChanges({{0, 9}});
  FlipByte("1/t.0.safetensors", ReadFile("1/t.0.safetensors").size() - 1);
  EXPECT_THAT(Compact(path_), Fails(Code::kDataLoss, "1/t.0.safetensors"));
  std::filesystem::remove(PathOf("1/t.0.safetensors"));
  EXPECT_THAT(Rollback(path_, 2), Fails(Code::kNotFound, "2 is not whole"));
  EXPECT_THAT(Publish(path_, {{{"u", MakeTable({})}}}),
              Fails(Code::kFailedPrecondition, "1/t.0.safetensors"));
  EXPECT_EQ(Versions().size(), 2);
}

TEST_F(DamageTest, RefusesForgedFields) {
  struct Forgery {
    const char* file;
    const char* from;
    const char* to;
    const char* message;
  };
  constexpr const char* kManifest = "manifest.json";
  constexpr const char* kLayer = "t.layer.json";
  const std::vector<Forgery> forgeries = {
      {kManifest, "t.layer.json", "../../x", "not a plain file name"},
      {kManifest, "t.layer.json", "..", "not a plain file name"},
      {kLayer, "t.0.safetensors", "/x", "not a plain file name"},
      {kLayer, "t.0.safetensors", R"(t\u0000)", "not a plain file name"},
      {kManifest, R"("t")", R"("t\nforged line")", R"(t\x0aforged line)"},
      {kManifest, "float32", R"(\n)", "not a known dtype"},
      {kManifest, R"("2")", R"("-2")", "not a possible row shape"},
      {kManifest, R"("2")", R"("4611686018427387904")", "possible row shape"},
      {kManifest, R"("2")", R"("3")", "cannot be the rows"},
      {kManifest, R"("rows": "3")", R"("rows": "2")", "cannot shrink"},
      {kManifest, R"("rows": "3")", R"("rows": "4")", "strategy puts 4"},
      {kManifest, R"("layer": {)", R"("layer": {"version": 2,)",
       "later version"},
      {kManifest, R"("kind")", "kind\n:", "malformed"},
      {kLayer, R"("offset": ")", R"("offset": "9)", "cannot be the rows"},
      {kLayer, "262144", "0", "do not cover"},
      {kLayer, R"("strategy")", R"("other")", "a base has"},
  };
  for (const auto& [file, from, to, message] : forgeries) {
    std::filesystem::remove_all(path_.repository);
    PublishRows(Sequence(3));
    Forge(file, from, to);
    const absl::Status status = Load(1).status();
    EXPECT_THAT(status, Fails(Code::kDataLoss, message)) << to;
    EXPECT_THAT(status.ToString(), Not(HasSubstr("\n")));
  }
}

TEST_F(DamageTest, IgnoresNewFieldsButNotANewFormat) {
  PublishRows(Sequence(3));
  Forge("manifest.json", R"("kind")", R"("novelty": [1], "kind")");
  EXPECT_THAT(Load(1), IsOk());
  Forge("manifest.json", R"("format_version": 1)", R"("format_version": 2)");
  Forge("manifest.json", R"("full")", "{}");
  EXPECT_THAT(Load(1), Fails(Code::kFailedPrecondition, "upgrade Rowcall"));
  EXPECT_THAT(Publish(path_, {{{"t", MakeTable({})}}}),
              Fails(Code::kFailedPrecondition, "upgrade Rowcall"));
}

TEST_F(DamageTest, FollowsNoLinkAndWaitsOnNoPipe) {
  PublishRows(Sequence(3));
  const std::string part = PathOf("1/t.0.safetensors");
  std::filesystem::rename(part, root_ + "/outside");
  std::filesystem::create_symlink(root_ + "/outside", part);
  EXPECT_THAT(Load(1), Fails(Code::kDataLoss, "is a symbolic link"));
  std::filesystem::remove(part);
  ASSERT_EQ(mkfifo(part.c_str(), 0600), 0);
  EXPECT_THAT(Load(1), Fails(Code::kDataLoss, "not a regular file"));

  std::filesystem::rename(root_ + "/outside", part);
  std::filesystem::rename(PathOf("1"), root_ + "/outside");
  std::filesystem::create_symlink(root_ + "/outside", PathOf("1"));
  EXPECT_THAT(Load(1), Fails(Code::kDataLoss, "is a symbolic link"));
}

}  // namespace
}  // namespace rowcall
