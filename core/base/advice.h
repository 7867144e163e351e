// An error says what is wrong, and then the way out. The way out depends on who
// reads it: the user of a program can pass a flag, while the user of the
// library can set a field, or has no such choice. So core names the kind of
// advice, and the front end supplies the words:
//
//   return InvalidArgument("it is in {} parts{}", count,
//                          Advise(&Wording::parts_strategy));
//
// The words go into the message when the error is made. They therefore survive
// Annotate(), copies of the message and the network, and a server's error names
// that server's flag to every client.

#ifndef ROWCALL_CORE_BASE_ADVICE_H_
#define ROWCALL_CORE_BASE_ADVICE_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace rowcall {

// The defaults are for users of Engine and Router. An empty one gives no
// advice. In each, {table} stands for the table's name, {line} for the line in
// question and {above} for the number of lines above it.
struct Wording {
  // The names of settings.
  std::string_view max_ids = "Limits::max_ids";
  std::string_view max_reply_bytes = "Limits::max_reply_bytes";
  std::string_view max_bytes_in_flight = "Router::Options::max_bytes_in_flight";
  std::string_view packed = "TableSource::packed";
  std::string_view key_type = "TextOptions::key_type";
  std::string_view text_options = "TextOptions";

  // The rest continue a message, so they start with their own punctuation.
  std::string_view parts_strategy = "; join them into one file";
  std::string_view give_keys;
  std::string_view leave_out_keys;
  std::string_view keep_in_memory;

  // For text that can be read in two ways.
  std::string_view skip_titles = "; remove any lines above the header";
  std::string_view skip_line = " or remove it";
  std::string_view skip_counts;
  std::string_view row_or_header = "; start the file with a header of names";
  std::string_view ids_or_values =
      "; name that column \"id\", or choose the values as FILE:FIRST..LAST";
  std::string_view choose_key_column = "; remove all but one of them";
  std::string_view trim_keys = "remove the spaces";
  std::string_view keep_strings;
  std::string_view keep_mangled_keys;

  // For changes to a repository.
  std::string_view without_delta;
  std::string_view give_delta_keys;
  std::string_view leave_out_dtype;
  std::string_view with_keys = " with keys";
  std::string_view as_strings;
  std::string_view choose_model = "; it has ";
};

// Replaces the defaults for the whole process. Call it before any other thread
// starts.
void SetWording(const Wording& wording);

// One piece of the process's wording, with its blanks filled in.
std::string Advise(std::string_view Wording::* advice,
                   std::string_view table = {}, int64_t line = 0);

}  // namespace rowcall

#endif  // ROWCALL_CORE_BASE_ADVICE_H_
