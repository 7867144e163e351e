#include "net/codec/usage_codec.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace rowcall::codec {
namespace {

// Puts the integers before the keys, as the message has them. A table has both
// only if a version has changed its kind of key. `write` adds the numbers.
template <typename Items, typename IdOf, typename Writer>
void WriteIds(Items&& items, IdOf id_of, v1::WeightedIds& out, Writer write) {
  for (const bool keys : {false, true}) {
    for (const auto& item : items) {
      const Id& id = id_of(item);
      if (std::holds_alternative<std::string>(id) != keys) continue;
      if (keys) {
        out.add_keys(std::get<std::string>(id));
      } else {
        out.add_ids(std::get<int64_t>(id));
      }
      write(item);
    }
  }
}

void WriteTally(const Tally& tally, v1::WeightedIds& out) {
  out.add_counts(tally.count);
  out.add_draws(tally.draws);
}

void WriteFrequent(const FrequentIds& ids, v1::WeightedIds& out) {
  WriteIds(
      ids.entries(), [](const auto& entry) -> const Id& { return entry.first; },
      out, [&](const auto& entry) { WriteTally(entry.second.tally, out); });
}

template <typename Visitor>
void ReadIds(const v1::WeightedIds& list, Visitor visit) {
  const int count =
      std::min(list.ids_size() + list.keys_size(), list.counts_size());
  for (int i = 0; i < count; ++i) {
    const Tally tally = {list.counts(i),
                         i < list.draws_size() ? list.draws(i) : 1};
    if (i < list.ids_size()) {
      visit(Id(list.ids(i)), tally);
    } else if (const std::string& key = list.keys(i - list.ids_size());
               key.size() <= IdSampler::kLongestKey) {
      visit(Id(key), tally);
    }
  }
}

TableUsage ReadSketch(const v1::TableSketch& sketch) {
  TableUsage table = {.asked = {sketch.asked(), sketch.samples()},
                      .missed = {sketch.missed()}};
  ReadIds(sketch.hottest(), [&](const Id& id, const Tally& tally) {
    table.hottest.Add(id, tally);
  });
  ReadIds(sketch.most_missed(), [&](const Id& id, const Tally& tally) {
    table.most_missed.Add(id, tally);
  });
  table.found.RaiseLevel(sketch.level());
  ReadIds(sketch.rows(), [&](const Id& id, const Tally& tally) {
    if (const auto* hash = std::get_if<int64_t>(&id)) {
      table.found.Add(*hash, tally);
    }
  });
  return table;
}

}  // namespace

void Encode(const IdSample& sample, v1::Sample& message) {
  for (const auto& [name, ids] : sample) {
    v1::TableSample& table = *message.add_tables();
    table.set_model(name.first);
    table.set_table(name.second);
    for (const bool missed : {false, true}) {
      v1::WeightedIds& out =
          missed ? *table.mutable_missed() : *table.mutable_found();
      WriteIds(
          std::views::filter(
              ids, [=](const SampledId& one) { return one.missed == missed; }),
          [](const SampledId& one) -> const Id& { return one.id; }, out,
          [&](const SampledId& one) { out.add_counts(one.weight); });
    }
  }
}

IdSample Decode(const v1::Sample& message) {
  IdSample sample;
  for (const v1::TableSample& table : message.tables()) {
    std::vector<SampledId>& ids = sample[{table.model(), table.table()}];
    for (const bool missed : {false, true}) {
      ReadIds(missed ? table.missed() : table.found(),
              [&](Id id, const Tally& tally) {
                if (tally.count > UINT32_MAX) return;
                ids.push_back({std::move(id),
                               static_cast<uint32_t>(tally.count), missed});
              });
    }
  }
  return sample;
}

void ClusterUsage::Add(const v1::UsageResponse& response) {
  Usage added;
  for (const v1::TableSketch& sketch : response.tables()) {
    added.tables[{sketch.model(), sketch.table()}] = ReadSketch(sketch);
  }
  usage.Add(added);
  seconds = std::max(seconds, response.seconds());
  counted.insert(response.counted().begin(), response.counted().end());
  problems.insert(response.problems().begin(), response.problems().end());
}

v1::UsageResponse ClusterUsage::Encode() const {
  v1::UsageResponse response;
  for (const auto& [name, table] : usage.tables) {
    v1::TableSketch& sketch = *response.add_tables();
    sketch.set_model(name.first);
    sketch.set_table(name.second);
    sketch.set_asked(table.asked.count);
    sketch.set_missed(table.missed.count);
    sketch.set_samples(table.asked.draws);
    WriteFrequent(table.hottest, *sketch.mutable_hottest());
    WriteFrequent(table.most_missed, *sketch.mutable_most_missed());
    sketch.set_level(table.found.level());
    for (const auto& [hash, tally] : table.found.rows()) {
      sketch.mutable_rows()->add_ids(static_cast<int64_t>(hash));
      WriteTally(tally, *sketch.mutable_rows());
    }
  }
  response.set_seconds(seconds);
  for (const uint64_t server : counted) response.add_counted(server);
  for (const std::string& problem : problems) response.add_problems(problem);
  return response;
}

}  // namespace rowcall::codec
