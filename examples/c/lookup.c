// Prints rows 3 and 1 of the float32 table "items".
//
//   lookup target HOST:PORT,...   from a cluster
//   lookup repository DIR         from a repository, with no server

#include <rowcall/c.h>
#include <stdio.h>

static int Fail(void) {
  fprintf(stderr, "%s\n", rowcall_error_message());
  return 1;
}

int main(int argc, char** argv) {
  (void)argc;
  rowcall_client* client;
  if (rowcall_open((const char* const*)argv + 1, &client)) return Fail();

  const int64_t ids[] = {3, 1};
  const rowcall_query query = {
      .table = "items", .ids = {ids, 2}, .dtype = ROWCALL_FLOAT32};
  rowcall_request request = ROWCALL_REQUEST_INIT;
  request.queries = &query;
  request.query_count = 1;

  const rowcall_reply* reply;
  if (rowcall_lookup(client, &request, &reply)) return Fail();
  const rowcall_result* rows = reply->results[0];
  const float* values = rows->values;
  const size_t width = rows->size / sizeof(float) / 2;
  for (size_t i = 0; i < 2 * width; ++i) {
    printf("%g%c", values[i], (i + 1) % width ? ' ' : '\n');
  }
  rowcall_release(reply);
  return rowcall_close(client);
}
