// Word-vector files: word2vec text and binary, fastText's .vec, and GloVe.

#ifndef ROWCALL_CORE_FORMATS_TEXT_WORD_VECTORS_H_
#define ROWCALL_CORE_FORMATS_TEXT_WORD_VECTORS_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Whether the first line is word2vec's: the number of rows, and their width.
bool HasWord2vecHeader(const Tensor& text);

// Reads such a file, whether its vectors are text or binary.
absl::StatusOr<Array> ReadWord2vec(const Tensor& text,
                                   const ReadOptions& options);

// Whether lines of values with spaces between them start with words, and
// not with names in quotes as R writes them.
bool StartsWithWords(const Tensor& text, const ReadOptions& options);

// Reads such lines.
absl::StatusOr<Array> ReadGlove(const Tensor& text, const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_WORD_VECTORS_H_
