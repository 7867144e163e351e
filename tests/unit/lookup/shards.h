#ifndef ROWCALL_TESTS_UNIT_LOOKUP_SHARDS_H_
#define ROWCALL_TESTS_UNIT_LOOKUP_SHARDS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "core/table/snapshot.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {

using Shards = std::vector<std::shared_ptr<const Snapshot>>;

inline Shards Load(const std::map<std::string, TableData>& tables,
                   const Layout& layout) {
  Shards shards;
  shards.reserve(layout.shards);
  for (int shard = 0; shard < layout.shards; ++shard) {
    shards.push_back(Must(LoadSnapshot(tables, {layout, shard})));
  }
  return shards;
}

}  // namespace rowcall

#endif  // ROWCALL_TESTS_UNIT_LOOKUP_SHARDS_H_
