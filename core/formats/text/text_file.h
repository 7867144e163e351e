// Text does not say what it holds, so the code in this folder guesses: at the
// encoding, the delimiter, titles and headers, the columns of keys and values,
// and the type of the keys. Where two readings are likely it fails with advice,
// and TextOptions settles the doubt. Tables start here, and keys in
// key_lines.h.

#ifndef ROWCALL_CORE_FORMATS_TEXT_TEXT_FILE_H_
#define ROWCALL_CORE_FORMATS_TEXT_TEXT_FILE_H_

#include "absl/status/statusor.h"
#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// Drops a byte-order mark, and turns the UTF-16 or UTF-32 that one announces
// into UTF-8. Without a mark the bytes stay as they are, valid UTF-8 or not.
absl::StatusOr<Tensor> DecodeText(const Tensor& file);

// A file's text, uncompressed and then decoded as above.
absl::StatusOr<Tensor> ReadTextFile(const std::string& path);

// Reads word vectors or delimited text, whichever the decoded `text` turns out
// to be.
absl::StatusOr<Array> ReadTextTable(const Tensor& text,
                                    const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_TEXT_FILE_H_
