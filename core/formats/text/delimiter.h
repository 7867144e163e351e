#ifndef ROWCALL_CORE_FORMATS_TEXT_DELIMITER_H_
#define ROWCALL_CORE_FORMATS_TEXT_DELIMITER_H_

#include "core/formats/array.h"
#include "rowcall/tensor.h"

namespace rowcall {

// What Records should split a table's lines at. As a rule, that is the
// delimiter under which the first lines hold the most numbers.
char FindDelimiter(const Tensor& text, const ReadOptions& options);

}  // namespace rowcall

#endif  // ROWCALL_CORE_FORMATS_TEXT_DELIMITER_H_
