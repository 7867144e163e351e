#ifndef ROWCALL_FLAGS_WORDING_H_
#define ROWCALL_FLAGS_WORDING_H_

#include "core/base/advice.h"

namespace rowcall::flags {

// How the programs word core's advice: as the flag to pass. RunProgram()
// installs it.
inline constexpr Wording kWording = {
    .max_ids = "--max-ids",
    .max_reply_bytes = "--max-reply-bytes",
    .max_bytes_in_flight = "--max-bytes-in-flight",
    .packed = "--packed",
    .key_type = "--key-type",
    .text_options = "--header-lines, --delimiter and --key-column",

    .parts_strategy =
        "; say how its rows were split with --parts-strategy mod or div",
    .give_keys = " (--keys {table}=FILE:TENSOR)",
    .leave_out_keys = "; leave out --keys",
    .keep_in_memory = "; start its servers with --storage {table}=memory",

    .skip_titles =
        "; if the rows start on another line, give the number of lines above "
        "them with --header-lines {table}=COUNT",
    .skip_line = ", or skip it with --header-lines {table}={line}",
    .skip_counts =
        "; if the file is whole, pass --header-lines {table}={line} to skip "
        "that line, or =0 if it is a row",
    .row_or_header =
        "; pass --header-lines {table}={above} for a row or --header-lines "
        "{table}={line} for a header",
    .ids_or_values =
        "; pass --key-column {table}=1 for ids or --key-column {table}=none "
        "for values",
    .choose_key_column = "; choose with --key-column {table}=COLUMN",
    .trim_keys = "pass --key-type {table}=integer to drop the spaces",
    .keep_strings = ", or pass --key-type {table}=string",
    .keep_mangled_keys =
        "; --key-type {table}=integer reads 12.0 as 12, and --key-type "
        "{table}=string keeps the keys as they are",

    .without_delta = ", without --delta",
    .give_delta_keys = "; give their ids with --keys {table}=FILE",
    .leave_out_dtype = "; leave out --dtype",
    .with_keys = " with --keys",
    .as_strings = ", as with --key-type {table}=string",
    .choose_model = "; give --model one of ",
};

}  // namespace rowcall::flags

#endif  // ROWCALL_FLAGS_WORDING_H_
