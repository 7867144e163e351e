// Random queries over random layouts, against a plain model of their meaning.

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>

#include "core/execute/execution.h"
#include "core/lookup/plan.h"
#include "gtest/gtest.h"
#include "tests/unit/lookup/shards.h"
#include "tests/unit/tables.h"

namespace rowcall {
namespace {

using Row = std::vector<double>;

// Answers as a server does, a little at a time, and cuts the bytes into
// unaligned pieces as a network does.
void AnswerInPieces(const Snapshot& snapshot, size_t work, ShardCall& call) {
  ASSERT_THAT(CheckShardQueries(call.queries, *snapshot.model, {}), IsOk());
  auto bytes = std::make_shared<std::vector<std::byte>>(call.answer_bytes);
  std::byte* out = bytes->data();
  for (const ShardQuery& query : call.queries) {
    std::vector<uint32_t>& missing = call.answer.missing.emplace_back();
    for (Execution execution(query); !execution.done();) {
      const Stretch stretch =
          execution.Next(snapshot.model->tables[query.table], {work, 4 * work});
      ASSERT_THAT(stretch.Run(snapshot, {}, out, missing), IsOk());
      out += stretch.extent().bytes;
    }
  }
  for (size_t at = 0; at < bytes->size(); at += 37) {
    call.answer.Add(
        {bytes->data() + at, std::min<size_t>(37, bytes->size() - at)});
  }
  call.answer.owners.push_back(bytes);
}

// Row `i` has the id `i` in a dense table and the key `i` in a keyed one.
class Scenario {
 public:
  explicit Scenario(unsigned seed) : random_(seed) {
    MakeTable();
    MakeIds();
    MakeQuery();
  }

  void Check() {
    const Layout layout{Between(1, 7),
                        OneIn(2) ? Strategy::kMod : Strategy::kDiv,
                        OneIn(5) ? 1 << 20 : 0};
    const Shards shards = Load({{"t", table_}}, layout);
    const Request request{.queries = {query_}};
    Plan plan = Must(Plan::Create(request, *shards[0]->model,
                                  {.layout = layout, .remote = true}));
    for (ShardCall& call : plan.calls()) {
      if (OneIn(3)) {
        plan.AnswerLocally(call, *shards[call.shard]);
      } else {
        AnswerInPieces(*shards[call.shard], Between(1, 400), call);
      }
    }
    const Result result = Must(plan.Merge()).results.at(0);

    const Row expected = Expected();
    ASSERT_EQ(result.values.size(), expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      const double value = query_.dtype ? result.values.values<double>()[i]
                                        : result.values.values<float>()[i];
      ASSERT_NEAR(value, expected[i], 1e-4 * (1 + std::abs(expected[i])))
          << "value " << i;
    }
    std::vector<int64_t> missing;
    for (size_t i = 0; i < ids_.size(); ++i) {
      if (!Has(ids_[i]) && ids_[i] != padding_) missing.push_back(i);
    }
    EXPECT_EQ(result.missing, missing);
  }

 private:
  int Between(int low, int high) {
    return std::uniform_int_distribution(low, high)(random_);
  }
  bool OneIn(int n) { return Between(1, n) == 1; }
  float Value() { return static_cast<float>(Between(-16, 16)) / 8; }
  bool Has(int64_t id) const { return id >= 0 && id < rows_; }
  Id Spell(int64_t id) const {
    return spelled_ ? Id(std::to_string(id)) : Id(id);
  }

  void MakeTable() {
    rows_ = Between(1, 20);
    width_ = Between(1, 12);
    values_.resize(rows_ * width_);
    std::ranges::generate(values_, [&] { return Value(); });
    table_.parts = {MakeTensor(DType::kFloat32, {rows_, width_}, values_)};
    std::vector<int64_t> numbers(rows_);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::vector<std::string> names(rows_);
    std::ranges::transform(numbers, names.begin(),
                           [](int64_t i) { return std::to_string(i); });
    const int kind = Between(0, 2);
    if (kind > 0)
      table_.keys = kind == 1 ? IntegerKeys(numbers) : StringKeys(names);
    spelled_ = kind == 2 || OneIn(4);
  }

  void MakeIds() {
    query_.on_missing = static_cast<OnMissing>(Between(0, 2));
    const int beyond = query_.on_missing == OnMissing::kError ? 0 : 2;
    bags_ = Between(0, 6);
    ids_.resize(bags_ * (OneIn(10) ? 100 : Between(0, 5)));
    for (int64_t& id : ids_) {
      id = Between(-beyond, rows_ - 1 + beyond);
      text_.push_back(std::to_string(id));
    }
    keys_.assign(text_.begin(), text_.end());
    if (spelled_) {
      query_.keys = keys_;
    } else {
      query_.ids = ids_;
    }
  }

  void MakeQuery() {
    query_.table = "t";
    if (query_.on_missing == OnMissing::kDefault) {
      query_.default_id = Spell(default_.emplace(Between(0, rows_ - 1)));
    }
    if (OneIn(3))
      query_.padding_id = Spell(padding_.emplace(Between(-1, rows_ - 1)));
    columns_ = {0, width_};
    if (OneIn(3)) {
      columns_.begin = Between(0, width_);
      columns_.end = Between(columns_.begin, width_);
      query_.columns = columns_;
    }
    if (OneIn(3)) query_.max_norm = 1.5;
    if (OneIn(3)) query_.dtype = DType::kFloat64;

    const int64_t length = bags_ == 0 ? 0 : ids_.size() / bags_;
    for (size_t i = 0; i < ids_.size(); ++i) bag_of_.push_back(i / length);
    if (OneIn(2)) {
      MakeBags(length);
    } else if (OneIn(2)) {
      query_.shape = {bags_, length};
      factors_.resize(bags_ * (columns_.end - columns_.begin));
      std::ranges::generate(factors_, [&] { return Value(); });
      query_.score_against = factors_;
    }
  }

  void MakeBags(int64_t length) {
    query_.combiner = static_cast<Combiner>(Between(1, 4));
    if (query_.on_missing == OnMissing::kZeros && OneIn(2))
      query_.on_missing = OnMissing::kSkip;
    if (OneIn(3))
      query_.empty_bag_id = Spell(empty_bag_.emplace(Between(0, rows_ - 1)));
    if (query_.combiner != Combiner::kMax && OneIn(2)) {
      factors_.resize(ids_.size());
      std::ranges::generate(factors_, [&] { return Value(); });
      query_.weights = factors_;
    }
    const int form = Between(0, 3);
    if (form == 0) {
      query_.shape = {bags_, length};
      return;
    }
    for (int64_t& bag : bag_of_) bag = Between(0, bags_ - 1);
    if (form == 1) {
      for (const int64_t bag : bag_of_)
        bounds_.insert(bounds_.end(), {bag, Between(0, 999)});
      query_.sparse = {bounds_, {bags_, 1000}};
      return;
    }
    std::ranges::sort(bag_of_);
    bounds_.resize(bags_ + 1);
    for (const int64_t bag : bag_of_) ++bounds_[bag + 1];
    if (form == 2) {
      query_.lengths = std::span(bounds_).subspan(1);
    } else {
      std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
      query_.offsets = bounds_;
    }
  }

  Row RowOf(std::optional<int64_t> id) const {
    if (id && !Has(*id)) id = id == padding_ ? std::nullopt : default_;
    if (!id) return Row(columns_.end - columns_.begin);
    const auto stored = values_.begin() + *id * width_;
    Row row(stored + columns_.begin, stored + columns_.end);
    const double norm =
        std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    if (query_.max_norm && norm > *query_.max_norm) {
      for (double& value : row) value *= *query_.max_norm / norm;
    }
    return row;
  }

  Row BagOf(int64_t bag) const {
    std::optional<Row> total;
    double weights = 0;
    double squares = 0;
    for (size_t i = 0; i < ids_.size(); ++i) {
      const bool skipped =
          !Has(ids_[i]) && query_.on_missing == OnMissing::kSkip;
      if (bag_of_[i] != bag || ids_[i] == padding_ || skipped) continue;
      const double weight = query_.weights ? factors_[i] : 1;
      weights += weight;
      squares += weight * weight;
      Row row = RowOf(ids_[i]);
      for (size_t j = 0; j < row.size(); ++j) {
        row[j] *= weight;
        if (!total) continue;
        row[j] = query_.combiner == Combiner::kMax
                     ? std::max(row[j], (*total)[j])
                     : row[j] + (*total)[j];
      }
      total = row;
    }
    if (!total) return RowOf(empty_bag_);
    double divisor = query_.combiner == Combiner::kMean ? weights : 1;
    if (query_.combiner == Combiner::kSqrtN) divisor = std::sqrt(squares);
    for (double& value : *total) value = divisor == 0 ? 0 : value / divisor;
    return *total;
  }

  Row Expected() const {
    Row all;
    const bool pools = query_.combiner != Combiner::kNone;
    for (int64_t i = 0; i < (pools ? bags_ : std::ssize(ids_)); ++i) {
      Row row = pools ? BagOf(i) : RowOf(ids_[i]);
      if (query_.score_against) {
        row = {std::inner_product(row.begin(), row.end(),
                                  factors_.begin() + bag_of_[i] * row.size(),
                                  0.0)};
      }
      all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  }

  std::mt19937 random_;
  int rows_ = 0;
  int width_ = 0;
  int bags_ = 0;
  bool spelled_ = false;
  std::vector<float> values_;
  TableData table_;
  std::vector<int64_t> ids_;
  std::vector<std::string> text_;
  std::vector<std::string_view> keys_;
  std::vector<int64_t> bag_of_;
  std::vector<int64_t> bounds_;
  std::vector<float> factors_;
  std::optional<int64_t> default_;
  std::optional<int64_t> padding_;
  std::optional<int64_t> empty_bag_;
  Columns columns_;
  Query query_;
};

TEST(Plan, AgreesWithAPlainModel) {
  for (unsigned seed = 0; seed < 4000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Scenario(seed).Check();
  }
}

}  // namespace
}  // namespace rowcall
