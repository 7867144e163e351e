// The C API of librowcall.so: the Router and the Engine for any language, and
// for processes that have their own gRPC. docs/reference/c.md has an example.
//
// Every function is thread-safe. Those that return int return 0, or else a gRPC
// status code, such as 3 for INVALID_ARGUMENT, and rowcall_error_message() then
// names the cause.
//
// Later releases only add fields, at the ends of the structs. Callers state the
// sizes of those that they fill, and 0 or NULL always means a field's default.

#ifndef ROWCALL_C_H_
#define ROWCALL_C_H_

// NOLINTBEGIN(modernize-*,readability-identifier-naming): this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A Router or an Engine. The library looks a handle up and never reads through
// it, so a wrong or closed one is an error.
typedef struct rowcall_client rowcall_client;

// These have the numbers that they have in embedding.proto.
enum { ROWCALL_SUM = 1, ROWCALL_MEAN, ROWCALL_SQRTN, ROWCALL_MAX };
enum {
  ROWCALL_MISSING_ERROR = 1,
  ROWCALL_MISSING_ZEROS,
  ROWCALL_MISSING_DEFAULT,
  ROWCALL_MISSING_SKIP
};
enum { ROWCALL_DOT = 1, ROWCALL_COSINE };
enum {
  ROWCALL_FLOAT16 = 1,
  ROWCALL_BFLOAT16,
  ROWCALL_FLOAT32,
  ROWCALL_FLOAT64,
  ROWCALL_INT8,
  ROWCALL_UINT8,
  ROWCALL_INT16,
  ROWCALL_INT32,
  ROWCALL_INT64,
  ROWCALL_BOOL
};

// `count` elements, aligned for their type. With `data` NULL, the field is not
// given, which differs from being empty.
typedef struct {
  const void* data;
  size_t count;
} rowcall_list;

// One id, of which at most one form is given.
typedef struct {
  rowcall_list integer;  // One int64_t.
  rowcall_list key;      // Bytes.
} rowcall_id;

// One read of one table; docs/reference/lookups.md defines each field.
typedef struct {
  const char* table;

  // int64_t. With `key_text`, the offset in it at which each string key ends.
  rowcall_list ids;
  rowcall_list key_text;  // Bytes.
  rowcall_list shape;     // int64_t. The ids are flat without it.

  rowcall_list lengths;      // int64_t
  rowcall_list offsets;      // int64_t
  rowcall_list indices;      // int64_t, for sparse bags.
  rowcall_list dense_shape;  // int64_t, for sparse bags.
  rowcall_list weights;      // float

  rowcall_list columns;    // Two int64_t: the begin and the end.
  rowcall_list max_norm;   // One double.
  rowcall_list norm_type;  // One double.

  rowcall_id default_id;
  rowcall_id padding_id;
  rowcall_id empty_bag_id;

  rowcall_list score_against;  // float

  int32_t combiner;
  int32_t on_missing;
  int32_t metric;
  int32_t dtype;

  // Where to write the result, and how many bytes fit. Without it, the reply
  // owns the result.
  void* out;
  size_t out_size;

  // With `top_k`, it finds the best rows for each vector in `score_against`: of
  // all, or of `ids` if that is given.
  rowcall_list top_k;         // One int64_t.
  rowcall_list vectors;       // One int64_t: how many there are. By default 1.
  rowcall_list excluded_ids;  // As `ids`.
  rowcall_list excluded_key_text;  // As `key_text`.
  rowcall_list excluded_lengths;   // int64_t: how many belong to each vector.
} rowcall_query;

// Queries that all read one version. Start it as ROWCALL_REQUEST_INIT.
typedef struct {
  size_t size;        // sizeof(rowcall_request)
  size_t query_size;  // sizeof(rowcall_query)
  const rowcall_query* queries;
  size_t query_count;
  const char* model;
  uint64_t version;
  uint64_t min_version;
  double timeout;  // In seconds. By default, the client's setting.
  int64_t allow_partial;
} rowcall_request;

#define ROWCALL_REQUEST_INIT {sizeof(rowcall_request), sizeof(rowcall_query)}

typedef struct {
  void* values;  // In row-major order. The caller may change them.
  size_t size;   // In bytes.
  int64_t dtype;
  rowcall_list shape;        // int64_t
  rowcall_list missing;      // int64_t
  rowcall_list unavailable;  // int64_t

  // For top-k, whose values are a flat list of scores.
  rowcall_list lengths;   // int64_t: how many each vector has.
  rowcall_list ids;       // As a query's, with one for each score.
  rowcall_list key_text;  // Given if there are any, and they are string keys.
} rowcall_result;

// It and all that it points to last until rowcall_release().
typedef struct {
  uint64_t version;
  const rowcall_result* const* results;  // One for each query.
  rowcall_list failed_shards;            // int32_t
  // Only from rowcall_describe(): the bytes of a rowcall.v1.DescribeResponse.
  rowcall_list description;
} rowcall_reply;

// `settings` is a name, its value, the next name and so on, and then NULL.
// "target" connects a Router, and "repository" opens an Engine.
int rowcall_open(const char* const* settings, rowcall_client** client);

// Cancels the client's lookups. Its replies stay valid.
int rowcall_close(rowcall_client* client);

// Borrows all that `request` points to until it returns.
int rowcall_lookup(rowcall_client* client, const rowcall_request* request,
                   const rowcall_reply** reply);

int rowcall_describe(rowcall_client* client, const rowcall_reply** reply);

int rowcall_release(const rowcall_reply* reply);

// Of the calling thread's last error. The reason is "OVERLOADED",
// "LIMIT_EXCEEDED" or "". Both last until that thread's next error.
const char* rowcall_error_message(void);
const char* rowcall_error_reason(void);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-*,readability-identifier-naming)

#endif  // ROWCALL_C_H_
