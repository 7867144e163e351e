#include "rowcall/engine.h"

#include <csignal>
#include <fstream>
#include <thread>

#include "core/repository/history.h"
#include "tests/unit/repository/support.h"

namespace rowcall {
namespace {

using testing::ElementsAre;
using testing::Pair;

using EngineTest = RepositoryTest;

// The rows of each model's first table.
std::map<std::string, int64_t> CountRows(
    absl::StatusOr<std::unique_ptr<Engine>> engine) {
  std::map<std::string, int64_t> rows;
  for (const ModelInfo& model :
       Must(Must(std::move(engine))->Describe()).models) {
    rows[model.name] = model.tables[0].rows;
  }
  return rows;
}

TEST_F(EngineTest, TakesTensors) {
  EXPECT_THAT(
      CountRows(Engine::FromTensors({{"t", MakeTable(Sequence(4)).parts[0]}})),
      ElementsAre(Pair("default", 4)));
  EXPECT_THAT(Engine::FromTensors({}),
              Fails(Code::kInvalidArgument, "needs a table"));
}

TEST_F(EngineTest, TakesFiles) {
  PublishRows(Sequence(5));
  const std::string file = PathOf("1/t.0.safetensors");
  EXPECT_THAT(CountRows(Engine::FromFiles({{"t", file + ":rows"}})),
              ElementsAre(Pair("default", 5)));
  EXPECT_THAT(Engine::FromFiles({{"t=u", file}}),
              Fails(Code::kInvalidArgument, "cannot have '='"));
}

TEST_F(EngineTest, LeavesSignalHandlersAlone) {
  PublishRows(Sequence(5));
  const auto previous = std::signal(SIGBUS, SIG_IGN);
  const auto engine =
      Must(Engine::FromFiles({{"t", PathOf("1/t.0.safetensors")}}));
  EXPECT_EQ(std::signal(SIGBUS, previous), SIG_IGN);
}

TEST_F(EngineTest, RefusesAFileThatIsBeingWritten) {
  PublishRows(Sequence(10'000));
  const std::string file = PathOf("1/t.0.safetensors");
  const std::jthread writer([&](const std::stop_token& stop) {
    std::ofstream out(file, std::ios::app);
    while (!stop.stop_requested()) out << ' ' << std::flush;
  });
  absl::Status status;
  for (int tries = 0; tries < 100'000 && status.ok(); ++tries) {
    status = Engine::FromFiles({{"t", file}}).status();
  }
  EXPECT_THAT(status, Fails(Code::kDataLoss, "t.0.safetensors\" was written"));
}

TEST_F(EngineTest, TakesTensorsOfAFileAsItIsNow) {
  PublishRows(Sequence(5));
  const Tensor mapped = Must(Tensor::MapFile(PathOf("1/t.0.safetensors")));
  std::ofstream(PathOf("1/t.0.safetensors"), std::ios::app) << ' ';
  Must(Engine::FromTensors({{"t", mapped}}));
}

TEST_F(EngineTest, TakesTheNewestVersionOfEveryModel) {
  EXPECT_THAT(Engine::FromRepository(path_.repository),
              Fails(Code::kNotFound, "is not a repository"));
  PublishRows(Sequence(1));
  Must(Drop(path_));
  EXPECT_THAT(Engine::FromRepository(path_.repository),
              Fails(Code::kNotFound, "has no models"));
  path_.model = "live";
  PublishRows(Sequence(2));
  PublishChanges({{2, 5}});
  path_.model = "canary";
  PublishRows(Sequence(7));
  EXPECT_THAT(CountRows(Engine::FromRepository(path_.repository)),
              ElementsAre(Pair("canary", 7), Pair("live", 3)));
}

}  // namespace
}  // namespace rowcall
