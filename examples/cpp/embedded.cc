// Reads rows of a table file with no server, into a buffer of the caller's.
//
//   embedded FILE[:TENSOR]

#include <array>
#include <cstdint>
#include <iostream>
#include <span>

#include "rowcall/engine.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: embedded FILE[:TENSOR]\n";
    return 2;
  }
  const auto engine = rowcall::Engine::FromFiles({{"items", argv[1]}});
  if (!engine.ok()) {
    std::cerr << engine.status() << "\n";
    return 1;
  }

  // The first two columns of three rows, as float32 whatever the file holds.
  const std::array<int64_t, 3> ids = {3, 1, 4};
  std::array<std::array<float, 2>, 3> rows;
  const auto reply =
      (*engine)->Lookup({.queries = {{
                             .table = "items",
                             .ids = ids,
                             .columns = rowcall::Columns{0, 2},
                             .dtype = rowcall::DType::kFloat32,
                             .out = std::as_writable_bytes(std::span(rows)),
                         }}});
  if (!reply.ok()) {
    std::cerr << reply.status() << "\n";
    return 1;
  }
  for (const auto& row : rows) std::cout << row[0] << " " << row[1] << "\n";
}
