#include "core/repository/publish.h"

#include <cmath>
#include <filesystem>
#include <limits>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/formats/spill.h"
#include "core/repository/delta_keys.h"
#include "core/repository/history.h"
#include "flags/wording.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

using PublishTest = RepositoryTest;
using DeltaTest = RepositoryTest;

constexpr StoredType kFloat16 = {DType::kFloat16};
constexpr StoredType kQ8 = {.quantization = Quantization::kQ8};
constexpr StoredType kQ4 = {.quantization = Quantization::kQ4};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Publication OneRow(const std::vector<float>& values, StoredType type) {
  const Tensor row = TensorOf(DType::kFloat32, {1, std::ssize(values)}, values);
  return {{{"t", {.parts = {row}}}}, type};
}

Publication Changes(const Rows& rows, std::optional<uint64_t> base = {}) {
  return {.tables = {{"t", MakeTable(rows, KeyType::kInteger)}}, .base = base};
}

// Has `action` run once, when the writer has begun and before it commits.
Progress Meanwhile(std::function<void()> action) {
  return [action = std::move(action), done = false](auto, auto, auto) mutable {
    if (!std::exchange(done, true)) action();
    return absl::OkStatus();
  };
}

TEST_F(PublishTest, CarriesOtherTablesOverWithoutCopyingThem) {
  PublishRows(Sequence(5));
  Must(Publish(path_, {{{"u", MakeTable(Sequence(3, 10))}}}));
  EXPECT_THAT(ListFiles(), ElementsAre("1/manifest.json", "1/t.0.safetensors",
                                       "1/t.layer.json", "2/manifest.json",
                                       "2/u.0.safetensors", "2/u.layer.json"));
  EXPECT_EQ(ReadBack(Must(Load(2)), "t"), Sequence(5));
}

TEST_F(PublishTest, GivesEqualContentEqualIds) {
  const auto id = [&](uint64_t version) {
    return Must(ReadVersion(path_, version)).model.content_id;
  };
  EXPECT_EQ(id(PublishRows(Sequence(5))), id(PublishRows(Sequence(5))));
  EXPECT_NE(id(PublishRows(Sequence(5, 1))), id(1));
  EXPECT_EQ(id(Must(Rollback(path_, 1))), id(1));
  const uint64_t delta = PublishChanges({{0, 7}});
  EXPECT_NE(id(delta), id(1));
  EXPECT_EQ(id(Must(Compact(path_)).version), id(delta));
}

TEST_F(PublishTest, RefusesBadRequestsBeforeMakingAnything) {
  const Publication good = {{{"t", MakeTable(Sequence(2))}}};
  for (const char* model : {"", "..", "a/b", "a\nb", "repository.json"}) {
    EXPECT_THAT(Publish({path_.repository, model}, good),
                Fails(Code::kInvalidArgument, "cannot name a model"));
  }
  EXPECT_THAT(Publish({"s3://bucket/models", "m"}, good),
              Fails(Code::kInvalidArgument, "is a URL"));
  EXPECT_THAT(Publish(path_, {}),
              Fails(Code::kInvalidArgument, "nothing to publish"));
  EXPECT_THAT(Publish(path_, good, {.drop_tables = {"u"}}),
              Fails(Code::kNotFound, "no table \"u\" to drop"));
  EXPECT_THAT(Publish(path_, {good.tables, {}, {{"note", "\xff"}}}),
              Fails(Code::kInvalidArgument, "not UTF-8"));
  EXPECT_THAT(Publish(path_, OneRow({1, 2, 3}, kQ4)),
              Fails(Code::kInvalidArgument, "even number"));
  EXPECT_THAT(Publish(path_, OneRow({1}, {DType::kInt8})),
              Fails(Code::kInvalidArgument, "cannot be converted to int8"));
  EXPECT_THAT(PublishDelta(path_, Changes({})),
              Fails(Code::kNotFound, "is not a repository"));
  EXPECT_FALSE(std::filesystem::exists(path_.repository));
}

TEST_F(PublishTest, WillNotDropTheLastTable) {
  PublishRows(Sequence(2));
  EXPECT_THAT(Publish(path_, {}, {.drop_tables = {"t"}}),
              Fails(Code::kInvalidArgument, "rowcall drop"));
}

TEST_F(PublishTest, RefusesARepeatedKeyUnlessTheFirstWins) {
  TableData data = MakeTable(Sequence(3));
  data.keys = MakeKeys(KeyType::kString, {4, 9, 4});
  EXPECT_THAT(Publish(path_, {{{"t", data}}}),
              Fails(Code::kInvalidArgument, "\"key 4\""));
  data.first_key_wins = true;
  EXPECT_EQ(Must(Publish(path_, {{{"t", data}}}, {2})).tables[0].table.rows, 2);
  EXPECT_EQ(ReadBack(Must(Load(1)), "t"), (Rows{{4, 0}, {9, 1}}));
}

TEST_F(PublishTest, ReportsTheErrorOfAConversion) {
  // Between 2048 and 4096, float16 has only the even numbers.
  const Published published =
      Must(Publish(path_, OneRow({2049, 0, kInfinity, 0, 0}, kFloat16)));
  const ConversionError error = published.tables[0].error.value();
  EXPECT_EQ(error.largest, 1);
  EXPECT_EQ(error.rms, 0.5);
  EXPECT_DOUBLE_EQ(error.relative_rms, 1.0 / 2049);
  EXPECT_FALSE(Must(Publish(path_, OneRow({1}, {}))).tables[0].error);
}

TEST_F(PublishTest, RefusesValuesThatTheTypeCannotHold) {
  EXPECT_THAT(Publish(path_, OneRow({1, -70000}, kFloat16)),
              Fails(Code::kOutOfRange, "row 0 has the value -70000"));
  EXPECT_THAT(Publish(path_, OneRow({1, 1e7}, kQ4)),
              Fails(Code::kOutOfRange, "which q4 cannot hold"));
  EXPECT_THAT(Publish(path_, OneRow({1, std::nanf("")}, kQ8)),
              Fails(Code::kOutOfRange, "the value nan"));
  EXPECT_THAT(ListFiles(), IsEmpty());
}

TEST_F(PublishTest, LeavesNoTraceWhenProgressFails) {
  Publication publication = {{{"t", MakeTable(Sequence(9))}}};
  publication.progress = [](auto, int64_t done, int64_t total) {
    return done == total ? Cancelled("enough") : absl::OkStatus();
  };
  EXPECT_THAT(Publish(path_, publication), Fails(Code::kCancelled, "enough"));
  EXPECT_THAT(ListFiles(), IsEmpty());
}

TEST_F(PublishTest, BuildsOnAVersionThatOvertookIt) {
  Publication slow = {{{"u", MakeTable(Sequence(1))}}};
  slow.progress = Meanwhile([&] { PublishRows(Sequence(4)); });
  EXPECT_EQ(Must(Publish(path_, slow)).version, 2);
  EXPECT_EQ(ReadBack(Must(Load(2)), "t"), Sequence(4));
}

TEST_F(PublishTest, SkipsTheNumberOfAFolderThatIsStillBeingCopied) {
  PublishRows(Sequence(2));
  std::filesystem::create_directory(PathOf("7"));
  EXPECT_EQ(PublishChanges({{0, 5}}), 8);
  EXPECT_THAT(Versions(), ElementsAre(1, 8));
}

TEST_F(PublishTest, StartsADroppedModelAfreshAtAHigherNumber) {
  PublishRows(Sequence(2));
  EXPECT_EQ(Must(Drop(path_)), 2);
  EXPECT_THAT(Versions(), IsEmpty());
  EXPECT_THAT(PublishDelta(path_, Changes({})),
              Fails(Code::kNotFound, "no versions of model \"default\""));
  EXPECT_EQ(Must(Publish(path_, {{{"u", MakeTable(Sequence(1))}}})).version, 3);
  EXPECT_EQ(Must(ReadVersion(path_, 3)).model.tables.size(), 1);
  EXPECT_EQ(Must(ListVersions(path_)).dropped_at, 2);
}

TEST_F(DeltaTest, RefusesWhatADenseTableCannotTake) {
  SetWording(flags::kWording);
  const absl::Cleanup reset = [] { SetWording({}); };
  PublishRows(Sequence(3));
  EXPECT_THAT(PublishDelta(path_, Changes({{3, 0}, {5, 0}})),
              Fails(Code::kOutOfRange, "id 5 would leave a hole at 4"));
  EXPECT_THAT(PublishDelta(path_, Changes({{-1, 0}})),
              Fails(Code::kOutOfRange, "id -1 at position 0 is negative"));
  EXPECT_THAT(
      PublishDelta(path_, {}, {{"t", MakeKeys(KeyType::kInteger, {1})}}),
      Fails(Code::kInvalidArgument, "cannot be deleted"));
  EXPECT_THAT(PublishDelta(path_, {{{"t", MakeTable(Sequence(1))}}}),
              Fails(Code::kInvalidArgument, "--keys t=FILE"));
  EXPECT_THAT(
      PublishDelta(path_, {{{"t", MakeTable({{0, 0}}, KeyType::kString)}}}),
      Fails(Code::kInvalidArgument, "\"key 0\" at position 0 is not"));
  EXPECT_THAT(
      PublishDelta(path_, {{{"t", MakeTable({{0, 0}}, KeyType::kInteger, 3)}}}),
      Fails(Code::kInvalidArgument, "shape [2] but the delta's have [3]"));
  EXPECT_THAT(PublishDelta(path_, {Changes({}).tables, kFloat16}),
              Fails(Code::kInvalidArgument, "it is stored as float32"));
  EXPECT_THAT(PublishDelta(path_, {{{"u", MakeTable({}, KeyType::kInteger)}}}),
              Fails(Code::kNotFound, "no table \"u\""));
  EXPECT_EQ(ListFiles().size(), 3);
}

TEST_F(DeltaTest, RefusesAKeyThatIsBothChangedAndDeleted) {
  PublishRows(Sequence(3), KeyType::kInteger);
  EXPECT_THAT(PublishDelta(path_, Changes({{2, 0}}),
                           {{"t", MakeKeys(KeyType::kInteger, {1, 2})}}),
              Fails(Code::kInvalidArgument, "key 2 is both"));
}

TEST_F(DeltaTest, TakesDecimalStringsForIntegerKeys) {
  PublishRows(Sequence(3), KeyType::kInteger);
  KeyCollector keys(KeyType::kString);
  for (const char* key : {"1", "1", "77"}) ASSERT_THAT(keys.Add(key), IsOk());
  const Published published =
      Must(PublishDelta(path_, {}, {{"t", Must(keys.Finish())}}));
  EXPECT_EQ(published.tables[0].rows_deleted, 1);
  EXPECT_EQ(ReadBack(Must(Load(2)), "t"), (Rows{{0, 0}, {2, 2}}));
}

TEST_F(DeltaTest, ConvertsRowsToTheTablesType) {
  Must(Publish(path_, {{{"t", MakeTable(Sequence(3))}}, kQ8}));
  const PublishedTable table =
      Must(PublishDelta(path_, Changes({{3, 0.25}}))).tables[0];
  EXPECT_EQ(table.table.quantization, Quantization::kQ8);
  EXPECT_EQ(table.error.value().largest, 0);
  EXPECT_EQ(Must(Load(2)).snapshot->tables[0]->holding().rows, 4);
}

TEST_F(DeltaTest, InheritsMetadata) {
  Must(Publish(path_,
               {{{"t", MakeTable({})}}, {}, {{"run", "é"}, {"step", "1"}}}));
  Must(PublishDelta(path_, {Changes({}).tables, {}, {{"step", "2"}}}));
  EXPECT_THAT(Must(ReadVersion(path_, 2)).model.metadata,
              ElementsAre(Pair("run", "é"), Pair("step", "2")));
}

TEST_F(DeltaTest, ChecksItsBaseWhenItCommits) {
  PublishRows(Sequence(3));
  Publication slow = Changes({{0, 9}}, 1);
  slow.progress = Meanwhile([&] { PublishChanges({{1, 8}}); });
  EXPECT_THAT(PublishDelta(path_, slow),
              Fails(Code::kAborted, "is 2, not the expected base 1"));
  EXPECT_THAT(Versions(), ElementsAre(1, 2));
}

TEST_F(DeltaTest, TakesACompactionButNotARollbackForItsBase) {
  PublishRows(Sequence(3));
  PublishChanges({{1, 8}});
  EXPECT_EQ(Must(Compact(path_)).version, 3);
  EXPECT_THAT(PublishDelta(path_, Changes({}, 1)), Fails(Code::kAborted, ""));
  EXPECT_EQ(Must(PublishDelta(path_, Changes({}, 2))).version, 4);
  Must(Rollback(path_, 4));
  EXPECT_THAT(PublishDelta(path_, Changes({}, 4)), Fails(Code::kAborted, ""));
}

TEST_F(DeltaTest, FailsIfTheTableChangesTypeMeanwhile) {
  PublishRows(Sequence(3));
  Publication slow = Changes({{0, 9}});
  slow.progress =
      Meanwhile([&] { Must(Publish(path_, OneRow({1, 2}, kFloat16))); });
  EXPECT_THAT(PublishDelta(path_, slow), Fails(Code::kAborted, "another type"));
}

TEST_F(DeltaTest, LosesNoRowAmongRacingPublishers) {
  constexpr int kThreads = 4;
  constexpr int kRows = 40;
  PublishRows({}, KeyType::kInteger);
  {
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] {
        for (int key = i; key < kRows; key += kThreads) {
          PublishChanges({{key, static_cast<float>(key)}});
        }
      });
    }
  }
  const LoadedVersion newest = Must(Load(1 + kRows));
  EXPECT_EQ(ReadBack(newest, "t"), Sequence(kRows));
  EXPECT_EQ(newest.snapshot->model->tables[0].rows, kRows);
  // Only the digits of its numbers may grow.
  EXPECT_LT(ReadFile("41/manifest.json").size(),
            2 * ReadFile("2/manifest.json").size());
}

}  // namespace
}  // namespace rowcall
